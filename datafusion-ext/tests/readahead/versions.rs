//! Unchanged bytes never fail a query, a scan reads one version of a file, and a query sees none
//! older than stock would.

use std::sync::LazyLock;

use bytes::Bytes;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_readahead::{Policy, ReadAhead};
use readahead_sim::{Quirk, SimStore};

use crate::support::*;

const PATH: &str = "t/00000.parquet";
const LOCATIONS: [&str; 2] = ["t/", PATH];

/// 1.2 MB: more than the budget and the tail that is read with the footer.
fn layout() -> Layout {
    Layout {
        payload_bytes: 9_976,
        ..Layout::small(12)
    }
}

static FILE: LazyLock<[Bytes; 1]> = LazyLock::new(|| [layout().file()]);

fn quirky(quirk: Option<Quirk>) -> SimStore {
    quirk.into_iter().fold(store(), SimStore::with_quirk)
}

fn all_stores() -> impl Iterator<Item = Option<Quirk>> {
    std::iter::once(None).chain(QUIRKS.map(Some))
}

async fn opened(quirk: Option<Quirk>, policy: Policy, location: &str) -> Rig {
    let rig = Rig::on(quirky(quirk), policy).with_budget(250_000);
    rig.put("t", &*FILE).await;
    rig.open("t", location).await;
    rig
}

async fn rows_of(file: &Bytes, sql: &str) -> Rows {
    Rig::new(Policy::Off)
        .with_file(file)
        .await
        .run(sql)
        .await
        .rows
}

#[track_caller]
fn assert_says_replaced(error: impl ToString, context: &str) {
    let error = error.to_string();
    assert!(
        // A store refuses a range past the end of a file that has shrunk.
        error.contains(PATH) && (error.contains("replaced") || error.contains("Invalid range")),
        "{context}: {error}"
    );
}

