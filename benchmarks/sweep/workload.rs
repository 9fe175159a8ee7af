//! The queries, each on the layout that makes it hard.

use std::fmt;

use clap::ValueEnum;

use crate::files::Layout;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Workload {
    /// A scan of one file of many row groups
    RowGroups,
    /// A scan of one row group without a page index
    HugeRowGroup,
    /// A scan of many small files
    ManyFiles,
    /// Columns that lie far apart, so that `off` sends several GETs for each partition
    SparseColumns,
    /// A pushed filter that keeps one batch in three
    SkippedBatches,
    /// A filter that keeps every fourth of many tiny pages
    TinyPages,
    /// The last rows of sorted files
    TopK,
    /// The first rows that pass a filter
    Limit,
    /// A sort that does not fit its pool
    SpillingSort,
    /// A join whose build side prunes most row groups of its probe side
    PruningJoin,
    /// A scan of many gigabytes, which must also fill the link
    LargeScan,
}

impl Workload {
    pub(crate) fn tables(self) -> &'static [(&'static str, Layout)] {
        match self {
            Self::RowGroups | Self::Limit | Self::SpillingSort => &[("t", Layout::RowGroups)],
            Self::HugeRowGroup => &[("t", Layout::HugeRowGroup)],
            Self::ManyFiles => &[("t", Layout::SmallFiles)],
            Self::SparseColumns => &[("t", Layout::LongColumns)],
            Self::SkippedBatches => &[("t", Layout::HugeIndexedRowGroup)],
            Self::TinyPages => &[("t", Layout::TinyPages)],
            Self::TopK => &[("t", Layout::SortedFiles)],
            Self::PruningJoin => &[("t", Layout::RowGroups), ("few", Layout::FewRows)],
            Self::LargeScan => &[("t", Layout::LargeFiles)],
        }
    }

    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::RowGroups | Self::HugeRowGroup | Self::ManyFiles | Self::LargeScan => {
                "SELECT * FROM t"
            }
            Self::SparseColumns => "SELECT b0, b2, b4, b6 FROM t",
            // Statistics can't prune on a remainder, so this filter reaches the decoder.
            Self::SkippedBatches => "SELECT * FROM t WHERE (id / 256) % 3 = 2",
            Self::TinyPages => "SELECT * FROM t WHERE page = 0",
            Self::TopK => "SELECT * FROM t ORDER BY id DESC LIMIT 10",
            Self::Limit => "SELECT * FROM t WHERE id % 2 = 0 LIMIT 10",
            Self::SpillingSort => "SELECT * FROM t ORDER BY id * 7919 % 16411",
            Self::PruningJoin => "SELECT t.* FROM few JOIN t ON few.id + 9000 = t.id",
        }
    }

    /// Each name follows `datafusion.`.
    pub(crate) fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::SkippedBatches => &[("execution.parquet.pushdown_filters", "true")],
            Self::SpillingSort => &[
                // Several sorts in one tight pool run out of memory, under `off` too.
                ("optimizer.repartition_sorts", "false"),
                // The default of 10 MB would take most of the pool.
                ("execution.sort_spill_reservation_bytes", "1000000"),
                // A view would count its whole column chunk against the pool.
                ("execution.parquet.schema_force_view_types", "false"),
            ],
            _ => &[],
        }
    }

    /// Whether SQL leaves open which rows come back.
    pub(crate) fn returns_any_rows(self) -> bool {
        self == Self::Limit
    }

    pub(crate) fn is_ordered(self) -> bool {
        matches!(self, Self::TopK | Self::SpillingSort)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
