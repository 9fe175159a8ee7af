//! Runs upstream's sqllogictest corpus under each policy. The corpus was written for
//! an earlier release, so the oracle is DataFusion without the extension.

mod compare;
mod known;
mod mask;
mod run;
mod scratch;
mod script;
#[path = "../shared/mod.rs"]
mod shared;
mod tally;

use std::io::{Write, stderr};
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use datafusion_readahead::{Policy, Tables};
use parking_lot::Mutex;

use scratch::Scratch;
use script::Script;
use shared::setup::Setup;
use tally::Tally;

/// Unoptimised DataFusion plans some of the corpus's queries in very deep frames.
const STACK_SIZE: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// The files that mention Parquet, under every policy.
    Parquet,
    /// The other files, under `adaptive`.
    Rest,
    All,
}

#[derive(Parser)]
struct Options {
    /// Run only the files whose path contains one of these.
    filters: Vec<String>,
    #[arg(long, value_enum, env = "READAHEAD_CORPUS", default_value = "parquet")]
    part: Part,
    /// Print each file's counts and time, and each record that is unstable or fails in stock.
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    libtest: Libtest,
}

/// `cargo test` passes its flags to every test binary.
#[derive(clap::Args)]
#[group(skip)]
struct Libtest {
    #[arg(long, hide = true)]
    list: bool,
    #[arg(long, hide = true)]
    ignored: bool,
    #[arg(long, hide = true)]
    skip: Vec<String>,
    #[arg(long, hide = true)]
    test_threads: Option<usize>,
    #[arg(
        short,
        long = "quiet",
        hide = true,
        overrides_with = "quiet",
        id = "quiet"
    )]
    #[arg(aliases = ["nocapture", "no-capture", "show-output", "exact", "include-ignored"])]
    _flags: bool,
    #[arg(long = "format", alias = "color", hide = true)]
    _values: Vec<String>,
}

impl Options {
    fn selects(&self, script: &Script) -> bool {
        let matches = |pattern: &String| script.name.contains(pattern);
        let in_part = match self.part {
            Part::Parquet => script.mentions_parquet,
            Part::Rest => !script.mentions_parquet,
            Part::All => true,
        };
        in_part
            && (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.libtest.skip.iter().any(matches)
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.libtest.list || options.libtest.ignored {
        return ExitCode::SUCCESS;
    }
    let scratch = Scratch::enter().expect("cannot make a scratch copy of the corpus");
    let mut scripts = Script::all();
    scripts.retain(|script| options.selects(script));
    let tally = compare_all(&scripts, &options);
    drop(scratch);

    // A few files may have nothing to read ahead.
    let whole = options.filters.is_empty() && options.libtest.skip.is_empty();
    let passed = tally.report(scripts.len(), whole && options.part != Part::Rest);
    if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn compare_all(scripts: &[Script], options: &Options) -> Tally {
    // Files of one stem share a scratch folder, so one thread takes them all.
    let mut scripts: Vec<_> = scripts.iter().collect();
    scripts.sort_by_key(|script| script.path().file_stem());
    let groups = scripts.chunk_by(|a, b| a.path().file_stem() == b.path().file_stem());
    let groups = Mutex::new(groups);
    let total = Mutex::new(Tally::default());
    let work = || {
        for script in std::iter::from_fn(|| groups.lock().next()).flatten() {
            let started = Instant::now();
            let tally = compare::compare(script, &setups(script));
            let mut out = stderr().lock();
            for difference in &tally.differences {
                writeln!(out, "{difference}").unwrap();
            }
            if options.verbose {
                for note in &tally.notes {
                    writeln!(out, "{note}").unwrap();
                }
                writeln!(out, "{}: {tally} in {:.1?}", script.name, started.elapsed()).unwrap();
            }
            total.lock().add(tally);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..options.libtest.test_threads.unwrap_or(cores) {
            let builder = thread::Builder::new().stack_size(STACK_SIZE);
            builder.spawn_scoped(scope, work).unwrap();
        }
    });
    total.into_inner()
}

/// The default comes first: it is the one that runs every record.
fn setups(script: &Script) -> Vec<Setup> {
    let default = Setup::new(Policy::default());
    let others = Setup::all().filter(|setup| script.mentions_parquet && *setup != default);
    let other_tables = [
        (Policy::default(), Tables::Stock),
        (Policy::Off, Tables::Lake),
    ]
    .map(|(policy, tables)| Setup {
        tables,
        ..Setup::new(policy)
    })
    .into_iter()
    .filter(|_| script.mentions_parquet);
    std::iter::once(default)
        .chain(others)
        .chain(other_tables)
        .collect()
}
