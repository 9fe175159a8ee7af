//! Jobs in which finding and opening the files takes longer than reading them.

use super::synthetic::SUMS;
use super::{Case, Start};
use crate::data::{DataDir, Dataset, Shape};

const LATEST: &str = "SELECT id, page, received FROM t ORDER BY received DESC LIMIT 100";

fn totals(filter: &str) -> String {
    format!("SELECT method, count(*), sum(bytes) FROM t {filter} GROUP BY method")
}

fn cold(data: &DataDir, dataset: Dataset, name: &str, sql: &str) -> Case {
    Case::on(data, dataset, name, sql).starting(Start::Cold)
}

/// The peers, too, take the schema from a sample.
fn part_of_lake(data: &DataDir, name: &str, filter: &str) -> Case {
    cold(data, Dataset::Lake, name, &totals(filter)).with_setting("readahead.schema_files", 8)
}

pub(super) fn one_day(data: &DataDir, name: &str) -> Case {
    part_of_lake(data, name, "WHERE month = '04' AND day = '17'")
}

pub(super) fn cases(data: &DataDir) -> Vec<Case> {
    let by_url = |name, shape| Case {
        by_url: true,
        ..cold(data, Dataset::Numbers(shape, 1), name, SUMS)
    };
    vec![
        one_day(data, "day"),
        cold(data, Dataset::Lake, "all", &totals("")),
        cold(data, Dataset::Lake, "latest", LATEST),
        Case {
            repeats: 2,
            ..part_of_lake(data, "month_twice", "WHERE month = '05'")
        },
        by_url("file_by_url", Shape::Tiny),
        by_url("folder_by_url", Shape::Small),
    ]
}
