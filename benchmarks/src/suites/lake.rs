//! Jobs in which finding and opening the files takes longer than reading them.

use super::synthetic::SUMS;
use super::{Case, Start};
use crate::data::{DataDir, Dataset, Shape};
use crate::protocol::Format;

const LATEST: &str = "SELECT id, page, received FROM t ORDER BY received DESC LIMIT 100";

fn totals(filter: &str) -> String {
    format!("SELECT method, count(*), sum(bytes) FROM t {filter} GROUP BY method")
}

fn cold(data: &DataDir, dataset: Dataset, name: &str, sql: &str) -> Case {
    Case::on(data, dataset, name, sql).starting(Start::Cold)
}

pub(super) fn one_day(data: &DataDir, name: &str) -> Case {
    let sql = totals("WHERE month = '04' AND day = '17'");
    cold(data, Dataset::Lake, name, &sql).by_url()
}

pub(super) fn cases(data: &DataDir) -> Vec<Case> {
    let by_url = |name, shape| cold(data, Dataset::Numbers(shape, 1), name, SUMS).by_url();
    let month = cold(
        data,
        Dataset::Lake,
        "month_twice",
        &totals("WHERE month = '05'"),
    );
    vec![
        one_day(data, "day"),
        cold(data, Dataset::Lake, "all", &totals("")),
        cold(data, Dataset::Lake, "latest", LATEST),
        Case {
            earlier: vec![month.query.clone()],
            ..month.by_url().with_cache()
        },
        by_url("file_by_url", Shape::Tiny),
        by_url("folder_by_url", Shape::Small),
    ]
}

pub(super) fn logged(data: &DataDir) -> Vec<Case> {
    let day = "WHERE received >= TIMESTAMP '2025-04-17 00:00:00' AND received < TIMESTAMP '2025-04-18 00:00:00'";
    let jobs = [
        ("day", totals(day)),
        ("all", totals("")),
        ("latest", LATEST.to_owned()),
    ];
    let mut cases = vec![];
    for (prefix, format) in [("delta", Format::Delta), ("iceberg", Format::Iceberg)] {
        cases.extend(jobs.iter().map(|(job, sql)| {
            Case {
                plain_tables: Some(data.tables(Dataset::Lake)),
                ..cold(
                    data,
                    Dataset::Logged(format),
                    &format!("{prefix}_{job}"),
                    sql,
                )
                .by_url()
            }
        }));
    }
    cases
}
