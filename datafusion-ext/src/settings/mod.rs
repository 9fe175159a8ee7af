//! The `readahead.*` settings.

mod quantity;
mod tables;

use std::any::Any;
use std::time::Duration;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::common::{Result, config_err};
use datafusion::prelude::SessionConfig;

use crate::policy::{MIB, Policy};
pub use quantity::parse_size;
use quantity::{BYTES, COUNT, MICROSECONDS};
pub use tables::Tables;

const AUTO: &str = "auto";
const ALL: &str = "all";
const MAX_MEMORY: u64 = 1 << 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) policy: Policy,
    pub(crate) tables: Tables,
    pub(crate) budget: u64,
    /// `None` for `auto`, as in the next two.
    pub(crate) max_memory: Option<u64>,
    pub(crate) cache: Option<u64>,
    pub(crate) max_requests: Option<usize>,
    pub(crate) max_request_size: u64,
    pub(crate) min_latency: Duration,
    /// `None` for `all`.
    pub(crate) schema_files: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            tables: Tables::default(),
            budget: 128 * MIB,
            max_memory: None,
            cache: Some(0),
            max_requests: None,
            max_request_size: 8 * MIB,
            min_latency: Duration::from_millis(1),
            schema_files: None,
        }
    }
}

impl Settings {
    pub(crate) fn of(config: &SessionConfig) -> Self {
        let settings = config.options().extensions.get();
        settings.copied().unwrap_or_default()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "readahead";
}

// Not `extensions_options!`: it lists keys without their prefix, which breaks `SHOW`.
impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key.to_ascii_lowercase().as_str() {
            "policy" => self.policy = value.parse()?,
            "tables" => self.tables = value.parse()?,
            "budget" => self.budget = BYTES.parse(key, value, 0..=MAX_MEMORY)?,
            "max_memory" => self.max_memory = BYTES.parse_or(AUTO, key, value, 0..=MAX_MEMORY)?,
            "cache" => self.cache = BYTES.parse_or(AUTO, key, value, 0..=MAX_MEMORY)?,
            "max_requests" => {
                self.max_requests = COUNT
                    .parse_or(AUTO, key, value, 1..=10_000)?
                    .map(|n| n as usize)
            }
            "schema_files" => {
                self.schema_files = COUNT
                    .parse_or(ALL, key, value, 1..=1_000_000_000)?
                    .map(|n| n as usize)
            }
            "max_request_size" => self.max_request_size = BYTES.parse(key, value, 64..=1 << 32)?,
            "min_latency" => {
                let micros = MICROSECONDS.parse(key, value, 0..=60_000_000)?;
                self.min_latency = Duration::from_micros(micros);
            }
            _ => {
                let keys: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!(
                    "Unknown setting readahead.{key}: expected one of {}",
                    keys.join(", ")
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key, value, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value),
            description,
        };
        vec![
            entry(
                "policy",
                self.policy.to_string(),
                "When Parquet scans fetch: off, batched, pipelined, streaming, adaptive or custom",
            ),
            entry(
                "tables",
                self.tables.to_string(),
                "How tables are opened: lake, or stock for DataFusion's own code",
            ),
            entry(
                "budget",
                BYTES.display(self.budget),
                "Bytes that one partition of a scan may hold ahead of its decoder",
            ),
            entry(
                "max_memory",
                self.max_memory
                    .map_or(AUTO.into(), |bytes| BYTES.display(bytes)),
                "Bytes that all scans together may hold ahead of their decoders",
            ),
            entry(
                "cache",
                self.cache.map_or(AUTO.into(), |bytes| BYTES.display(bytes)),
                "Bytes of remote files that are kept in memory for later queries",
            ),
            entry(
                "max_requests",
                self.max_requests
                    .map_or(AUTO.into(), |count| count.to_string()),
                "Requests in flight per object store, over all queries",
            ),
            entry(
                "max_request_size",
                BYTES.display(self.max_request_size),
                "Largest GET that adaptive and streaming read ahead",
            ),
            entry(
                "min_latency",
                MICROSECONDS.display(self.min_latency.as_micros() as u64),
                "adaptive does not read ahead from a store that answers faster than this",
            ),
            entry(
                "schema_files",
                self.schema_files
                    .map_or(ALL.into(), |count| count.to_string()),
                "How many of a table's files its schema is merged from",
            ),
        ]
    }
}
