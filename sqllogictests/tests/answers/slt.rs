//! Runs the files in `test_files/` under every setup, on a simulated store or an S3 server.

use std::env;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{Policy, ReadAheadExt};
use object_store::aws::AmazonS3Builder;
use object_store::memory::InMemory;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use readahead_sim::{Profile, SimStore};
use url::Url;

use crate::announce;
use crate::fixtures::{events, layout, write};
use crate::shared::engine::Engine;
use crate::shared::setup::{Activity, Setup};
use crate::table::STORE_URL;

/// A server that `READAHEAD_TEST_S3_*` describe. Nothing else is taken from the environment.
struct S3Server {
    endpoint: String,
}

impl S3Server {
    fn from_env() -> Option<Self> {
        let endpoint = env::var("READAHEAD_TEST_S3_ENDPOINT").ok()?;
        Some(Self { endpoint })
    }

    /// A prefix of the bucket that no other run uses.
    fn empty_store(&self) -> Arc<dyn ObjectStore> {
        let required = |name: &str| {
            let variable = format!("READAHEAD_TEST_S3_{name}");
            env::var(&variable).unwrap_or_else(|_| panic!("an endpoint needs {variable} too"))
        };
        let bucket = AmazonS3Builder::new()
            .with_endpoint(&self.endpoint)
            .with_allow_http(true)
            .with_bucket_name(required("BUCKET"))
            .with_region(required("REGION"))
            .with_access_key_id(required("ACCESS_KEY_ID"))
            .with_secret_access_key(required("SECRET_ACCESS_KEY"));
        let prefix = format!("slt-{:016x}", rand::random::<u64>());
        Arc::new(PrefixStore::new(bucket.build().unwrap(), prefix))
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
    files
}

#[test]
fn our_slt_files_pass_under_every_policy() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("test_files");
    let mut scripts = datafusion_sqllogictest::read_dir_recursive(folder).unwrap();
    scripts.retain(|path| path.extension().is_some_and(|kind| kind == "slt"));
    scripts.sort();
    let (server, fixtures) = (S3Server::from_env(), fixtures());
    let mut failures = Vec::new();
    for setup in Setup::all() {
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
    if let Some(S3Server { endpoint }) = server {
        announce(&format!(
            "{} .slt files passed on {endpoint}",
            scripts.len()
        ));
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
        .with_read_ahead(setup.read_ahead())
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
