//! Listings, a page at a time.

use std::pin::Pin;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, Result};

use crate::log::{Kind, Outcome};
use crate::retry::{Failure, Retries};
use crate::server::Server;

const KEYS_PER_PAGE: usize = 1000;

pub(crate) type Objects = BoxStream<'static, Result<ObjectMeta>>;

/// Requests each page when the stream reaches it.
pub(crate) fn paged(server: &Arc<Server>, prefix: Option<&Path>, objects: Objects) -> Objects {
    let start = (
        Arc::clone(server),
        prefix.cloned().unwrap_or_default(),
        objects.peekable(),
    );
    let pages = stream::try_unfold(Some(start), async |rest| {
        let Some((server, prefix, mut objects)) = rest else {
            return Result::<_>::Ok(None);
        };
        let page: Vec<_> = objects.by_ref().take(KEYS_PER_PAGE).try_collect().await?;
        let is_truncated = Pin::new(&mut objects).peek().await.is_some();
        request_page(&server, &prefix, page.len()).await?;
        let view = server.view();
        let page = stream::iter(page).map(move |meta| Ok(view.listed(meta)));
        Ok(Some((
            page,
            is_truncated.then_some((server, prefix, objects)),
        )))
    });
    pages.try_flatten().fuse().boxed()
}

/// Requests all the pages of one level, on which a folder counts as a key.
pub(crate) async fn level(
    server: &Arc<Server>,
    prefix: Option<&Path>,
    mut listing: ListResult,
) -> Result<ListResult> {
    let prefix = prefix.cloned().unwrap_or_default();
    let keys = listing.objects.len() + listing.common_prefixes.len();
    for first in (0..keys.max(1)).step_by(KEYS_PER_PAGE) {
        request_page(server, &prefix, KEYS_PER_PAGE.min(keys - first)).await?;
    }
    let view = server.view();
    listing.objects = listing
        .objects
        .into_iter()
        .map(|meta| view.listed(meta))
        .collect();
    Ok(listing)
}

async fn request_page(server: &Arc<Server>, prefix: &Path, keys: usize) -> Result<()> {
    let mut retries = Retries::new();
    while let Err(failure) = attempt(server, prefix, keys).await {
        retries.back_off(server, failure, prefix).await?;
    }
    Ok(())
}

async fn attempt(server: &Arc<Server>, prefix: &Path, keys: usize) -> Result<(), Failure> {
    let mut call = server.send(Kind::List, prefix, 0..0).await?;
    let full_page = server.state.lock().listing_time;
    call.delay(full_page * keys as u32 / KEYS_PER_PAGE as u32);
    call.response(0).await?;
    call.end(Outcome::Done);
    Ok(())
}