#[tokio::test(start_paused = true)]
async fn no_quirk_fails_a_query_on_a_file_that_nobody_changed() {
    let expected = rows_of(&FILE[0], SCAN).await;
    for quirk in QUIRKS {
        for policy in policies() {
            for (location, partitions) in [("t/", 1), (PATH, 1), ("t/", 4)] {
                let rig = opened(Some(quirk), policy, location)
                    .await
                    .with_partitions(partitions);
                let rig = rig.with("datafusion.optimizer.repartition_file_min_size", 0);
                let context = format!("{quirk:?}, {policy}, {location}, {partitions} partitions");
                let answer = rig.try_run(SCAN).await.expect(&context);
                assert_eq!(answer.rows.sorted(), expected, "{context}");
                rig.assert_idle().await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_quirk_but_mirrors_costs_a_request() {
    let later_cost = async |quirk, policy| {
        let rig = opened(quirk, policy, "t/").await;
        rig.run(SCAN).await;
        let rig = rig.with_table("other", &layout().files(2)).await;
        rig.cost("SELECT max(payload) FROM other").await
    };
    for policy in [Policy::Pipelined, Policy::Adaptive] {
        let usual = later_cost(None, policy).await;
        for quirk in QUIRKS {
            if matches!(quirk, Quirk::Mirrors(_)) {
                continue;
            }
            let cost = later_cost(Some(quirk), policy).await;
            let context = format!("{quirk:?}, {policy}: {cost:?} against {usual:?}");
            assert_eq!(cost.failed, 0, "{context}");
            assert!(cost.requests <= usual.requests, "{context}");
            assert!(cost.time < usual.time + LATENCY, "{context}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_well_behaved_store_is_asked_nothing_about_versions() {
    for location in LOCATIONS {
        let off = opened(None, Policy::Off, location).await;
        let (off_cost, off_heads) = (off.cost(SCAN).await, off.store.stats().heads);
        for policy in policies() {
            let rig = opened(None, policy, location).await;
            let cost = rig.cost(SCAN).await;
            let context = format!("{policy}, {location}: {cost:?} against {off_cost:?}");
            assert!(
                cost.failed == 0 && cost.bytes <= off_cost.bytes,
                "{context}"
            );
            assert!(rig.store.stats().heads <= off_heads, "{context}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_bytes_may_be_uploaded_again_between_queries() {
    let expected = rows_of(&FILE[0], SCAN).await;
    for quirk in all_stores() {
        for (policy, location) in policies().zip(LOCATIONS.into_iter().cycle()) {
            let rig = opened(quirk, policy, location).await;
            for upload in 1..=2 {
                rig.put("t", &*FILE).await;
                let context = format!("{quirk:?}, {policy}, {location}, upload {upload}");
                assert_eq!(
                    rig.try_run(SCAN).await.expect(&context).rows,
                    expected,
                    "{context}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_bytes_may_be_uploaded_again_in_mid_scan() {
    let expected = rows_of(&FILE[0], SCAN).await;
    for quirk in all_stores() {
        for policy in policies() {
            let context = format!("{quirk:?}, {policy}");
            let rig = opened(quirk, policy, "t/").await;
            let mut query = rig.start(SCAN).await;
            for _ in 0..2 {
                query.take(2).await.expect(&context);
                rig.put("t", &*FILE).await;
            }
            assert_eq!(
                query.finish().await.expect(&context).rows,
                expected,
                "{context}"
            );
            rig.assert_idle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_replaced_in_mid_scan_is_an_error_and_the_next_query_sees_it() {
    for difference in Difference::ALL {
        let new = [layout().replacement(difference)];
        assert_eq!(new[0].len() == FILE[0].len(), difference.keeps_size());
        let expected = rows_of(&new[0], SCAN).await;
        for policy in policies() {
            for location in LOCATIONS {
                let context = format!("{difference:?}, {policy}, {location}");
                let rig = opened(None, policy, location).await;
                let mut query = rig.start(SCAN).await;
                query.take(1).await.unwrap();
                rig.put("t", &new).await;
                assert_says_replaced(query.finish().await.expect_err(&context), &context);
                rig.assert_idle().await;
                assert_eq!(rig.run(SCAN).await.rows, expected, "{context}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_quirk_hides_a_replacement_in_mid_scan() {
    for difference in Difference::ALL {
        let new = [layout().replacement(difference)];
        for quirk in QUIRKS {
            for policy in [Policy::Pipelined, Policy::Adaptive] {
                let context = format!("{difference:?}, {quirk:?}, {policy}");
                let rig = opened(Some(quirk), policy, "t/").await;
                let mut query = rig.start(SCAN).await;
                query.take(1).await.expect(&context);
                rig.put("t", &new).await;
                assert_says_replaced(query.finish().await.expect_err(&context), &context);
                rig.assert_idle().await;
            }
        }
    }
}

/// `file` with one bit changed at each of `offsets`.
fn with_flipped(file: &Bytes, offsets: &[u64]) -> [Bytes; 1] {
    let mut bytes = file.to_vec();
    offsets.iter().for_each(|at| bytes[*at as usize] ^= 1);
    [bytes.into()]
}

/// Our tables check versions without a policy too.
#[tokio::test(start_paused = true)]
async fn one_changed_bit_is_noticed_under_every_policy_and_quirk() {
    let in_payload = |group| row_group(&FILE[0], group).end - 1_003;
    let new = with_flipped(&FILE[0], &[in_payload(0), in_payload(11)]);
    for quirk in all_stores() {
        for &policy in Policy::ALL {
            let context = format!("{quirk:?}, {policy}");
            let rig = Rig::on(quirky(quirk), policy).with_budget(250_000);
            let rig = rig.with("readahead.tables", "lake");
            // What one file shows of the store excuses no other.
            let rig = rig.with_table("other", &*FILE).await;
            rig.run("SELECT * FROM other").await;
            let rig = rig.with_table("t", &*FILE).await;
            let mut query = rig.start(SCAN).await;
            query.take(1).await.expect(&context);
            rig.put("t", &new).await;
            assert_says_replaced(query.finish().await.expect_err(&context), &context);

            let mut query = rig.start(SCAN).await;
            query.take(1).await.expect(&context);
            rig.put("t", &new).await;
            let rows = query.finish().await.expect(&context).rows;
            assert_eq!(rows, rows_of(&new[0], SCAN).await, "{context}");
        }
    }
}

/// The first index is cached with the footer, and the second is too large for that.
#[tokio::test(start_paused = true)]
async fn a_cached_page_index_is_compared_like_its_footer() {
    let many_pages = Layout {
        group_rows: 100,
        page_rows: 1,
        ..Layout::small(12)
    };
    for file in [FILE[0].clone(), many_pages.file()] {
        let index = footer(&file).row_group(1).column(0).column_index_range();
        let new = with_flipped(&file, &[index.unwrap().end - 2]);
        let sql = "SELECT payload FROM t WHERE id = 17 OR id = 117";
        let rig = Rig::new(Policy::Adaptive).with_file(&file).await;
        rig.run(sql).await;
        let plan = rig.plan(sql).await.unwrap();
        rig.put("t", &new).await;
        let answer = Running::new(plan, rig.ctx.task_ctx()).finish().await;
        assert_says_replaced(answer.unwrap_err(), &format!("{} bytes", file.len()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_with_the_same_footer_and_first_column_gives_no_mixture() {
    let new = [layout().replacement(Difference::Payload)];
    let data_end = row_group(&new[0], 11).end as usize;
    assert_eq!(new[0][data_end..], FILE[0][data_end..]);
    // The filter's column is read first, and is the same in both.
    let sql = "SELECT id, payload FROM t WHERE id % 7 < 5";
    let right = [rows_of(&FILE[0], sql).await, rows_of(&new[0], sql).await];
    for quirk in [
        None,
        Some(Quirk::IgnoresIfMatch),
        Some(Quirk::RefusesIfMatch),
    ] {
        for (policy, partitions) in policies().zip([1, 3].into_iter().cycle()) {
            for round_trips in 0..4 {
                let context = format!("{quirk:?}, {policy}, after {round_trips} round trips");
                let rig = opened(quirk, policy, "t/")
                    .await
                    .with_pushdown(true)
                    .with_partitions(partitions);
                let rig = rig.with("datafusion.optimizer.repartition_file_min_size", 0);
                let (answer, ()) = tokio::join!(rig.try_run(sql), async {
                    tokio::time::sleep(LATENCY * round_trips + LATENCY / 2).await;
                    rig.put("t", &new).await;
                });
                match answer {
                    Ok(answer) => assert!(right.contains(&answer.rows.sorted()), "{context}"),
                    Err(error) => assert_says_replaced(error, &context),
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_footer_does_not_outlive_its_file_where_times_never_change() {
    let new = [layout().replacement(Difference::AllValues)];
    for sql in ["SELECT min(id) FROM t", "SELECT id FROM t WHERE id >= 1100"] {
        let expected = rows_of(&new[0], sql).await;
        for policy in policies() {
            let rig = opened(Some(Quirk::FrozenTimes), policy, PATH).await;
            rig.run(sql).await;
            rig.put("t", &new).await;
            assert_eq!(rig.run(sql).await.rows, expected, "{policy}: {sql}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_query_sees_the_files_as_they_are_when_it_starts() {
    let sql = "SELECT sum(id) FROM (SELECT id FROM t UNION ALL SELECT id FROM t)";
    let version = |first_id| {
        Layout {
            first_id,
            ..Layout::small(32)
        }
        .files(1)
    };
    for location in ["t/00000.parquet", "t/"] {
        // Stock keeps a folder's listing for good, unless its cache is off.
        let runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
        let rig = Rig::build(
            Some(ReadAhead::new()),
            store().into(),
            runtime.build_arc().unwrap(),
        );
        rig.put("t", &version(0)).await;
        rig.open("t", location).await;
        for first_id in [1000, 2000] {
            rig.put("t", &version(first_id)).await;
            let sum = 2 * (first_id..first_id + 320).sum::<i64>();
            assert_eq!(
                rig.run(sql).await.rows.text(),
                sum.to_string(),
                "{location}"
            );
        }
    }
}
