//! Random queries, settings, pools and faults, each run determined by one seed.
//!
//! `READAHEAD_SEEDS` chooses the seeds: a count, or a range such as `1000..2000`.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_readahead::{Policy, ReadAhead, ReadAheadExt};
use object_store::memory::InMemory;
use parking_lot::Mutex;
use rand::prelude::*;
use readahead_sim::{Fault, Profile, SimStore};
use tokio::time::sleep;

use crate::support::*;

/// Each query, and whether it has an operator that needs memory.
const QUERIES: [(&str, bool); 10] = [
    ("SELECT * FROM one", false),
    ("SELECT id, payload FROM many", false),
    ("SELECT payload FROM one WHERE id BETWEEN 7 AND 21", false),
    ("SELECT id, payload FROM many WHERE key % 3 = 0", false),
    ("SELECT id, payload FROM many LIMIT 11", false),
    (
        "SELECT id, payload FROM one WHERE key % 3 = 0 LIMIT 5",
        false,
    ),
    ("SELECT id FROM one UNION ALL SELECT key FROM many", false),
    ("SELECT max(payload) FROM many", true),
    ("SELECT id, payload FROM one ORDER BY id DESC LIMIT 9", true),
    (
        "SELECT b.payload FROM one a JOIN many b ON a.id = b.id WHERE a.id > 20",
        true,
    ),
];

struct Query {
    sql: &'static str,
    needs_memory: bool,
    plan: LogicalPlan,
    rows: Rows,
    /// For a `LIMIT` without an order: the rows that it may choose from.
    candidates: Option<Rows>,
}

/// What all seeds share, so that each is cheap.
struct World {
    objects: Arc<InMemory>,
    state: SessionState,
    queries: Vec<Query>,
    /// No file's data ends before this.
    data_end: u64,
}

impl World {
    async fn new() -> Self {
        let layout = |row_groups| Layout {
            group_rows: 6,
            page_rows: 3,
            payload_bytes: 160,
            ..Layout::small(row_groups)
        };
        let mut many = layout(2).files(3);
        // One file has no page index.
        let bare = Layout {
            first_id: 12,
            ..layout(2)
        };
        let no_index = bare.properties().set_statistics_enabled(
            datafusion::parquet::file::properties::EnabledStatistics::Chunk,
        );
        many[1] = write(&bare.rows(), no_index.set_offset_index_disabled(true));

        let objects = Arc::new(InMemory::new());
        let store = SimStore::new(Arc::clone(&objects) as _, Profile::Fixed(LATENCY));
        let rig = Rig::build(None, Arc::new(store), Arc::default())
            .with("datafusion.execution.parquet.metadata_size_hint", 1024)
            .with("datafusion.optimizer.enable_round_robin_repartition", false)
            .with("datafusion.optimizer.repartition_file_min_size", 0);
        let rig = rig
            .with_table("one", &layout(5).files(1))
            .await
            .with_table("many", &many)
            .await;
        let mut queries = vec![];
        for (sql, needs_memory) in QUERIES {
            let candidates = match sql.split_once(" LIMIT") {
                Some((all, _)) if !sql.contains("ORDER") => Some(rig.run(all).await.rows),
                _ => None,
            };
            queries.push(Query {
                sql,
                needs_memory,
                plan: rig
                    .ctx
                    .sql(sql)
                    .await
                    .unwrap()
                    .into_optimized_plan()
                    .unwrap(),
                rows: rig.run(sql).await.rows.sorted(),
                candidates,
            });
        }
        let data_end = many
            .iter()
            .map(|file| row_group(file, 1).end)
            .min()
            .unwrap();
        Self {
            objects,
            state: rig.ctx.state(),
            queries,
            data_end,
        }
    }
}

/// Everything that a seed decides before the query starts.
#[derive(Debug)]
struct Scenario {
    seed: u64,
    query: usize,
    policy: Policy,
    settings: Vec<(&'static str, &'static str)>,
    profile: Profile,
    pool: usize,
    memory_limit: usize,
    /// The share of requests that are slow, and of those that go wrong.
    delays: f64,
    failures: f64,
    /// The share of batches after which the consumer stalls, or an operator wants all memory.
    upsets: f64,
    drop_after: Option<Duration>,
}

