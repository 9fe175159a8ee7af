//! One DataFusion session in a process of its own, so that memory and CPU time are its alone.

mod query;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{ReadAhead, ReadAheadExt, guard_memory_pool};
use datafusion_readahead_formats::FormatsExt;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use readahead_sim::SimStore;
use url::{Position, Url};

use crate::protocol::{Figures, Reply, Setup, Traffic};
use crate::store::{Network, Store};

/// Stands in for `file://` when a store is simulated.
const SIMULATED: &str = "sim://files";

pub(crate) fn serve() -> Result<()> {
    let mut lines = io::stdin().lines();
    let setup: Setup = serde_json::from_str(&lines.next().context("no setup was sent")??)?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if setup.store != Store::Real {
        // Or each simulated request reads its file on a thread of its own, whose heap stays.
        runtime.max_blocking_threads(std::thread::available_parallelism()?.get());
    }
    let runtime = runtime.enable_all().build()?;
    let (session, opened) = match runtime.block_on(Session::open(&setup)) {
        Ok(both) => both,
        Err(error) => return reply(Err(error)),
    };
    reply(Ok(opened))?;
    for line in lines {
        reply(runtime.block_on(session.run(&serde_json::from_str(&line?)?)))?;
    }
    Ok(())
}

fn reply(reply: Result<Reply>) -> Result<()> {
    // DataFusion's errors already repeat their causes.
    let reply = reply.map_err(|error| error.to_string());
    println!("{}", serde_json::to_string(&reply)?);
    Ok(())
}

struct Session {
    ctx: SessionContext,
    /// Counts the requests. Local files have none.
    store: Option<Arc<SimStore>>,
    /// The name and quoted URL of each table that queries give by URL.
    urls: Vec<(String, String)>,
}

impl Session {
    async fn open(setup: &Setup) -> Result<(Self, Reply)> {
        let state = SessionStateBuilder::new()
            .with_config(SessionConfig::from_env()?)
            .with_runtime_env(Arc::default())
            .with_default_features()
            .with_read_ahead(ReadAhead::new().with_formats().with_optimistic_planning());
        let mut ctx = SessionContext::new_with_state(state.build());
        if setup.by_url {
            ctx = ctx.enable_url_table();
        }
        for (name, value) in &setup.settings {
            ctx.sql(&format!("SET {name} = {}", quoted(value))).await?;
        }
        guard_memory_pool(&ctx);
        let mut session = Self {
            store: register_store(&ctx, setup)?,
            ctx,
            urls: Vec::new(),
        };

        let stopwatch = Stopwatch::start();
        for table in &setup.tables {
            let location = match (setup.store, table.location.strip_prefix("file://")) {
                (Store::Simulated(_), Some(path)) => quoted(&format!("{SIMULATED}{path}")),
                _ => quoted(&table.location),
            };
            let name = &table.name;
            if setup.by_url {
                session.urls.push((name.clone(), location));
                continue;
            }
            let sql = format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {location}");
            session.ctx.sql(&sql).await?;
        }
        for view in &setup.views {
            session.ctx.sql(view).await?;
        }
        let mut reply = stopwatch.stop();
        reply.figures.traffic = session.traffic();
        Ok((session, reply))
    }

    fn with_urls(&self, sql: &str) -> String {
        self.urls.iter().fold(sql.to_owned(), |sql, (name, url)| {
            sql.replace(&format!("FROM {name}"), &format!("FROM {url}"))
        })
    }

    fn traffic(&self) -> Option<Traffic> {
        let stats = self.store.as_ref()?.stats();
        Some(Traffic {
            gets: stats.gets as u64,
            other_requests: (stats.heads + stats.lists) as u64,
            bytes: stats.bytes,
            lists: stats.lists as u64,
            connections: 0,
        })
    }
}

fn register_store(ctx: &SessionContext, setup: &Setup) -> Result<Option<Arc<SimStore>>> {
    let url = Url::parse(
        &setup
            .tables
            .first()
            .context("the query reads no table")?
            .location,
    )?;
    let root = &url[..Position::BeforePath];
    let is_shared = setup
        .tables
        .iter()
        .all(|table| table.location.starts_with(&format!("{root}/")));
    ensure!(
        is_shared,
        "the tables must all be local, or all in one bucket"
    );
    let (url, store) = match (url.scheme(), setup.store) {
        ("file", Store::Real) => return Ok(None),
        ("file", Store::Simulated(network)) => (
            SIMULATED,
            network.simulate(Arc::new(LocalFileSystem::new())),
        ),
        (_, store) => {
            ensure!(
                store == Store::Real,
                "{root} has delays of its own, so it can't simulate {store}"
            );
            let bucket = AmazonS3Builder::from_env().with_url(root).build()?;
            (root, Network::INSTANT.simulate(Arc::new(bucket)))
        }
    };
    let store = Arc::new(store);
    ctx.register_object_store(&Url::parse(url)?, Arc::clone(&store) as _);
    Ok(Some(store))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

struct Stopwatch {
    wall: Instant,
    cpu: ProcessTime,
}

impl Stopwatch {
    fn start() -> Self {
        Self {
            wall: Instant::now(),
            cpu: ProcessTime::now(),
        }
    }

    fn ms(&self) -> f64 {
        ms(self.wall.elapsed())
    }

    fn stop(&self) -> Reply {
        Reply {
            elapsed: self.ms(),
            figures: Figures {
                cpu_ms: ms(self.cpu.elapsed()),
                ..Figures::default()
            },
            ..Reply::default()
        }
    }
}

fn ms(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
