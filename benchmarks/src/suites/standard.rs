//! TPC-H, TPC-DS and ClickBench.

use super::{Case, Start};
use crate::data::{DataDir, Dataset};

// TPCH, TPCDS and CLICKBENCH: each query's number and text.
include!(concat!(env!("OUT_DIR"), "/queries.rs"));

fn cases(data: &DataDir, dataset: Dataset, queries: &[(u32, &str)]) -> Vec<Case> {
    let case =
        |(number, text): &(u32, &str)| Case::on(data, dataset, number, &as_one_statement(text));
    queries.iter().map(case).collect()
}

/// TPC-H's query 15 creates a view, which becomes a common table expression.
fn as_one_statement(text: &str) -> String {
    let mut statements = text.split(';');
    let first = statements.next().unwrap_or_default().trim();
    let view = first
        .strip_prefix("create view ")
        .and_then(|view| view.split_once(") as"));
    match (view, statements.next()) {
        (Some((name, body)), Some(query)) => format!("with {name}) as ({body}) {query}"),
        _ => first.to_owned(),
    }
}

pub(super) fn tpch(data: &DataDir, scale: usize) -> Vec<Case> {
    let mut cases = cases(data, Dataset::Tpch(scale), TPCH);
    for (case, (number, _)) in cases.iter_mut().zip(TPCH) {
        case.tpch_answer = (scale == 1).then_some(*number);
    }
    cases
}

pub(super) fn session(data: &DataDir) -> Vec<Case> {
    let passes = |name: &str, count: usize| {
        let mut cases = Vec::from_iter((0..count).flat_map(|_| tpch(data, 1)));
        let last = cases.pop().expect("TPC-H has queries");
        Case {
            name: name.to_owned(),
            earlier: cases.into_iter().map(|case| case.query).collect(),
            ..last.starting(Start::Cold).with_cache()
        }
    };
    vec![passes("once", 1), passes("twice", 2)]
}

pub(super) fn tpcds(data: &DataDir) -> Vec<Case> {
    cases(data, Dataset::Tpcds, TPCDS)
}

pub(super) fn clickbench_synthetic(data: &DataDir, indexed: bool) -> Vec<Case> {
    cases(data, Dataset::SyntheticHits { indexed }, CLICKBENCH)
}

/// The published files hold strings as binary, and dates as integers.
pub(super) fn clickbench_partitioned(data: &DataDir) -> Vec<Case> {
    let view = r#"CREATE VIEW hits AS
        SELECT * REPLACE ("EventDate"::INT::DATE AS "EventDate") FROM hits_raw"#;
    let adapt = |case: Case| Case {
        views: vec![view.to_owned()],
        ..case.with_setting("datafusion.execution.parquet.binary_as_string", true)
    };
    cases(data, Dataset::Hits, CLICKBENCH)
        .into_iter()
        .map(adapt)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_view_becomes_part_of_its_query() {
        let sql =
            super::as_one_statement("create view v (a) as select 1; select a from v; drop view v;");
        assert_eq!(sql, "with v (a) as ( select 1)  select a from v");
    }
}
