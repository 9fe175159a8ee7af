//! Suites on tables of random integers.

use super::{Case, Start};
use crate::data::{DataDir, Dataset, Shape};
use crate::protocol::Mode;
use crate::store::{Network, Store};

pub(super) const SUMS: &str = "SELECT sum(c0), sum(c1), sum(c2), sum(c3), sum(id) FROM t";
const SPARSE_SUMS: &str = "SELECT sum(c3), sum(c27), sum(c51), sum(c75), sum(c99) FROM t";
const SCAN: &str = "SELECT * FROM t";
const LIMIT: &str = "SELECT * FROM t WHERE c0 % 2 = 0 LIMIT 10";
const TOP_K: &str = "SELECT * FROM t ORDER BY id LIMIT 10";

const BUDGET: &str = "readahead.budget";
const PARTITIONS: &str = "datafusion.execution.target_partitions";
const PUSHDOWN: &str = "datafusion.execution.parquet.pushdown_filters";

fn on_one_partition(data: &DataDir, dataset: Dataset, name: &str, sql: &str) -> Case {
    let mut case = Case::on(data, dataset, name, sql)
        .starting(Start::Open)
        .with_setting(PARTITIONS, 1);
    if sql == SCAN {
        case.query.mode = Mode::Trace;
    }
    case
}

pub(crate) fn demo(data: &DataDir) -> Case {
    on_one_partition(data, Dataset::Numbers(Shape::Groups, 1), "scan", SCAN)
}

pub(super) fn seed(data: &DataDir) -> Vec<Case> {
    let case = |name, shape, sql, ms, budget| Case {
        store: Some(Store::Simulated(Network::latency_alone(ms))),
        ..on_one_partition(data, Dataset::Numbers(shape, 1), name, sql).with_setting(BUDGET, budget)
    };
    vec![
        case("sum_20MB", Shape::Groups, SUMS, 0, "20MB"),
        case("sum_20MB", Shape::Groups, SUMS, 10, "20MB"),
        case("sum_20MB", Shape::Groups, SUMS, 50, "20MB"),
        case("sum_100MB", Shape::Groups, SUMS, 50, "100MB"),
        case("sum_8_partitions", Shape::Groups, SUMS, 50, "20MB").with_setting(PARTITIONS, 8),
        case("first_batch", Shape::Groups, SCAN, 50, "100MB"),
        case("one_row_group", Shape::Giant, SCAN, 50, "100MB"),
        case("four_row_groups", Shape::FourLarge, SCAN, 50, "20MB"),
    ]
}

pub(super) fn shapes(data: &DataDir, scale: usize) -> Vec<Case> {
    let case = |name, shape, sql: &str| {
        Case::on(data, Dataset::Numbers(shape, scale), name, sql).starting(Start::Cold)
    };
    // Statistics can't prune on a remainder, so these filters reach the decoder.
    let filtered = |name, filter| {
        case(name, Shape::Groups, &format!("{SCAN} WHERE {filter}")).with_setting(PUSHDOWN, true)
    };
    vec![
        case("groups", Shape::Groups, SUMS),
        case("giant", Shape::Giant, SUMS),
        case("giant_bare", Shape::GiantBare, SUMS),
        case("small", Shape::Small, SUMS),
        case("wide", Shape::Wide, SPARSE_SUMS),
        filtered("selective", "c0 % 500000 = 0"),
        filtered("no_match", "c0 % 2 = 2"),
        case("limit", Shape::Groups, LIMIT),
        case("topk", Shape::Groups, TOP_K),
    ]
}

pub(super) fn row_group(data: &DataDir, scale: usize) -> Vec<Case> {
    let filtered_sums = format!("{SUMS} WHERE c0 % 2 = 0");
    let cases = |(prefix, shape)| {
        let case = |name, sql| {
            on_one_partition(
                data,
                Dataset::Numbers(shape, scale),
                &format!("{prefix}_{name}"),
                sql,
            )
        };
        [
            case("sum", SUMS),
            case("limit", LIMIT),
            case("20MB", &filtered_sums).with_setting(BUDGET, "20MB"),
            case("20MB_pushdown", &filtered_sums)
                .with_setting(BUDGET, "20MB")
                .with_setting(PUSHDOWN, true),
        ]
    };
    [("indexed", Shape::Giant), ("bare", Shape::GiantBare)]
        .into_iter()
        .flat_map(cases)
        .collect()
}

pub(super) fn cancellation(data: &DataDir) -> Vec<Case> {
    let case = |(name, shape)| {
        let mut case = Case::on(data, Dataset::Numbers(shape, 1), name, SUMS).starting(Start::Open);
        // At the link's 1,000 MB/s, no policy can have read these files by then.
        case.query.mode = Mode::DropAfter(175);
        case.store = Some(Store::Simulated(Network::fixed(50)));
        case
    };
    [
        ("groups", Shape::Groups),
        ("giant", Shape::Giant),
        ("small", Shape::Small),
    ]
    .map(case)
    .into()
}
