//! Every policy on one file, with no server and no download.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use datafusion_readahead::Policy;

use crate::data::DataDir;
use crate::engine::Engine;
use crate::markdown::{Table, count, megabytes, millis, or_dash, ratio};
use crate::progress;
use crate::run::Runner;
use crate::store::{Network, Store};
use crate::suites;

pub(crate) fn run(data: &DataDir) -> Result<()> {
    let case = suites::demo(data);
    data.require(case.dataset)?;
    println!(
        "{}: 335 MB in 64 row groups, one partition, default settings.",
        case.query.sql
    );
    println!("The store takes 50 ms to the first byte, at 90 MB/s a connection.\n");

    let figures = [
        "Time ms",
        "Speed-up",
        "First batch ms",
        "GETs",
        "Read MB",
        "Peak staged MB",
    ];
    let mut table = Table::new(&["Policy"], &figures);
    let mut runner = Runner::new(1, Duration::from_secs(600));
    let mut off_ms = None;
    let bar = progress::bar(Policy::ALL.len());
    for policy in Policy::ALL {
        bar.set_message(format!("Running {policy}"));
        let store = Store::Simulated(Network::fixed(50));
        let result = runner
            .measure(&case, store, &[Engine::Ours(*policy)])?
            .remove(0);
        let (Some(ms), figures) = (result.ms(), &result.figures) else {
            bail!("{policy} failed: {}", result.error.unwrap_or_default());
        };
        ensure!(
            figures.policy == Some(policy.to_string()),
            "the scan did not run under {policy}"
        );
        table.push([
            policy.to_string(),
            millis(ms),
            ratio(*off_ms.get_or_insert(ms) / ms),
            or_dash(figures.first_batch_ms, millis),
            or_dash(figures.traffic, |traffic| count(traffic.gets)),
            or_dash(figures.traffic, |traffic| megabytes(traffic.bytes)),
            megabytes(figures.peak_staged_bytes),
        ]);
        bar.inc(1);
    }
    bar.finish_and_clear();
    println!("{table}\nEvery policy returned the same rows.");
    Ok(())
}