impl Scenario {
    fn new(seed: u64, world: &World) -> Self {
        fn any<T: Copy>(rng: &mut StdRng, options: &[T]) -> T {
            *options.choose(rng).unwrap()
        }
        let rng = &mut StdRng::seed_from_u64(seed);
        let query = rng.random_range(0..QUERIES.len());
        let settings: [(_, &[_]); 7] = [
            ("readahead.budget", &["0", "300", "2500", "6000", "1MB"]),
            ("readahead.max_memory", &["1500", "8000", "1MB"]),
            ("readahead.max_requests", &["1", "2", "5", "256"]),
            ("readahead.max_request_size", &["400", "1500", "8MiB"]),
            (
                "datafusion.execution.target_partitions",
                &["1", "1", "2", "3"],
            ),
            ("datafusion.execution.batch_size", &["4", "8192"]),
            (
                "datafusion.execution.parquet.pushdown_filters",
                &["true", "false"],
            ),
        ];
        let tight_limit = any(rng, &[0, 3_000, 20_000, 1 << 20]);
        Self {
            seed,
            query,
            policy: any(rng, &[&Policy::ALL[1..], &[Policy::Adaptive]].concat()),
            settings: settings.map(|(key, values)| (key, any(rng, values))).into(),
            profile: any(
                rng,
                &[Profile::S3, Profile::S3Express, Profile::Fixed(LATENCY)],
            ),
            pool: rng.random_range(0..pools(0).len()),
            memory_limit: if world.queries[query].needs_memory {
                64 << 20
            } else {
                tight_limit
            },
            delays: any(rng, &[0.0, 0.1, 0.5]),
            failures: any(rng, &[0.0, 0.0, 0.05, 0.3]),
            upsets: any(rng, &[0.0, 0.3]),
            drop_after: rng
                .random_bool(0.2)
                .then(|| Duration::from_millis(rng.random_range(0..300))),
        }
    }

    fn rig(&self, world: &World) -> Rig {
        let store = SimStore::new(Arc::clone(&world.objects) as _, self.profile);
        let store = Arc::new(
            store
                .with_seed(self.seed)
                .with_timeout(Duration::from_secs(20)),
        );
        let pool = Arc::clone(&pools(self.memory_limit)[self.pool]);
        let state = SessionStateBuilder::new()
            .with_config(world.state.config().clone().with_information_schema(false))
            .with_runtime_env(
                RuntimeEnvBuilder::new()
                    .with_memory_pool(pool)
                    .build_arc()
                    .unwrap(),
            )
            .with_object_store(&STORE.parse().unwrap(), Arc::clone(&store) as _)
            .with_read_ahead(ReadAhead::new().with_policy(self.policy));
        let ctx = SessionContext::new_with_state(state.build());
        let settings = self.settings.iter();
        settings.fold(Rig { ctx, store }, |rig, (key, value)| rig.with(key, value))
    }

    /// Returns a flag that is set once a request has gone wrong.
    fn inject_faults(&self, store: &SimStore, data_end: u64) -> Arc<AtomicBool> {
        let has_failed = Arc::new(AtomicBool::new(false));
        let (flag, delays, failures) = (Arc::clone(&has_failed), self.delays, self.failures);
        let rng = Mutex::new(StdRng::seed_from_u64(!self.seed));
        store.set_faults(move |get| {
            let mut rng = rng.lock();
            if !rng.random_bool(failures) {
                let delay = Duration::from_millis(rng.random_range(1..3000));
                return rng.random_bool(delays).then_some(Fault::Delay(delay));
            }
            flag.store(true, SeqCst);
            // Footers and indexes are read by upstream's code, which trusts their length.
            let kinds = if get.range.end <= data_end { 3 } else { 2 };
            Some([Fault::Fail, Fault::Hang, Fault::ShortBody][rng.random_range(0..kinds)])
        });
        has_failed
    }

