//! Queries whose time is decided by one hook of the patch series.

use super::synthetic::SUMS;
use super::{Case, Start, lake};
use crate::data::{DataDir, Dataset, Shape};

const ONE_ROW: &str = "SELECT c0 FROM t WHERE id = 77777";

pub(super) fn cases(data: &DataDir) -> Vec<Case> {
    let case = |name, shape, sql, start| {
        Case::on(data, Dataset::Numbers(shape, 1), name, sql).starting(start)
    };
    vec![
        case("row_groups", Shape::Groups, SUMS, Start::Open),
        case("small_files", Shape::Small, SUMS, Start::Open),
        // Stock reads the page index when it opens the table.
        case("page_index", Shape::TinyPages, ONE_ROW, Start::Cold),
        lake::one_day(data, "lake_day"),
        case("one_row_group", Shape::Giant, SUMS, Start::Open),
    ]
}
