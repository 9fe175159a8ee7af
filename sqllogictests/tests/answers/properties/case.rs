//! A random query, and the settings that it runs under.

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use parquet::arrow::arrow_reader::RowSelector;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::data::{self, Files};
use crate::table::Table;

#[derive(Debug, Clone)]
pub(super) struct Case {
    pub(super) files: Files,
    /// For `id`, `k` and each random column, whether it is projected.
    projection: Vec<bool>,
    filters: Vec<String>,
    pushdown: bool,
    /// Runs of rows that a caller selects and skips in turn, repeated to the end of each file.
    selection: Option<Vec<usize>>,
    pub(super) order: Option<&'static str>,
    pub(super) limit: Option<usize>,
    batch_size: usize,
    pub(super) partitions: usize,
    pub(super) work_stealing: bool,
    pub(super) budget: Option<u64>,
    pub(super) request_size: Option<u64>,
    footer_hint: usize,
    latency_seed: u64,
}

fn filter() -> impl Strategy<Value = String> {
    prop_oneof![
        (0..600, 0..600).prop_map(|(from, n)| format!("id BETWEEN {from} AND {}", from + n)),
        (0..300, 0..900).prop_map(|(a, b)| format!("(id < {a} OR id > {b})")),
        (2..200).prop_map(|n| format!("id % {n} = 1")),
        (10..200).prop_map(|n| format!("id / {n} % 2 = 0")),
        (0..10).prop_map(|k| format!("k = {k}")),
        (0..10).prop_map(|k| format!("k <> {k}")),
        Just("c0 IS NOT NULL".to_string()),
    ]
}

prop_compose! {
    pub(super) fn strategy()(
        files in data::strategy(),
        (projection, filters, pushdown, selection) in (
            vec(prop::bool::weighted(0.7), 2 + data::MAX_COLUMNS),
            vec(filter(), 0..3),
            any::<bool>(),
            option::weighted(0.25, vec(prop_oneof![1..4usize, 1..150usize], 1..6)),
        ),
        order in option::weighted(0.3, select(&["id", "id DESC", "k DESC, id"][..])),
        limit in option::weighted(0.35, prop_oneof![1..10usize, 1..500usize]),
        batch_size in select(&[8192, 100, 32, 7][..]),
        partitions in select(&[1, 1, 2, 4][..]),
        work_stealing in any::<bool>(),
        budget in option::weighted(0.8, prop_oneof![1 => 0..2u64, 2 => 2..2000u64, 3 => 2000..30_000u64]),
        request_size in option::weighted(0.6, 64..4000u64),
        footer_hint in select(&[8, 8, 3000, 1 << 19][..]),
        latency_seed in any::<u64>().no_shrink(),
    ) -> Case {
        Case {
            files, projection, filters, pushdown, selection, order, limit, batch_size,
            partitions, work_stealing, budget, request_size, footer_hint, latency_seed,
        }
    }
}

impl Case {
    pub(super) fn table(&self, files: &[Bytes]) -> Table {
        Table::new(files.to_vec())
            .with_random_latency(self.latency_seed)
            .with_pushdown(self.pushdown)
            .with("execution.parquet.metadata_size_hint", self.footer_hint)
            .with("execution.batch_size", self.batch_size)
            .with("execution.target_partitions", self.partitions)
            .with(
                "execution.enable_file_stream_work_stealing",
                self.work_stealing,
            )
            .with("optimizer.repartition_file_min_size", 1)
            // It would interleave the partitions by timing, and hide their order.
            .with("optimizer.enable_round_robin_repartition", false)
    }

    pub(super) fn sql(&self, limit: Option<usize>) -> String {
        let names = self.files.column_names().zip(&self.projection);
        let columns: Vec<_> = names.filter(|(_, on)| **on).map(|(name, _)| name).collect();
        let mut sql = match columns.is_empty() {
            true => "SELECT 1 FROM t".to_string(),
            false => format!("SELECT {} FROM t", columns.join(", ")),
        };
        if !self.filters.is_empty() {
            sql += &format!(" WHERE {}", self.filters.join(" AND "));
        }
        if let Some(order) = self.order {
            sql += &format!(" ORDER BY {order}");
        }
        if let Some(limit) = limit {
            sql += &format!(" LIMIT {limit}");
        }
        sql
    }

    pub(super) fn select_rows(&self, file: PartitionedFile) -> PartitionedFile {
        let Some(runs) = &self.selection else {
            return file;
        };
        let (mut selectors, mut left) = (Vec::new(), self.files.rows);
        let mut runs = runs.iter().cycle();
        while left > 0 {
            let row_count = left.min(*runs.next().unwrap());
            let skip = selectors.len() % 2 == 1;
            selectors.push(RowSelector { row_count, skip });
            left -= row_count;
        }
        file.with_extension(ParquetRowSelection::new(selectors.into()))
    }
}
