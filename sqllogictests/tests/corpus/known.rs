//! The records on which `readahead.tables = 'lake'` differs from stock, and why.

pub(crate) struct Known {
    file: &'static str,
    lines: &'static [u32],
    /// A part of our answer.
    pub(crate) answer: &'static str,
    pub(crate) reason: &'static str,
}

const STRAY_FILE: &str =
    "stock drops the rows of a file outside the partition folders, and says nothing";
const FAR_DATE: &str = "stock reads the year 9999 as nanoseconds, and so as 1816";

const KNOWN: [Known; 8] = [
    Known {
        file: "create_external_table.slt",
        lines: &[189],
        answer: "Found mixed partition values on disk",
        reason: "the same error, which also names two files that disagree",
    },
    Known {
        file: "listing_table_partitions.slt",
        lines: &[110, 118],
        answer: "\"stale\"",
        reason: STRAY_FILE,
    },
    Known {
        file: "listing_table_partitions.slt",
        lines: &[132],
        answer: "\"4\"",
        reason: STRAY_FILE,
    },
    Known {
        file: "listing_table_partitions.slt",
        lines: &[138],
        answer: "NULL",
        reason: STRAY_FILE,
    },
    Known {
        file: "parquet.slt",
        lines: &[304],
        answer: "\"9\"",
        reason: "stock's `*` also matches the slash of a subfolder, where it takes `**`",
    },
    Known {
        file: "parquet.slt",
        lines: &[689],
        answer: "Timestamp(µs)",
        reason: FAR_DATE,
    },
    Known {
        file: "parquet.slt",
        lines: &[695],
        answer: "9999-12-31T03:00:00",
        reason: FAR_DATE,
    },
    Known {
        file: "push_down_filter_regression.slt",
        lines: &[319, 329, 339, 383],
        answer: "ProjectionExec: expr=[",
        reason: "only the plan differs: integer bounds answer `min` and `max` of another width too",
    },
];

pub(crate) fn difference_at(location: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| {
        let mut lines = known.lines.iter();
        lines.any(|line| location == format!("test_files/{}:{line}", known.file))
    })
}
