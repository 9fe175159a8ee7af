//! Runs the files in `test_files/` under every setup, on a simulated store or a real server.

use std::path::Path;
use std::sync::Arc;
use std::{env, fmt};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{Policy, ReadAheadExt};
use datafusion_readahead_formats::FormatsExt;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::http::HttpBuilder;
use object_store::memory::InMemory;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientOptions, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use readahead_sim::{Profile, SimStore};
use url::Url;

use crate::fixtures::{events, layout, write};
use crate::shared::engine::Engine;
use crate::shared::setup::{Activity, Setup};
use crate::table::STORE_URL;
use crate::{announce, logged};

/// A server that `READAHEAD_TEST_*` describe. Nothing else is taken from the environment.
struct Server {
    url: String,
    connect: fn(&str) -> Box<dyn ObjectStore>,
}

impl Server {
    fn from_env() -> Option<Self> {
        let named = |name, connect| {
            Some(Self {
                url: variable(name)?,
                connect,
            })
        };
        named("S3_ENDPOINT", s3 as fn(&str) -> _)
            .or_else(|| named("WEBDAV_URL", webdav))
            .or_else(|| named("AZURE_ENDPOINT", azure))
    }

    /// A prefix that no other run uses, on a client of its own: connections end with their runtime.
    fn empty_store(&self) -> Arc<dyn ObjectStore> {
        let prefix = format!("slt-{:016x}", rand::random::<u64>());
        Arc::new(PrefixStore::new((self.connect)(&self.url), prefix))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(format!("READAHEAD_TEST_{name}")).ok()
}

fn required(name: &str) -> String {
    variable(name).unwrap_or_else(|| panic!("this server needs READAHEAD_TEST_{name} too"))
}

fn s3(endpoint: &str) -> Box<dyn ObjectStore> {
    let bucket = AmazonS3Builder::new()
        .with_endpoint(endpoint)
        .with_allow_http(true)
        .with_bucket_name(required("S3_BUCKET"))
        .with_region(required("S3_REGION"))
        .with_access_key_id(required("S3_ACCESS_KEY_ID"))
        .with_secret_access_key(required("S3_SECRET_ACCESS_KEY"));
    Box::new(bucket.build().unwrap())
}

fn webdav(url: &str) -> Box<dyn ObjectStore> {
    let options = ClientOptions::new().with_allow_http(true);
    let server = HttpBuilder::new()
        .with_url(url)
        .with_client_options(options);
    Box::new(FolderByFolder(Arc::new(server.build().unwrap())))
}

fn azure(endpoint: &str) -> Box<dyn ObjectStore> {
    let container = MicrosoftAzureBuilder::new()
        .with_endpoint(endpoint.to_owned())
        .with_allow_http(true)
        .with_account(required("AZURE_ACCOUNT"))
        .with_container_name(required("AZURE_CONTAINER"))
        .with_config(AzureConfigKey::SasKey, required("AZURE_SAS"));
    Box::new(container.build().unwrap())
}

/// Lists one folder at a time, because nginx refuses the `Depth: infinity` of `HttpStore::list`.
#[derive(Debug)]
struct FolderByFolder(Arc<dyn ObjectStore>);

impl fmt::Display for FolderByFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

#[async_trait]
impl ObjectStore for FolderByFolder {
    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (Arc::clone(&self.0), prefix.cloned());
        let walk = async move {
            let (mut folders, mut files) = (vec![prefix], Vec::new());
            while let Some(folder) = folders.pop() {
                let listing = store.list_with_delimiter(folder.as_ref()).await?;
                folders.extend(listing.common_prefixes.into_iter().map(Some));
                files.extend(listing.objects);
            }
            // Some expected answers rest on the order in which S3 lists.
            files.sort_by(|a, b| a.location.cmp(&b.location));
            Result::<_>::Ok(stream::iter(files).map(Ok))
        };
        walk.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(key, options).await
    }

    async fn put_opts(
        &self,
        key: &Key,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.0.put_opts(key, data, options).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(key, options).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Key>>,
    ) -> BoxStream<'static, Result<Key>> {
        self.0.delete_stream(keys)
    }
}

