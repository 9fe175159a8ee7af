//! Random files, queries and limits: rows and their order equal `off`'s, and no byte
//! is fetched twice. [`Table`] checks the budget, and that no task or reservation is left.

mod case;
mod data;
mod reads;

use std::cell::Cell;
use std::env;

use datafusion_readahead::Policy;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::shared::setup::{Activity, Setup};
use crate::table::{Scan, Table, assert_same_rows};
use case::Case;
use reads::Reads;

/// How many random cases a test tries: `quick`, unless `PROPTEST_CASES` asks for more.
pub(crate) fn cases(quick: u32) -> u32 {
    let asked = env::var("PROPTEST_CASES").ok();
    asked.map_or(quick, |n| {
        n.parse().expect("PROPTEST_CASES is not a number")
    })
}

#[test]
fn random_scans_agree_with_off() {
    let mut config = Config {
        cases: cases(128),
        failure_persistence: None,
        max_shrink_iters: 150,
        ..Config::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    let activity = vec![Cell::new(Activity::default()); Policy::ALL.len()];
    let result = TestRunner::new(config).run(&case::strategy(), |case| {
        for (sum, scan) in activity.iter().zip(check(&case)) {
            let mut total = sum.get();
            total.add(Activity::of(&scan.metrics));
            sum.set(total);
        }
        Ok::<_, TestCaseError>(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    for (&policy, activity) in Policy::ALL.iter().zip(activity) {
        assert!(
            activity.get().fits(Setup::tiny(policy)),
            "{policy}: {activity:?}"
        );
    }
}

/// Returns the scan of each policy.
fn check(case: &Case) -> Vec<Scan> {
    let files = case.files.write();
    let table = case.table(&files);
    let sql = case.sql(case.limit);
    let (off, off_reads) = run(case, &table, Policy::Off, &sql);
    // Which rows an unordered LIMIT takes from several partitions is a race, in stock too.
    let is_race = case.limit.is_some() && case.order.is_none() && case.partitions > 1;
    let candidates = is_race.then(|| sorted(&run(case, &table, Policy::Off, &case.sql(None)).0));

    let scans = Policy::ALL.iter().map(|&policy| {
        let (scan, reads) = run(case, &table, policy, &sql);
        let context = format!("{}: {sql}", scan.setup);
        if let Some(candidates) = &candidates {
            let (rows, mut candidates) = (sorted(&scan), candidates.iter());
            assert_eq!(rows.len(), off.rows().len(), "{context}");
            let is_subset = rows.iter().all(|row| candidates.any(|other| other == row));
            assert!(is_subset, "{context}: rows that are not in the table");
        } else if case.partitions == 1 {
            scan.assert_same_batches(&off, &sql);
        } else if case.order.is_some() {
            assert_same_rows(&scan.rows(), &off.rows(), &context);
        } else if case.work_stealing {
            // Whichever partition is idle first takes the next file.
            assert_same_rows(&sorted(&scan), &sorted(&off), &context);
        } else {
            scan.assert_same_batches(&off, &sql);
        }
        if scan.metrics.hedges == 0 {
            reads.assert_none_repeated(&off_reads, &files, &context);
        }
        scan
    });
    scans.collect()
}

fn run(case: &Case, table: &Table, policy: Policy, sql: &str) -> (Scan, Reads) {
    let setup = Setup {
        budget: case.budget,
        request_size: case.request_size,
        ..Setup::new(policy)
    };
    let reads = Reads::default();
    let scan = table.execute(setup, async |ctx| {
        let plan = table.plan(ctx, sql).await?;
        reads.watch(plan, |file| case.select_rows(file))
    });
    let scan = scan.unwrap_or_else(|failure| panic!("{setup}: {sql}: {failure:?}"));
    (scan, reads)
}

fn sorted(scan: &Scan) -> Vec<String> {
    let mut rows = scan.rows();
    rows.sort_unstable();
    rows
}
