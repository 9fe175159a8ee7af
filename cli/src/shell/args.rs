//! The flags, which are `datafusion-cli`'s.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

pub(super) const NAME: &str = "datafusion-readahead";

pub(super) fn version() -> String {
    format!(
        "{} (DataFusion {})",
        env!("CARGO_PKG_VERSION"),
        datafusion::DATAFUSION_VERSION
    )
}

#[derive(Debug, Parser)]
#[command(
    name = NAME,
    bin_name = NAME,
    version = &*version().leak(),
    about = "Runs SQL on Parquet, Delta, Iceberg, CSV and JSON, on a disk or in an object store",
    help_template = "{name} {version}\n{about}\n\n{usage-heading} {usage}\n\n{all-args}"
)]
pub(super) struct Args {
    /// Run these statements and exit, stopping at the first error
    #[arg(short, long, num_args = 0.., value_name = "SQL", value_parser = NonEmptyStringValueParser::new())]
    pub(super) command: Vec<String>,

    /// Run these files and exit, stopping at the first error
    #[arg(short, long, num_args = 0..)]
    pub(super) file: Vec<PathBuf>,

    /// Run these files before reading stdin, in place of ~/.datafusionrc
    #[arg(short, long, num_args = 0.., value_name = "FILE", conflicts_with = "file")]
    pub(super) rc: Option<Vec<PathBuf>>,

    /// The folder that relative paths start from
    #[arg(short = 'p', long, value_name = "FOLDER")]
    pub(super) data_path: Option<PathBuf>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub(super) format: PrintFormat,

    /// The most rows of a table to print, or 'inf' [default: 40 on a terminal, else all]
    #[arg(long, value_name = "ROWS")]
    pub(super) maxrows: Option<MaxRows>,

    /// Print no banner, timings or summaries
    #[arg(short, long)]
    pub(super) quiet: bool,

    /// Highlight SQL as it is typed
    #[arg(long)]
    pub(super) color: bool,

    /// The rows in a batch
    #[arg(short, long, value_name = "ROWS")]
    pub(super) batch_size: Option<NonZeroUsize>,

    /// The memory that queries may use, such as 4GB or 512MiB [default: no limit]
    #[arg(short, long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<u64>,

    /// How operators share that memory: 'greedy' or 'fair'
    #[arg(long, value_name = "TYPE", default_value_t = PoolType::Greedy)]
    mem_pool_type: PoolType,

    /// How many of its largest users an error about memory names
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    top_memory_consumers: usize,

    /// The disk space that queries may spill to [default: 100GiB]
    #[arg(short, long, value_name = "SIZE", value_parser = size)]
    disk_limit: Option<u64>,

    /// Report the calls to each store: 'disabled', 'summary' or 'trace'
    #[arg(long, value_name = "MODE", default_value = "disabled")]
    pub(super) object_store_profiling: InstrumentedObjectStoreMode,
}

fn size(text: &str) -> Result<u64, String> {
    datafusion_readahead::parse_size(text).map_err(|error| error.message().into_owned())
}

impl Args {
    /// SQL that begins with a comment is no flag.
    pub(super) fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        Self::try_parse_from(arguments.into_iter().map(|argument| {
            let text = argument.to_str().unwrap_or_default();
            let name = text.split('=').next().unwrap_or_default();
            match name.starts_with("--") && name.contains(char::is_whitespace) {
                true => OsString::from(format!(" {text}")),
                false => argument,
            }
        }))
    }

    pub(super) fn runtime(&self) -> RuntimeEnvBuilder {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(limit) = self.memory_limit {
            let limit = usize::try_from(limit).unwrap_or(usize::MAX);
            runtime = runtime.with_memory_pool(match self.mem_pool_type {
                PoolType::Greedy => self.tracked(GreedyMemoryPool::new(limit)),
                PoolType::Fair => self.tracked(FairSpillPool::new(limit)),
            });
        }
        match self.disk_limit {
            Some(limit) => runtime.with_max_temp_directory_size(limit),
            None => runtime,
        }
    }

    fn tracked(&self, pool: impl MemoryPool + 'static) -> Arc<dyn MemoryPool> {
        match NonZeroUsize::new(self.top_memory_consumers) {
            Some(top) => Arc::new(TrackConsumersPool::new(pool, top)),
            None => Arc::new(pool),
        }
    }
}
