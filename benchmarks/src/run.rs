//! Runs a suite's cases, with the engines taking turns, and saves the results.

mod options;
mod runner;

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::data::DataDir;
use crate::engine::Engine;
use crate::markdown::{count, megabytes, millis, or_dash};
use crate::progress;
use crate::results::{QueryResult, Results, Series};
use crate::socket::Socket;
use crate::store::Store;
use crate::suites::Case;
pub(crate) use options::RunOptions;
pub(crate) use runner::Runner;

/// Starts the name of a store that was reached through the socket.
pub(crate) const SOCKET_PREFIX: &str = "socket:";

pub(crate) struct Run<'a> {
    options: &'a RunOptions,
    engines: Vec<Engine>,
    data: &'a DataDir,
    results: &'a Path,
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        options: &'a RunOptions,
        mut engines: Vec<Engine>,
        data: &'a DataDir,
        results: &'a Path,
    ) -> Self {
        // `off` goes first, to give the answer that the others must match.
        engines = Engine::all()
            .filter(|engine| engines.contains(engine))
            .collect();
        Self {
            options,
            engines,
            data,
            results,
        }
    }

    pub(crate) fn on_stores(&self, stores: &[Store]) -> Result<()> {
        ensure!(
            !stores
                .iter()
                .any(|store| matches!(store, Store::Simulated(network) if network.tls)),
            "+tls needs a socket: use `bench.sh peers -e off,adaptive`"
        );
        let cases = self.prepare()?;
        ensure!(
            !cases.iter().any(Case::needs_socket),
            "{} needs a socket: use `bench.sh peers`",
            self.options.suite
        );
        let (fixed, free): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.store.is_some());
        let fixed = fixed
            .into_iter()
            .filter_map(|case| Some((case, case.store?)));
        let free = stores
            .iter()
            .flat_map(|store| free.iter().map(|case| (*case, *store)));
        let name = |case: &Case, store: Store| match case.is_remote() {
            true => "remote".to_owned(),
            false => store.to_string(),
        };
        self.run(self.options.runner(), fixed.chain(free).collect(), name)
    }

    pub(crate) fn through_socket(&self, store: Store) -> Result<()> {
        let cases = self.prepare()?;
        let suite = self.options.suite;
        ensure!(
            cases.iter().all(Case::suits_peers),
            "{suite} is not for peers: it needs DataFusion or remote data"
        );
        let socket = Socket::serve(self.data.folder()?, store)?;
        let cases = cases.iter().map(|case| (case, Store::Real)).collect();
        self.run(self.options.runner().through(socket), cases, |_, _| {
            format!("{SOCKET_PREFIX}{store}")
        })
    }

    fn prepare(&self) -> Result<Vec<Case>> {
        let cases = self.options.cases(self.data)?;
        self.data
            .require(cases.iter().filter_map(|case| case.dataset))?;
        Ok(cases)
    }

    fn run(
        &self,
        mut runner: Runner,
        cases: Vec<(&Case, Store)>,
        store_name: impl Fn(&Case, Store) -> String,
    ) -> Result<()> {
        (self.engines.iter()).try_for_each(|engine| engine.install())?;
        let bar = progress::bar(cases.len());
        let mut failures = 0;
        for (case, store) in cases {
            let (suite, store_name) = (self.options.suite.to_string(), store_name(case, store));
            let title = format!("{suite} {} on {store_name}", case.name);
            bar.set_message(title.clone());
            let results = runner.measure(case, store, &self.engines)?;
            bar.suspend(|| println!("{title}"));
            for (engine, result) in self.engines.iter().zip(results) {
                bar.suspend(|| println!("  {engine:<10} {}", summary(&result)));
                // What a peer can't run is a result, not a fault of ours.
                failures += usize::from(!result.success && !matches!(engine, Engine::Peer(_)));
                let series = Series {
                    suite: suite.clone(),
                    store: store_name.clone(),
                    engine: engine.to_string(),
                };
                Results::add(self.results, series, result)?;
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        println!("Results are in {}", self.results.display());
        if failures > 0 {
            bail!("{failures} of the results are failures");
        }
        Ok(())
    }
}

fn summary(result: &QueryResult) -> String {
    let (Some(ms), figures) = (result.ms(), &result.figures) else {
        return format!("FAILED: {}", result.error.as_deref().unwrap_or_default());
    };
    let mut line = format!(
        "{:>7} ms  open {:>5}  CPU {:>6}  GETs {:>5}  MB: read {:>6}  wasted {:>5}  staged {:>5}  RSS {:>6}",
        millis(ms),
        or_dash(figures.open_ms, millis),
        millis(figures.cpu_ms),
        or_dash(figures.traffic, |traffic| count(traffic.gets)),
        or_dash(figures.traffic, |traffic| megabytes(traffic.bytes)),
        megabytes(figures.wasted_bytes),
        megabytes(figures.peak_staged_bytes),
        or_dash(figures.peak_rss_bytes, megabytes),
    );
    let traffic = figures.traffic.unwrap_or_default();
    for (name, number) in [
        ("LISTs", traffic.lists),
        ("connections", traffic.connections),
    ] {
        line.extend((number > 0).then(|| format!("  {name} {}", count(number))));
    }
    line.extend(
        figures
            .cancellation
            .map(|drop| format!("  {} requests after the drop", drop.requests_after_drop)),
    );
    line.extend(figures.fallbacks.iter().map(|note| format!("  [{note}]")));
    line
}
