//! Measures one case under several engines, and holds them to `off`'s answer.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::engine::{Engine, Worker};
use crate::protocol::{Mode, Reply, Setup};
use crate::results::{QueryResult, now};
use crate::socket::Socket;
use crate::store::Store;
use crate::suites::{Case, Start};

pub(crate) struct Runner {
    iterations: usize,
    timeout: Duration,
    socket: Option<Socket>,
    /// The sessions that stay open from one warm case to the next.
    warm: HashMap<Engine, (Setup, Worker)>,
}

impl Runner {
    pub(crate) fn new(iterations: usize, timeout: Duration) -> Self {
        Self {
            iterations,
            timeout,
            socket: None,
            warm: HashMap::new(),
        }
    }

    pub(super) fn through(self, socket: Socket) -> Self {
        Self {
            socket: Some(socket),
            ..self
        }
    }

    /// One result for each of `engines`, of which `off`, if present, is the first.
    pub(crate) fn measure(
        &mut self,
        case: &Case,
        store: Store,
        engines: &[Engine],
    ) -> Result<Vec<QueryResult>> {
        let start_time = now();
        let mut expected = None;
        if matches!(case.query.mode, Mode::DropAfter(_)) {
            expected = Some(Reply::default());
        } else if !engines.contains(&Engine::OFF) {
            let reply = self.run_warm(Engine::OFF, case, case.reference());
            expected =
                Some(reply.with_context(|| format!("off cannot answer query {}", case.name))?);
        }
        let mut runs: Vec<Result<Vec<Reply>>> = engines.iter().map(|_| Ok(Vec::new())).collect();
        for _ in 0..self.iterations {
            for (engine, runs) in engines.iter().zip(&mut runs) {
                let Ok(replies) = runs else { continue };
                let reply = self.run(*engine, case, store).and_then(|reply| {
                    if *engine == Engine::OFF && expected.is_none() {
                        expected = Some(reply.clone());
                    }
                    check(
                        case,
                        &reply,
                        expected
                            .as_ref()
                            .context("off gave no answer to check against")?,
                    )
                    .map(|()| Reply {
                        answer: None,
                        ..reply
                    })
                });
                match reply {
                    Ok(reply) => replies.push(reply),
                    Err(error) => *runs = Err(error),
                }
            }
        }
        Ok(runs
            .iter()
            .map(|runs| QueryResult::new(&case.name, start_time, runs))
            .collect())
    }

    fn run(&mut self, engine: Engine, case: &Case, store: Store) -> Result<Reply> {
        let mut setup = case.setup(store);
        if let Some(socket) = &self.socket {
            setup.tables.retain(|table| case.mentions(&table.name));
            for table in &mut setup.tables {
                table.location = socket.url_of(&table.location)?;
            }
            socket.take_traffic();
            let (mut worker, opened) = Worker::start(engine, &setup, Some(socket), self.timeout)?;
            let mut reply = including(&opened, repeat(&mut worker, case)?);
            drop(worker);
            reply.figures.traffic = Some(socket.take_traffic());
            return Ok(reply);
        }
        if case.start == Start::Warm {
            return self.run_warm(engine, case, setup);
        }
        let (mut worker, opened) = Worker::start(engine, &setup, None, self.timeout)?;
        let reply = repeat(&mut worker, case)?;
        Ok(if case.start == Start::Cold {
            including(&opened, reply)
        } else {
            reply
        })
    }

    fn run_warm(&mut self, engine: Engine, case: &Case, setup: Setup) -> Result<Reply> {
        let mut worker = match self.warm.remove(&engine) {
            Some((previous, worker)) if previous == setup => worker,
            _ => Worker::start(engine, &setup, None, self.timeout)?.0,
        };
        let reply = worker.run(&case.query)?;
        self.warm.insert(engine, (setup, worker));
        Ok(reply)
    }
}

/// The last query's answer, at the cost of all.
fn repeat(worker: &mut Worker, case: &Case) -> Result<Reply> {
    let mut queries = case.queries();
    let first = worker.run(queries.next().unwrap_or(&case.query))?;
    queries.try_fold(first, |reply, query| Ok(after(&reply, worker.run(query)?)))
}

/// Adds the cost of opening the tables to that of the query.
fn including(opened: &Reply, mut reply: Reply) -> Reply {
    reply.figures.open_ms = Some(opened.elapsed);
    after(opened, reply)
}

fn after(earlier: &Reply, mut reply: Reply) -> Reply {
    let figures = &mut reply.figures;
    reply.elapsed += earlier.elapsed;
    figures.first_batch_ms = figures.first_batch_ms.map(|ms| ms + earlier.elapsed);
    figures.cpu_ms += earlier.figures.cpu_ms;
    figures.peak_rss_bytes = figures.peak_rss_bytes.max(earlier.figures.peak_rss_bytes);
    figures.traffic = figures
        .traffic
        .zip(earlier.figures.traffic)
        .map(|(a, b)| a + b);
    reply
}

fn check(case: &Case, reply: &Reply, expected: &Reply) -> Result<()> {
    let (found, wanted) = (reply.row_count, expected.row_count);
    ensure!(
        found == wanted,
        "the answer differs from off's: {found} rows instead of {wanted}"
    );
    // Peers have types and rounding of their own, and send only the count.
    if let (Some(answer), Some(expected)) = (&reply.answer, &expected.answer) {
        answer
            .check(expected)
            .context("the answer differs from off's")?;
        if let Some(number) = case.tpch_answer {
            answer
                .check_tpch(number)
                .context("the answer differs from TPC's")?;
        }
    }
    Ok(())
}