    async fn consume(&self, rig: &Rig, mut query: Running) -> Result<Answer> {
        let mut rng = StdRng::seed_from_u64(self.seed.rotate_left(32));
        for _ in 0..6 {
            if rng.random_bool(self.upsets) {
                sleep(Duration::from_millis(
                    rng.random_range(1..100) << rng.random_range(0..10),
                ))
                .await;
            }
            if rng.random_bool(self.upsets) {
                // Refused if the query's own operators hold memory, but not before all is evicted.
                let _ = MemoryConsumer::new("operator")
                    .register(&rig.pool())
                    .try_grow(self.memory_limit);
            }
            query.take(1).await?;
        }
        query.finish().await
    }

    async fn run(&self, world: &World) -> Ending {
        let (rig, query) = (self.rig(world), &world.queries[self.query]);
        let state = rig.ctx.state();
        let plan = state
            .query_planner()
            .create_physical_plan(&query.plan, &state)
            .await
            .unwrap();
        let has_failed = self.inject_faults(&rig.store, world.data_end);
        let consumer = self.consume(&rig, Running::new(plan, rig.ctx.task_ctx()));
        let result = match self.drop_after {
            Some(patience) => tokio::time::timeout(patience, consumer).await.ok(),
            None => Some(consumer.await),
        };
        rig.assert_idle().await;
        match result {
            None => Ending::Dropped,
            Some(Ok(answer)) => {
                query.check(answer.rows.sorted());
                match (answer.metrics.bytes_ahead, has_failed.load(SeqCst)) {
                    (0, _) => Ending::NothingAhead,
                    (_, false) => Ending::ReadAhead,
                    (_, true) => Ending::Recovered,
                }
            }
            Some(Err(error)) => {
                let error = error.to_string();
                assert!(has_failed.load(SeqCst), "no request failed, yet: {error}");
                let is_bug = error.contains("Internal error") || error.contains("panic");
                assert!(error.contains(".parquet") && !is_bug, "unclear: {error}");
                Ending::Error
            }
        }
    }
}

impl Query {
    fn check(&self, rows: Rows) {
        let Some(candidates) = &self.candidates else {
            return assert_eq!(rows, self.rows);
        };
        assert_eq!(rows.0.len(), self.rows.0.len());
        assert!(
            rows.0.iter().all(|row| candidates.0.contains(row)),
            "{rows:?}"
        );
        assert!(rows.0.is_sorted_by(|a, b| a < b), "duplicates in {rows:?}");
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    ReadAhead,
    /// The right rows, although a request went wrong.
    Recovered,
    NothingAhead,
    Error,
    Dropped,
}

fn seeds() -> Range<u64> {
    let text = std::env::var("READAHEAD_SEEDS").unwrap_or("500".into());
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    let parse = |number: &str| number.parse().expect("READAHEAD_SEEDS is N or FROM..TO");
    parse(start)..parse(end)
}

/// Counts how the seeds ended.
fn simulate(seeds: impl Iterator<Item = u64>) -> std::collections::BTreeMap<Ending, usize> {
    let world = paused_runtime().block_on(World::new());
    let (mut endings, mut failed) = (std::collections::BTreeMap::new(), vec![]);
    for seed in seeds {
        let scenario = Scenario::new(seed, &world);
        match catch_unwind(AssertUnwindSafe(|| {
            paused_runtime().block_on(scenario.run(&world))
        })) {
            Ok(ending) => *endings.entry(ending).or_default() += 1,
            Err(_) => {
                eprintln!("{}\n{scenario:?}\n", world.queries[scenario.query].sql);
                failed.push(seed);
                assert!(failed.len() < 10, "stopped after seeds {failed:?} failed");
            }
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    endings
}

#[test]
fn every_run_ends_with_the_right_rows_or_a_clear_error_and_leaves_nothing() {
    let seeds = seeds();
    assert!(!seeds.is_empty(), "READAHEAD_SEEDS has no seed");
    let endings = simulate(seeds.clone());
    println!("seeds {seeds:?}: {endings:?}");
    assert!(
        seeds.count() < 200 || endings.len() == 5,
        "some endings were never reached"
    );
}