/// What SQL can't write; see `test_files/README.md`.
fn fixtures() -> Vec<(String, Bytes)> {
    let indexed = || layout(500, 50, true).set_column_bloom_filter_max_ndv("name".into(), 5000);
    let mut files = vec![
        (
            "events/all.parquet".into(),
            write(&events(0..2000), indexed()),
        ),
        (
            "bare/all.parquet".into(),
            write(&events(0..2000), layout(500, 50, false)),
        ),
        (
            "no_rows/none.parquet".into(),
            write(&events(0..0), indexed()),
        ),
        ("gaps/1-no-bytes.parquet".into(), Bytes::new()),
        (
            "gaps/2-no-rows.parquet".into(),
            write(&events(0..0), indexed()),
        ),
        ("gaps/3.parquet".into(), write(&events(0..1000), indexed())),
        (
            "gaps/4-no-rows.parquet".into(),
            write(&events(0..0), indexed()),
        ),
        (
            "gaps/5.parquet".into(),
            write(&events(1000..1001), indexed()),
        ),
    ];
    for part in 0..4 {
        let file = write(
            &events(part * 500..part * 500 + 500),
            layout(250, 50, part % 2 == 0),
        );
        files.push((format!("parts/part={part}/data.parquet"), file));
    }
    files.extend(logged::tables());
    files
}

#[test]
fn our_slt_files_pass_under_every_policy() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("test_files");
    let mut scripts = datafusion_sqllogictest::read_dir_recursive(folder).unwrap();
    scripts.retain(|path| path.extension().is_some_and(|kind| kind == "slt"));
    scripts.sort();
    let (server, fixtures) = (Server::from_env(), fixtures());
    let mut failures = Vec::new();
    // Tiny limits take minutes on a real server, and show nothing more of it.
    let setups = Setup::all().filter(|setup| server.is_none() || setup.budget.is_none());
    for setup in setups {
        let mut activity = Activity::default();
        for script in &scripts {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .start_paused(server.is_none())
                .build()
                .unwrap();
            runtime.block_on(async {
                let store = match &server {
                    Some(server) => server.empty_store(),
                    None => Arc::new(SimStore::new(Arc::new(InMemory::new()), Profile::S3)),
                };
                for (path, file) in &fixtures {
                    let payload = file.clone().into();
                    store.put(&path.as_str().into(), payload).await.unwrap();
                }
                activity.add(run(script, setup, store, &mut failures).await);
            });
        }
        if !activity.fits(setup) {
            failures.push(format!("{setup} was not in force: {activity:?}"));
        }
        // The files themselves must be wrong, and every policy would only say so again.
        assert!(
            setup.policy != Policy::Off || failures.is_empty(),
            "{}",
            failures.join("\n")
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    if let Some(Server { url, .. }) = server {
        announce(&format!("{} .slt files passed on {url}", scripts.len()));
    }
}

async fn run(
    script: &Path,
    setup: Setup,
    store: Arc<dyn ObjectStore>,
    failures: &mut Vec<String>,
) -> Activity {
    let config = SessionConfig::new()
        .with_information_schema(true)
        .with_target_partitions(1)
        .with_batch_size(128)
        // The default hint would fetch these small files whole with their footers.
        .set_usize("datafusion.execution.parquet.metadata_size_hint", 8);
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_object_store(&Url::parse(STORE_URL).unwrap(), store)
        .with_read_ahead(setup.read_ahead().with_formats())
        .build();
    let ctx = SessionContext::new_with_state(state);
    let (mut runner, log) = Engine::runner(ctx, false, std::convert::identity);
    for record in sqllogictest::parse_file(script).unwrap() {
        if let Err(error) = runner.run_async(record).await {
            failures.push(format!("{setup}: {}", error.display(false)));
        }
    }
    // A file that chooses its own policy says nothing of this one.
    let policy = Some(setup.policy);
    let mut activity = Activity::default();
    for execution in log
        .try_iter()
        .filter(|e| e.answer.is_ok() && e.scanned_parquet)
    {
        let metrics = execution.metrics.filter(|metrics| metrics.policy == policy);
        activity.add(metrics.as_ref().map(Activity::of).unwrap_or_default());
    }
    activity
}
