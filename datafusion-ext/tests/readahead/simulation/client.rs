//! Plays a scenario: a session that opens its tables and runs its query, while the world changes.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};
use datafusion::functions_aggregate::{count, min_max};
use datafusion::optimizer::{
    extract_equijoin_predicate::ExtractEquijoinPredicate,
    optimize_projections::OptimizeProjections, push_down_filter::PushDownFilter,
    push_down_limit::PushDownLimit, simplify_expressions::SimplifyExpressions,
};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::ReadAheadExt;
use rand::prelude::*;
use readahead_sim::{Request, SimStore};
use tokio::time::{sleep, timeout};

use super::lake::Lake;
use super::peaks::{INTRUDER, MeteredPool, Peaks};
use super::queries::Entry;
use super::scenario::Scenario;
use super::world::{Change, Moment};
use crate::support::*;

/// On the paused clock this passes at once when nothing else can happen.
const DEADLOCK: Duration = Duration::from_secs(24 * 3600);
const UPSET_BATCHES: usize = 6;

pub(super) struct Played {
    /// The runs of the query that gave rows.
    pub(super) answers: Vec<Answer>,
    /// `None` if the client lost patience.
    pub(super) end: Option<Result<()>>,
    pub(super) has_changed: bool,
    pub(super) requests: Vec<Request>,
    pub(super) peaks: Peaks,
}

struct Client<'a> {
    scenario: &'a Scenario,
    lake: &'a Lake,
    rig: Rig,
    has_changed: Cell<bool>,
}

pub(super) fn play(scenario: &Scenario, lake: &Lake, prints_requests: bool) -> Played {
    let mut played = None;
    let heap = allocation_counter::measure(|| played = Some(run(scenario, lake, prints_requests)));
    let mut played = played.unwrap();
    played.peaks.heap = heap.bytes_max as usize;
    played
}

fn run(scenario: &Scenario, lake: &Lake, prints_requests: bool) -> Played {
    paused_runtime().block_on(async {
        let pool = MeteredPool::new(Arc::clone(&pools(scenario.memory_limit)[scenario.pool]));
        let rig = session(
            scenario,
            scenario.world.store(lake).await,
            Arc::clone(&pool),
        );
        let _printer = prints_requests.then(|| Printer(scenario, Arc::clone(&rig.store)));
        let client = Client {
            scenario,
            lake,
            rig,
            has_changed: Cell::new(false),
        };
        let mut answers = vec![];
        let patience = scenario.drop_after.unwrap_or(DEADLOCK);
        let end = tokio::select! {
            biased;
            never = client.change_on_time() => never,
            end = timeout(patience, client.statements(&mut answers)) => end.ok(),
        };
        assert!(
            end.is_some() || scenario.drop_after.is_some(),
            "a statement hangs"
        );
        if scenario.size("readahead.cache") > Some(0) {
            // The cache stays reserved until somebody wants its memory.
            sleep(Duration::from_millis(1)).await;
            client.intrude();
        }
        client.rig.assert_idle().await;
        Played {
            answers,
            end,
            has_changed: client.has_changed.get(),
            requests: client.rig.store.requests(),
            peaks: pool.peaks(),
        }
    })
}

/// Has only the functions and logical rules that the queries need: the rest is most of a seed's time.
fn session(scenario: &Scenario, store: SimStore, pool: Arc<MeteredPool>) -> Rig {
    let config = SessionConfig::new()
        .with_target_partitions(scenario.partitions)
        .with_round_robin_repartition(false)
        .with_repartition_file_min_size(0)
        .set_usize("datafusion.optimizer.max_passes", 1);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool);
    let mut read_ahead = crate::support::read_ahead(scenario.policy);
    if scenario.is_optimistic {
        read_ahead = read_ahead.with_optimistic_planning();
    }
    let store = Arc::new(store);
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime.build_arc().unwrap())
        .with_object_store(&STORE.parse().unwrap(), Arc::clone(&store) as _)
        .with_table_factories(SessionStateDefaults::default_table_factories())
        .with_file_formats(SessionStateDefaults::default_file_formats())
        .with_aggregate_functions(vec![
            count::count_udaf(),
            min_max::min_udaf(),
            min_max::max_udaf(),
        ])
        .with_optimizer_rules(vec![
            Arc::new(SimplifyExpressions::new()),
            Arc::new(ExtractEquijoinPredicate::new()),
            Arc::new(PushDownLimit::new()),
            Arc::new(PushDownFilter::new()),
            Arc::new(OptimizeProjections::new()),
        ])
        .with_read_ahead(read_ahead);
    let mut ctx = SessionContext::new_with_state(state.build());
    if scenario.entry == Entry::Url {
        ctx = ctx.enable_url_table();
    }
    let settings = scenario.settings.iter();
    settings.fold(Rig { ctx, store }, |rig, (key, value)| rig.with(key, value))
}

impl Client<'_> {
    async fn statements(&self, answers: &mut Vec<Answer>) -> Result<()> {
        let Scenario {
            query, entry, runs, ..
        } = *self.scenario;
        for table in query.tables {
            entry.open(&self.rig.ctx, *table).await?;
        }
        for run in 1..=runs {
            answers.push(self.query(run == runs).await?);
        }
        Ok(())
    }

    async fn query(&self, is_last: bool) -> Result<Answer> {
        let (scenario, rig) = (self.scenario, &self.rig);
        let mut rng = StdRng::seed_from_u64(!scenario.seed);
        if is_last {
            self.reach(Moment::BeforeQuery).await;
        }
        let plan = rig.plan(&scenario.query.sql(scenario.entry)).await?;
        let mut query = Running::new(plan, rig.ctx.task_ctx());
        for batches in 0..UPSET_BATCHES {
            if is_last {
                self.reach(Moment::AfterBatches(batches)).await;
            }
            if rng.random_bool(scenario.upsets) {
                sleep(Duration::from_millis(
                    rng.random_range(1..100) << rng.random_range(0..10),
                ))
                .await;
            }
            if rng.random_bool(scenario.upsets) {
                self.intrude();
            }
            query.take(1).await?;
        }
        query.finish().await
    }

    /// Refused if the query's own operators hold memory, but not before all is evicted.
    fn intrude(&self) {
        let operator = MemoryConsumer::new(INTRUDER).register(&self.rig.pool());
        let _ = operator.try_grow(self.scenario.memory_limit);
    }

    async fn change_on_time<T>(&self) -> T {
        if let Some((moment @ Moment::At(time), _)) = self.scenario.world.change {
            sleep(time).await;
            self.reach(moment).await;
        }
        std::future::pending().await
    }

    async fn reach(&self, now: Moment) {
        let store = self.rig.store.as_ref();
        match self
            .scenario
            .world
            .change
            .filter(|(moment, _)| *moment == now)
        {
            Some((_, Change::Reupload)) => self.lake.upload(store).await,
            Some((_, Change::Replace(replacement))) => self.lake.replace(store, replacement).await,
            None => return,
        }
        self.has_changed.set(true);
    }
}

/// Prints the requests when it is dropped, so after a panic too.
struct Printer<'a>(&'a Scenario, Arc<SimStore>);

impl Drop for Printer<'_> {
    fn drop(&mut self) {
        eprintln!("requests under {}:", self.0.policy);
        for request in self.1.requests() {
            let Request {
                sent,
                kind,
                path,
                range,
                outcome,
                ..
            } = request;
            let end = request.finished.unwrap_or_default();
            eprintln!("{sent:>10?} {end:>10?}  {kind:?} {path} {range:?} {outcome:?}");
        }
    }
}
