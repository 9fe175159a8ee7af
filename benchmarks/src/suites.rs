//! The suites: which queries run on which data, and how.

mod lake;
mod series;
mod standard;
mod synthetic;

use std::fmt;

use clap::ValueEnum;

use crate::data::{DataDir, Dataset};
use crate::protocol::{Mode, Query, Setup, Table};
use crate::store::Store;
pub(crate) use synthetic::demo;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Suite {
    /// The scans of apache/datafusion#24086, each at its own latency
    Seed,
    /// File layouts and selective queries, cold
    Shapes,
    /// The same at ten times the size (16 GB)
    Shapes10,
    /// One 335 MB row group, on one partition
    RowGroup,
    /// The same at ten times the size (7 GB)
    RowGroup10,
    /// 4,800 files in Hive's folders, and files named by URL, cold
    Lake,
    /// The same files as a Delta and as an Iceberg table, for `peers`
    Formats,
    /// TPC-H in one process from cold, with the cache: once, and twice
    Session,
    /// TPC-H at scale factor 1, checked against TPC's answers
    Tpch,
    /// TPC-H at scale factor 10 (3 GB)
    Tpch10,
    /// TPC-DS at scale factor 1
    Tpcds,
    /// ClickBench on its real files (a 15 GB download)
    ClickbenchPartitioned,
    /// ClickBench's queries on generated files without a page index
    ClickbenchSynthetic,
    /// The same with a page index
    ClickbenchSyntheticIndexed,
    /// Time and requests after a stream is dropped
    Cancellation,
    /// A query for each hook of the patch series that makes something faster
    Series,
    /// Your own --table and --sql
    Custom,
}

impl Suite {
    pub(crate) const SMALL: &[Self] = &[
        Self::Seed,
        Self::Shapes,
        Self::Lake,
        Self::Tpch,
        Self::Tpcds,
        Self::ClickbenchSynthetic,
        Self::ClickbenchSyntheticIndexed,
    ];

    pub(crate) fn cases(self, data: &DataDir) -> Vec<Case> {
        match self {
            Self::Seed => synthetic::seed(data),
            Self::Shapes => synthetic::shapes(data, 1),
            Self::Shapes10 => synthetic::shapes(data, 10),
            Self::RowGroup => synthetic::row_group(data, 1),
            Self::RowGroup10 => synthetic::row_group(data, 10),
            Self::Lake => lake::cases(data),
            Self::Formats => lake::logged(data),
            Self::Session => standard::session(data),
            Self::Tpch => standard::tpch(data, 1),
            Self::Tpch10 => standard::tpch(data, 10),
            Self::Tpcds => standard::tpcds(data),
            Self::ClickbenchPartitioned => standard::clickbench_partitioned(data),
            Self::ClickbenchSynthetic => standard::clickbench_synthetic(data, false),
            Self::ClickbenchSyntheticIndexed => standard::clickbench_synthetic(data, true),
            Self::Cancellation => synthetic::cancellation(data),
            Self::Series => series::cases(data),
            Self::Custom => Vec::new(),
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// What is already in place when the clock starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// A new process. Opening the tables is timed.
    Cold,
    /// A new process with its tables open.
    Open,
    /// The session that ran the suite's earlier queries.
    Warm,
}

#[derive(Debug, Clone)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) query: Query,
    pub(crate) start: Start,
    /// What a new process runs before the query. The times add up.
    pub(crate) earlier: Vec<Query>,
    pub(crate) dataset: Option<Dataset>,
    pub(crate) settings: Vec<(String, String)>,
    /// Set where the store is part of the case, and so not the user's to choose.
    pub(crate) store: Option<Store>,
    /// The number of TPC-H's published answer, if one applies.
    pub(crate) tpch_answer: Option<u32>,
    tables: Vec<Table>,
    /// The same rows as plain files, where `tables` can be read only through the socket.
    plain_tables: Option<Vec<Table>>,
    by_url: bool,
    views: Vec<String>,
}

impl Case {
    pub(crate) fn new(name: impl ToString, sql: &str, tables: Vec<Table>) -> Self {
        Self {
            name: name.to_string(),
            query: Query {
                sql: sql.to_owned(),
                mode: Mode::Collect,
            },
            start: Start::Warm,
            earlier: Vec::new(),
            dataset: None,
            settings: Vec::new(),
            store: None,
            tpch_answer: None,
            tables,
            plain_tables: None,
            by_url: false,
            views: Vec::new(),
        }
    }

    fn on(data: &DataDir, dataset: Dataset, name: impl ToString, sql: &str) -> Self {
        Self {
            dataset: Some(dataset),
            ..Self::new(name, sql, data.tables(dataset))
        }
    }

    fn starting(self, start: Start) -> Self {
        Self { start, ..self }
    }

    fn by_url(self) -> Self {
        Self {
            by_url: true,
            ..self
        }
    }

    /// As in the shell. The other cases have no cache, so that they stay cold.
    fn with_cache(self) -> Self {
        self.with_setting("readahead.cache", "auto")
    }

    fn with_setting(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn setup(&self, store: Store) -> Setup {
        Setup {
            store,
            settings: self.settings.clone(),
            tables: self.tables.clone(),
            by_url: self.by_url,
            views: self.views.clone(),
        }
    }

    /// Where `off` finds the right answer, untimed and so without delays.
    pub(crate) fn reference(&self) -> Setup {
        let setup = self.setup(Store::Real);
        let tables = self.plain_tables.clone().unwrap_or(setup.tables);
        Setup { tables, ..setup }
    }

    pub(crate) fn queries(&self) -> impl Iterator<Item = &Query> {
        self.earlier.iter().chain([&self.query])
    }

    pub(crate) fn mentions(&self, table: &str) -> bool {
        let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
        let mut words = self.queries().flat_map(|query| query.sql.split(is_gap));
        words.any(|word| word.eq_ignore_ascii_case(table))
    }

    pub(crate) fn needs_socket(&self) -> bool {
        self.plain_tables.is_some()
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.tables
            .iter()
            .any(|table| !table.location.starts_with("file:"))
    }

    pub(crate) fn suits_peers(&self) -> bool {
        self.store.is_none() && self.views.is_empty() && !self.is_remote()
    }
}
