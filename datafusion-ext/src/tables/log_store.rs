//! The store that a format reads its log from: read-only, and behind the controller.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::DataFusionError;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::folder::Listing;
use crate::store::{Access, Ask, Attention, Client, Transfer};

const NAME: &str = "read-ahead";

#[derive(Debug, Clone)]
pub(super) struct LogStore {
    access: Access,
    client: Client,
    listed: Option<Arc<Listing>>,
}

impl LogStore {
    pub(super) fn new(access: Access, listed: Option<Arc<Listing>>) -> Self {
        let client = access.store.client();
        Self {
            access,
            client,
            listed,
        }
    }

    async fn send<T, F>(
        &self,
        request: impl Fn(Arc<dyn ObjectStore>, Transfer) -> F + Send + Sync + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let (objects, store) = (
            Arc::clone(&self.access.objects),
            Arc::clone(&self.access.store),
        );
        let client = self.client;
        let sent = self.access.request(async move {
            let (attempt, attention) = (|p| request(Arc::clone(&objects), p), Attention::default());
            Ok(store.send(&client, Ask::UNSIZED, &attention, attempt).await)
        });
        sent.await
            .map_err(|error: DataFusionError| Error::Generic {
                store: NAME,
                source: error.into(),
            })?
    }

    /// All that is in `folder`, if the statement has listed that already.
    fn known(&self, folder: Option<&Path>) -> Option<&[ObjectMeta]> {
        self.listed.as_ref()?.all_in(folder?)
    }

    fn list_after(
        &self,
        folder: Option<&Path>,
        offset: Option<&Path>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Some(files) = self.known(folder) {
            let later = files.iter().filter(|file| Some(&file.location) > offset);
            return stream::iter(later.cloned().map(Ok).collect::<Vec<_>>()).boxed();
        }
        let (this, folder, offset) = (self.clone(), folder.cloned(), offset.cloned());
        let list = move |objects: Arc<dyn ObjectStore>, _| match &offset {
            Some(offset) => objects
                .list_with_offset(folder.as_ref(), offset)
                .try_collect(),
            None => objects.list(folder.as_ref()).try_collect(),
        };
        let files = async move {
            let mut files: Vec<ObjectMeta> = this.send(list).await?;
            // Logs are read in order, and not every store lists in order.
            files.sort_by(|a, b| a.location.cmp(&b.location));
            Result::<_>::Ok(stream::iter(files).map(Ok))
        };
        stream::once(files).try_flatten().boxed()
    }
}

fn read_only<T>(operation: &str) -> Result<T> {
    Err(Error::NotImplemented {
        operation: operation.into(),
        implementer: "a table format's store".into(),
    })
}

#[async_trait]
impl ObjectStore for LogStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if let Some(files) = self.known(path.parent().as_ref())
            && files.binary_search_by(|f| f.location.cmp(path)).is_err()
        {
            return Err(Error::NotFound {
                path: path.to_string(),
                source: "its folder's listing lacks it".into(),
            });
        }
        let path = path.clone();
        let get = move |objects: Arc<dyn ObjectStore>, progress: Transfer| {
            let (path, options) = (path.clone(), options.clone());
            async move {
                let is_head = options.head;
                let result = objects.get_opts(&path, options).await?;
                progress.answered();
                let (meta, range) = (result.meta.clone(), result.range.clone());
                let attributes = result.attributes.clone();
                let bytes = match is_head {
                    true => Default::default(),
                    false => result.bytes().await?,
                };
                progress.received(bytes.len() as u64);
                Ok(GetResult {
                    payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
                    meta,
                    range,
                    attributes,
                    extensions: Default::default(),
                })
            }
        };
        self.send(get).await
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_after(folder, None)
    }

    fn list_with_offset(
        &self,
        folder: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_after(folder, Some(offset))
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        let folder = folder.cloned();
        self.send(move |objects, _| {
            let folder = folder.clone();
            async move { objects.list_with_delimiter(folder.as_ref()).await }
        })
        .await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        read_only("put")
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        read_only("put")
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([read_only("delete")]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        read_only("copy")
    }
}

impl fmt::Display for LogStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.access.objects, f)
    }
}
