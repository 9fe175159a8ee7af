//! `bench.sh sweep`: is the default ever slower than `off`? All time here is simulated.
//!
//! It is an example and not a command of `readahead-bench`, because tokio's paused clock is
//! behind a feature that only dev-dependencies may turn on without reaching the shell's build.

mod files;
mod grid;
mod heat_map;
mod point;
mod run;
#[cfg(test)]
mod tests;
mod trial;
mod workload;

use std::fs;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use files::Files;
use point::Point;
use trial::{Trial, Verdict};
use workload::Workload;

#[global_allocator]
static ALLOCATOR: readahead_allocator::MiMalloc = readahead_allocator::MiMalloc;

/// Holds the default policy to `off`'s time over many networks and queries, in simulated time
#[derive(Parser)]
#[command(name = "bench.sh sweep", bin_name = "bench.sh sweep")]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    sweep: Sweep,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one point, and prints its requests
    Point(Point),
}

#[derive(Args)]
struct Sweep {
    /// Workloads to run [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Chooses each point's partitions, connections, throttle and pool
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Points for each workload, latency and link
    #[arg(long, default_value = "1")]
    draws: NonZero<usize>,
    /// Points to run at once [default: one for each core]
    #[arg(short, long)]
    jobs: Option<NonZero<usize>>,
    /// Where the results of all runs are
    #[arg(long, env = "RESULTS_DIR", hide_default_value = true,
          default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/results"))]
    results_dir: PathBuf,
    /// The folder in RESULTS_DIR that gets sweep.svg
    #[arg(long, env = "RESULTS_NAME", default_value = "latest")]
    results_name: String,
}

fn main() -> Result<ExitCode> {
    readahead_allocator::keep_freed_memory();
    let cli = Cli::parse();
    let has_missed = match cli.command {
        Some(Command::Point(point)) => one_point(point)?,
        None => cli.sweep.run()?,
    };
    Ok(ExitCode::from(u8::from(has_missed)))
}

fn one_point(point: Point) -> Result<bool> {
    let trial = Trial::of(point, &Files::for_points(&[point])?);
    print!("{}{trial}", trial.request_logs());
    Ok(trial.verdict().is_miss())
}

impl Sweep {
    fn run(&self) -> Result<bool> {
        let mut points = grid::whole(self.seed, self.draws.get());
        if !self.workloads.is_empty() {
            points.retain(|point| self.workloads.contains(&point.workload));
        }
        let jobs = self.jobs.map_or_else(available_parallelism, Ok)?;
        let trials = trial::run_all(&points, jobs.get())?;

        let count =
            |wanted: fn(&Verdict) -> bool| trials.iter().map(Trial::verdict).filter(wanted).count();
        let misses = count(Verdict::is_miss);
        println!(
            "{} points: {} hold, {misses} miss, and off fails at {}",
            trials.len(),
            count(|verdict| *verdict == Verdict::Holds),
            count(|verdict| *verdict == Verdict::OffFails),
        );
        let folder = self.results_dir.join(&self.results_name);
        let path = folder.join("sweep.svg");
        let svg = heat_map::draw(&trials)?;
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, svg))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("Wrote {}", path.display());
        Ok(misses > 0)
    }
}
