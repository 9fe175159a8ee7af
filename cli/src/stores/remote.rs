//! A store that is built on first use, and again if S3 says that its bucket is in another region.
//!
//! A registry must answer at once, but finding credentials may take requests.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{
    ClientOptions, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::OnceCell;
use url::Url;

use super::client::Connector;
use super::{Counters, Link, Service, StoreOptions, azure, gcs, s3};

type Store = Arc<dyn ObjectStore>;
type Listing = BoxStream<'static, Result<ObjectMeta>>;

#[derive(Clone)]
pub(super) struct Remote(Arc<Inner>);

struct Inner {
    service: Service,
    url: Url,
    options: StoreOptions,
    connector: Connector,
    first: OnceCell<Store>,
    relocated: OnceCell<Store>,
}

impl Remote {
    pub(super) fn new(
        service: Service,
        url: Url,
        options: StoreOptions,
        link: Option<Link>,
        counters: &Arc<Counters>,
    ) -> Self {
        let connector = Connector {
            counters: Arc::clone(counters),
            server: Arc::default(),
            link,
            credentials: String::new(),
        };
        Self(Arc::new(Inner {
            service,
            url,
            options,
            connector,
            first: OnceCell::new(),
            relocated: OnceCell::new(),
        }))
    }

    pub(super) async fn connect(&self) -> Result<Store> {
        let region = self.region();
        let store = if region.is_some() {
            &self.0.relocated
        } else {
            &self.0.first
        };
        let build = || Box::pin(self.build(region));
        store.get_or_try_init(build).await.cloned()
    }

    fn region(&self) -> Option<&str> {
        let region = self.0.connector.server.region.get();
        region
            .filter(|_| self.0.service == Service::S3)
            .map(String::as_str)
    }

    async fn build(&self, region: Option<&str>) -> Result<Store> {
        let Inner { url, options, .. } = &*self.0;
        let connector = self.0.connector.clone();
        Ok(match self.0.service {
            Service::S3 => Arc::new(s3::build(url, options, region, connector).await?),
            Service::Gcs => Arc::new(gcs::build(url, options, connector)?),
            Service::Azure => Arc::new(azure::build(url, options, connector)?),
            Service::Http => {
                let credentials = match connector.link {
                    Some(_) => "the URL's query, which may have expired",
                    None => "no credentials",
                };
                let builder = HttpBuilder::new()
                    .with_url(url.origin().ascii_serialization())
                    .with_client_options(ClientOptions::new().with_allow_http(true))
                    .with_http_connector(connector.signing_with(credentials));
                Arc::new(builder.build()?)
            }
        })
    }

    async fn send<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn(Store) -> F,
    ) -> Result<T> {
        let region = self.region();
        match request(self.connect().await?).await {
            Err(_) if self.region() != region => {}
            result => return result,
        }
        request(self.connect().await?).await
    }

    fn listing(&self, prefix: Option<&Path>, offset: Option<&Path>) -> Listing {
        let (this, prefix, offset) = (self.clone(), prefix.cloned(), offset.cloned());
        let begin = move |store: Store| {
            let mut files = match &offset {
                Some(offset) => store.list_with_offset(prefix.as_ref(), offset).fuse(),
                None => store.list(prefix.as_ref()).fuse(),
            };
            async move { Ok(stream::iter(files.try_next().await?.map(Ok)).chain(files)) }
        };
        stream::once(async move { this.send(begin).await })
            .try_flatten()
            .boxed()
    }
}

#[async_trait]
impl ObjectStore for Remote {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (payload, options) = (&payload, &options);
        self.send(
            |store| async move { store.put_opts(path, payload.clone(), options.clone()).await },
        )
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let options = &options;
        self.send(|store| async move { store.put_multipart_opts(path, options.clone()).await })
            .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let options = &options;
        self.send(|store| async move { store.get_opts(path, options.clone()).await })
            .await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deleted = async move { this.connect().await.map(|store| store.delete_stream(paths)) };
        stream::once(deleted).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> Listing {
        self.listing(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> Listing {
        self.listing(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.send(|store| async move { store.list_with_delimiter(prefix).await })
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let options = &options;
        self.send(|store| async move { store.copy_opts(from, to, options.clone()).await })
            .await
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.url.as_str())
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
