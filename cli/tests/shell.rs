//! The shell, run as a user runs it.

use std::env;
use std::process::Command;

use tempfile::TempDir;

/// Nothing of the caller's environment, and no AWS account, reaches the shell.
fn shell(home: &TempDir) -> Command {
    let mut shell = Command::new(env!("CARGO_BIN_EXE_datafusion-readahead"));
    shell
        .env_clear()
        .env("HOME", home.path())
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .current_dir(home)
        .args(["--quiet", "--format", "csv"]);
    shell
}

/// The output, or on failure the error's.
fn run(shell: &mut Command, statements: &[&str]) -> Result<String, String> {
    let output = shell.arg("--command").args(statements).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

/// Writes 20 row groups to `location`, and opens them as `t`.
fn table(location: &str) -> String {
    format!(
        "COPY (SELECT value AS id FROM range(20000)) TO '{location}'
         OPTIONS ('format.max_row_group_size' 1000);
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}';"
    )
}

const SUM: &str = "SELECT sum(id) AS total FROM t";
const EXPLAIN: &str = "EXPLAIN ANALYZE SELECT sum(id) FROM t";

fn assert_read_ahead(output: &str, policy: &str) {
    assert!(
        output.contains(&format!("readahead_policy={policy}")),
        "{output}"
    );
    assert!(
        output.contains("readahead_bytes=") && !output.contains("readahead_bytes=0"),
        "{output}"
    );
}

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

#[test]
#[ignore = "needs an S3 server: run ci/s3"]
fn a_table_on_s3_is_read_ahead() {
    let bucket = env::var("READAHEAD_TEST_S3_BUCKET").expect("run ci/s3");
    let names = ["ENDPOINT", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"];
    let variables = names.map(|name| {
        let value = env::var(format!("READAHEAD_TEST_S3_{name}")).expect("run ci/s3");
        (format!("AWS_{name}"), value)
    });
    let home = TempDir::new().unwrap();
    let table = table(&format!("s3://{bucket}/shell/t.parquet"));
    let statements = [&table, "SET readahead.min_latency = 0", SUM, EXPLAIN];
    let output = run(
        shell(&home).envs(variables).env("AWS_ALLOW_HTTP", "true"),
        &statements,
    )
    .unwrap();
    assert!(output.contains("total\n199990000\n"), "{output}");
    assert_read_ahead(&output, "adaptive");
}
