//! Runs one file once, in a new session and an empty scratch folder.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion_readahead::ReadAheadExt;
use datafusion_sqllogictest::{TestContext, is_spark_path, setup_scratch_dir};
use object_store::local::LocalFileSystem;
use readahead_sim::{Profile, SimStore};
use url::Url;

use crate::mask;
use crate::script::{Script, Step};
use crate::shared::engine::{Engine, Rows};
use crate::shared::setup::{Activity, Setup};

#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Stock,
    /// Stock, with requests that finish in an order that the seed picks.
    Perturbed(u64),
    Extension(Setup),
}

pub(crate) struct Outcome {
    pub(crate) answer: Result<Rows, String>,
    pub(crate) scanned_parquet: bool,
    pub(crate) as_corpus_expects: bool,
    pub(crate) activity: Activity,
}

/// One entry for each step; `None` where no SQL ran.
pub(crate) fn run(
    script: &Script,
    steps: &[Step],
    subject: Subject,
    wanted: impl Fn(usize) -> bool,
) -> Vec<Option<Outcome>> {
    // On one thread, only I/O decides how partitions interleave.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .start_paused(matches!(subject, Subject::Perturbed(_)))
        .build()
        .unwrap();
    runtime.block_on(async {
        setup_scratch_dir(script.path()).unwrap();
        let context = session(script, subject).await;
        let ctx = context.session_ctx().clone();
        let (mut runner, log) =
            Engine::runner(ctx, is_spark_path(script.path()), mask::as_upstream);
        let mut outcomes = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let as_corpus_expects =
                wanted(index) && runner.run_async(step.record.clone()).await.is_ok();
            let executed = log.try_iter().last().zip(step.sql.as_ref());
            outcomes.push(executed.map(|(execution, sql)| {
                let mut answer = execution
                    .answer
                    .map(mask::without_timings_and_io)
                    .map_err(mask::without_file_name);
                if let (Ok(rows), true) = (&mut answer, sql.unordered) {
                    rows.sort_unstable();
                }
                Outcome {
                    answer,
                    scanned_parquet: execution.scanned_parquet,
                    as_corpus_expects,
                    activity: (execution.metrics.as_ref().map(Activity::of)).unwrap_or_default(),
                }
            }));
        }
        outcomes
    })
}

async fn session(script: &Script, subject: Subject) -> TestContext {
    let finish = |builder: SessionStateBuilder| match subject {
        Subject::Stock => builder,
        Subject::Perturbed(seed) => {
            let store = SimStore::new(Arc::new(LocalFileSystem::new()), Profile::S3);
            let url = Url::parse("file://").unwrap();
            builder.with_object_store(&url, Arc::new(store.with_seed(seed)))
        }
        Subject::Extension(setup) => builder.with_read_ahead(setup.read_ahead()),
    };
    TestContext::try_new_for_test_file_with(script.path(), finish)
        .await
        .expect("every feature that the corpus needs is on")
}
