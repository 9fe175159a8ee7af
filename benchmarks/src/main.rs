//! The binary behind `bench.sh`. `docs/benchmarks.md` describes the method.

mod answer;
mod compare;
mod data;
mod demo;
mod engine;
mod markdown;
mod progress;
mod protocol;
mod report;
mod results;
mod run;
mod socket;
mod store;
mod suites;
mod worker;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Parser, Subcommand};
use datafusion_readahead::Policy;

use data::DataDir;
use engine::Engine;
use report::FigureOptions;
use run::{Run, RunOptions};
use store::Store;
use suites::Suite;

/// As in the shell, so that times and memory are comparable.
#[global_allocator]
static ALLOCATOR: readahead_allocator::MiMalloc = readahead_allocator::MiMalloc;

/// Benchmarks of Parquet read-ahead. DATAFUSION_* variables apply to every session.
#[derive(Parser)]
#[command(name = "bench.sh", bin_name = "bench.sh")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    folders: Folders,
}

#[derive(Args)]
#[command(next_help_heading = "Folders")]
struct Folders {
    /// Where the data sets are: a folder, or a copy of one at s3://bucket/prefix
    #[arg(long, global = true, env = "DATA_DIR", hide_default_value = true,
          default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/data"))]
    data_dir: String,
    /// Where the results of all runs are
    #[arg(long, global = true, env = "RESULTS_DIR", hide_default_value = true,
          default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/results"))]
    results_dir: PathBuf,
    /// This run's folder in RESULTS_DIR; bench.sh gives the branch's name
    #[arg(long, global = true, env = "RESULTS_NAME", default_value = "latest")]
    results_name: String,
}

#[derive(Subcommand)]
enum Command {
    /// Runs every policy on a 335 MB file in a simulated store
    Demo,
    /// Generates or downloads a suite's data [default: that of the small suites]
    Data { suite: Option<Suite> },
    /// Runs a suite under each policy in turn, and checks the answers
    Run {
        #[command(flatten)]
        options: RunOptions,
        /// Policies to run, or pull_request [default: all policies]
        #[arg(short, long, env = "DF_FETCH_POLICY", value_delimiter = ',',
              value_parser = Engine::ours)]
        policies: Vec<Engine>,
        #[arg(short, long, env = "SIMULATE_LATENCY", value_delimiter = ',',
              default_value = "local", help = store::HELP)]
        stores: Vec<Store>,
    },
    /// Runs a suite, cold, in this and other engines through one delayed S3 socket
    Peers {
        #[command(flatten)]
        options: RunOptions,
        /// Policies and peers to run; a peer is installed on first use
        #[arg(
            short,
            long,
            value_delimiter = ',',
            default_value = "adaptive,polars,duckdb,clickhouse"
        )]
        engines: Vec<Engine>,
        #[arg(short, long, default_value = "fixed:50", help = store::SOCKET_HELP)]
        store: Store,
    },
    /// Holds the default to `off`'s time over many networks and queries, in simulated time
    Sweep,
    /// Compares two result files, or the like-named files of two folders in RESULTS_DIR
    Compare { baseline: PathBuf, other: PathBuf },
    /// Writes report.md and SVG charts into the folder of RESULTS_NAME
    Report,
    /// Measures and writes the tables and charts of docs/benchmarks.md
    Figures(FigureOptions),
    /// Answers the requests of `run` on standard input
    #[command(hide = true)]
    Worker,
}

fn main() -> Result<()> {
    readahead_allocator::keep_freed_memory();
    readahead_allocator::make_room_for_sockets();
    let Cli { command, folders } = Cli::parse();
    let data = DataDir::new(&folders.data_dir)?;
    let results = folders.results_dir.join(&folders.results_name);
    match command {
        Command::Demo => demo::run(&data),
        Command::Data { suite } => {
            let suites = suite.map_or(Suite::SMALL.to_vec(), |suite| vec![suite]);
            let cases = suites.iter().flat_map(|suite| suite.cases(&data));
            data.create(cases.filter_map(|case| case.dataset))
        }
        Command::Run {
            options,
            mut policies,
            stores,
        } => {
            if policies.is_empty() {
                policies = Policy::ALL.iter().copied().map(Engine::Ours).collect();
            }
            Run::new(&options, policies, &data, &results).on_stores(&stores)
        }
        Command::Peers {
            options,
            engines,
            store,
        } => Run::new(&options, engines, &data, &results).through_socket(store),
        Command::Compare { baseline, other } => {
            let [baseline, other] = [baseline, other].map(|path| {
                let named = folders.results_dir.join(&path);
                if named.exists() { named } else { path }
            });
            print!("{}", compare::compare(&baseline, &other)?);
            Ok(())
        }
        Command::Sweep => bail!("the sweep is a program of its own: run `bench.sh sweep`"),
        Command::Report => report::write(&results),
        Command::Figures(options) => options.make(
            &folders.data_dir,
            &folders.results_dir,
            &folders.results_name,
        ),
        Command::Worker => worker::serve(),
    }
}
