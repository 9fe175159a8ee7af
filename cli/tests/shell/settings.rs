//! Flags, variables and `SET`.

use tempfile::TempDir;

use crate::session::{EXPLAIN, SUM, assert_read_ahead, run, shell, table};

#[test]
fn upstreams_flags_work() {
    let home = TempDir::new().unwrap();
    let flags = [
        "--batch-size",
        "77",
        "--memory-limit",
        "64m",
        "--mem-pool-type",
        "fair",
    ];
    let statements = [
        &table("t.parquet"),
        SUM,
        "SELECT max(id) AS last FROM 't.parquet'",
        "SHOW datafusion.execution.batch_size",
        "SHOW datafusion.runtime.memory_limit",
        "SHOW readahead.policy",
    ];
    let output = run(shell(&home).args(flags), &statements).unwrap();
    for part in [
        "total\n199990000\n",
        "last\n19999\n",
        "batch_size,77",
        "limit,64M",
        "policy,adaptive",
    ] {
        assert!(output.contains(part), "no {part} in {output}");
    }
}

#[test]
fn variables_choose_the_policy_and_the_budget() {
    let home = TempDir::new().unwrap();
    let variables = [
        ("DF_FETCH_POLICY", "Pipelined"),
        ("DF_FETCH_BUDGET", "20 mb"),
    ];
    let statements = [&table("t.parquet"), EXPLAIN, "SHOW readahead.budget"];
    let output = run(shell(&home).envs(variables), &statements).unwrap();
    assert_read_ahead(&output, "pipelined");
    assert!(output.contains("readahead.budget,20MB"), "{output}");
}

#[test]
fn a_wrong_variable_is_named_with_the_valid_values() {
    let home = TempDir::new().unwrap();
    for (variable, advice) in [
        ("DF_FETCH_POLICY", "off, batched"),
        ("DF_FETCH_BUDGET", "20MB"),
    ] {
        let error = run(shell(&home).env(variable, "plenty"), &["SELECT 1"]).unwrap_err();
        assert!(
            [variable, "plenty", advice]
                .iter()
                .all(|part| error.contains(part)),
            "{error}"
        );
    }
}

#[test]
fn the_pool_can_reclaim_read_ahead_however_its_limit_was_set() {
    let set_limit = "SET datafusion.runtime.memory_limit = '64M'";
    for (flags, statement) in [
        (&["--memory-limit", "64m"][..], "SELECT 1"),
        (&[], set_limit),
    ] {
        let home = TempDir::new().unwrap();
        let statements = [
            &table("t.parquet"),
            "SET readahead.min_latency = 0",
            statement,
            EXPLAIN,
        ];
        let output = run(shell(&home).args(flags), &statements).unwrap();
        assert_read_ahead(&output, "adaptive");
        assert!(output.contains("readahead_fallback=none"), "{output}");
    }
}
