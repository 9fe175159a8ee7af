//! `adaptive` does not download what a query won't use.

use std::sync::LazyLock;

use bytes::Bytes;
use datafusion_readahead::Policy;

use crate::support::*;

/// 96 MB, as one file and as many.
static TABLES: LazyLock<[Vec<Bytes>; 2]> = LazyLock::new(|| {
    [
        Layout::megabytes(96).files(1),
        Layout::megabytes(2).files(48),
    ]
});

async fn reads_little_more_than_off(sql: &str, pushdown: bool) {
    for files in TABLES.iter() {
        for partitions in [1, 4] {
            let bytes = async |policy| {
                let rig = Rig::new(policy)
                    .with_partitions(partitions)
                    .with_pushdown(pushdown);
                let rig = rig.with_table("t", files).await;
                let rows = rig.run(sql).await.rows.0.len();
                (rows, bytes_requested(&rig.store.requests()))
            };
            let ((expected, off), (rows, adaptive)) =
                (bytes(Policy::Off).await, bytes(Policy::Adaptive).await);
            let context = format!(
                "{} files, {partitions} partitions: {adaptive} bytes against {off}",
                files.len()
            );
            assert_eq!(rows, expected, "{context}");
            assert!(off < 48 * MB, "{context}");
            assert!(adaptive <= off * 11 / 10 + 16 * MB, "{context}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_limit() {
    reads_little_more_than_off("SELECT * FROM t LIMIT 10", false).await;
}

#[tokio::test(start_paused = true)]
async fn under_a_limit_behind_a_filter() {
    reads_little_more_than_off("SELECT * FROM t WHERE id % 5 = 0 LIMIT 100", false).await;
}

#[tokio::test(start_paused = true)]
async fn under_top_k() {
    reads_little_more_than_off("SELECT * FROM t ORDER BY id LIMIT 10", false).await;
    reads_little_more_than_off("SELECT * FROM t ORDER BY id DESC LIMIT 10", true).await;
}

#[tokio::test(start_paused = true)]
async fn when_statistics_rule_out_every_row() {
    reads_little_more_than_off("SELECT max(payload) FROM t WHERE id < 0", false).await;
}

#[tokio::test(start_paused = true)]
async fn when_a_pushed_filter_matches_nothing() {
    reads_little_more_than_off("SELECT max(payload) FROM t WHERE key % 2 = 1", true).await;
}
