//! Jobs in which finding and opening the files takes longer than reading them.

use super::synthetic::SUMS;
use super::{Case, Start};
use crate::data::{DataDir, Dataset, Shape};

const LATEST: &str = "SELECT id, page, received FROM t ORDER BY received DESC LIMIT 100";

fn totals(filter: &str) -> String {
    format!("SELECT method, count(*), sum(bytes) FROM t {filter} GROUP BY method")
}

pub(super) fn cases(data: &DataDir) -> Vec<Case> {
    let cold = |dataset, name, sql: &str| Case {
        start: Start::Cold,
        ..Case::on(data, dataset, name, sql)
    };
    // The peers, too, take the schema from a sample.
    let part_of_lake = |name, filter| {
        cold(Dataset::Lake, name, &totals(filter)).with_setting("readahead.schema_files", 8)
    };
    let by_url = |name, shape| Case {
        by_url: true,
        ..cold(Dataset::Numbers(shape, 1), name, SUMS)
    };
    vec![
        part_of_lake("day", "WHERE month = '04' AND day = '17'"),
        cold(Dataset::Lake, "all", &totals("")),
        cold(Dataset::Lake, "latest", LATEST),
        Case {
            repeats: 2,
            ..part_of_lake("month_twice", "WHERE month = '05'")
        },
        by_url("file_by_url", Shape::Tiny),
        by_url("folder_by_url", Shape::Small),
    ]
}
