//! A store's answers, fetched together and remembered for one statement.
//!
//! No statement sees an answer from before it began, so nothing is staler than
//! in stock DataFusion.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tokio::time::Instant;

use super::remembering::{Known, Object, Registry};
use super::{store_of, with_runtime};
use crate::store::{Client, Urgency};

pub(super) struct Answers {
    /// The session, with stores that give these answers until they are dropped.
    pub(super) state: SessionState,
    known: Arc<Known>,
}

impl Answers {
    /// Asks about all `files` at once; with `tail`, in a GET that also returns
    /// that many of their last bytes. Errors are left for the planner to meet.
    pub(super) async fn fetch(
        state: &SessionState,
        files: &[ListingTableUrl],
        tail: Option<usize>,
    ) -> Self {
        let distinct: HashMap<_, _> = files.iter().map(|url| (key(url), url)).collect();
        let client = &Client::default();
        let asks = distinct.into_iter().map(|(key, url)| async move {
            ask(state, client, url, tail)
                .await
                .map(|answer| (key, answer))
        });
        let answers = futures::future::join_all(asks).await;
        Self::new(state, answers.into_iter().flatten().collect())
    }

    /// The answers that came with the cached footers, if all `files` have one.
    pub(super) fn assume(state: &SessionState, files: &[ListingTableUrl]) -> Option<Self> {
        let footers = state.runtime_env().cache_manager.get_file_metadata_cache();
        let known = files.iter().map(|url| {
            let (meta, tail) = (footers.get(url.prefix())?.meta, Bytes::new());
            Some((key(url), Some(Object { meta, tail })))
        });
        Some(Self::new(state, known.collect::<Option<_>>()?))
    }

    pub(super) fn agree_with(&self, other: &Self) -> bool {
        self.known == other.known
    }

    /// Keeps the answers, but stops the stores from giving them.
    pub(super) fn expire(&mut self) {
        self.known = Arc::new(Known::clone(&self.known));
    }

    fn new(state: &SessionState, known: Known) -> Self {
        let known = Arc::new(known);
        if known.is_empty() {
            let state = state.clone();
            return Self { state, known };
        }
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        runtime.object_store_registry =
            Arc::new(Registry::new(runtime.object_store_registry, &known));
        let state = with_runtime(state, Arc::new(runtime));
        Self { state, known }
    }

    pub(super) fn is_absent(&self, url: &ListingTableUrl) -> bool {
        self.known.get(&key(url)).is_some_and(Option::is_none)
    }
}

fn key(url: &ListingTableUrl) -> (ObjectStoreUrl, Path) {
    (url.object_store(), url.prefix().clone())
}

async fn ask(
    state: &SessionState,
    client: &Client,
    url: &ListingTableUrl,
    tail: Option<usize>,
) -> Option<Option<Object>> {
    let objects = state.runtime_env().object_store(url).ok()?;
    let store = store_of(state, url)?;
    let _permit = store.gate.acquire(client, 1, &Urgency::new(true)).await;
    let sent = Instant::now();
    let answer = async {
        if let Some(length @ 1..) = tail {
            let options = GetOptions::new().with_range(Some(GetRange::Suffix(length as u64)));
            match objects.get_opts(url.prefix(), options).await {
                // Azure has no suffix ranges.
                Err(Error::NotSupported { .. }) => {}
                result => {
                    let result = result?;
                    let (meta, range) = (result.meta.clone(), result.range.clone());
                    let tail = result.bytes().await?;
                    let is_tail = range.start + tail.len() as u64 == meta.size;
                    let tail = if is_tail { tail } else { Bytes::new() };
                    return Ok(Object { meta, tail });
                }
            }
        }
        let (meta, tail) = (objects.head(url.prefix()).await?, Bytes::new());
        Ok(Object { meta, tail })
    };
    match answer.await {
        Ok(object) => {
            store.record(object.tail.len() as u64, sent);
            Some(Some(object))
        }
        Err(Error::NotFound { .. }) => Some(None),
        Err(_) => None,
    }
}
