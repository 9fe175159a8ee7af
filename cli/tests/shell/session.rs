//! Starts the shell and runs statements in it.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const SHELL: &str = env!("CARGO_BIN_EXE_datafusion-readahead");
const QUIET_CSV: [&str; 3] = ["--quiet", "--format", "csv"];

pub(crate) fn shell(home: &TempDir) -> Command {
    let mut shell = plain_shell(home);
    shell.args(QUIET_CSV);
    shell
}

/// The shell with no flags.
pub(crate) fn plain_shell(home: &TempDir) -> Command {
    isolated(Command::new(SHELL), home)
}

/// The shell, started after `ulimit` with these arguments.
#[cfg(unix)]
pub(crate) fn limited_shell(home: &TempDir, limit: &str) -> Command {
    let mut sh = Command::new("/bin/sh");
    sh.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#), SHELL]);
    sh.args(QUIET_CSV);
    isolated(sh, home)
}

/// Nothing of the caller's environment, and no AWS account, reaches the shell.
fn isolated(mut shell: Command, home: &TempDir) -> Command {
    shell
        .env_clear()
        .env("HOME", home.path())
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .current_dir(home);
    shell
}

/// Variables that send a request for any other host to the loopback server at `url`.
pub(crate) fn proxy(url: &str) -> [(&str, &str); 3] {
    [
        ("HTTP_PROXY", url),
        ("HTTPS_PROXY", url),
        ("NO_PROXY", "127.0.0.1"),
    ]
}

/// The output, or on failure the error's.
pub(crate) fn run(shell: &mut Command, statements: &[&str]) -> Result<String, String> {
    let output = shell.arg("--command").args(statements).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

/// The Parquet file of a query's rows.
pub(crate) fn parquet(query: &str) -> Vec<u8> {
    let home = TempDir::new().unwrap();
    run(
        &mut shell(&home),
        &[&format!("COPY ({query}) TO 'f.parquet'")],
    )
    .unwrap();
    fs::read(home.path().join("f.parquet")).unwrap()
}

/// Writes 20 row groups to `location`, and opens them as `t`.
pub(crate) fn table(location: &str) -> String {
    format!(
        "COPY (SELECT value AS id FROM range(20000)) TO '{location}'
         OPTIONS ('format.max_row_group_size' 1000);
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}';"
    )
}

pub(crate) const SUM: &str = "SELECT sum(id) AS total FROM t";
pub(crate) const EXPLAIN: &str = "EXPLAIN ANALYZE SELECT sum(id) FROM t";

pub(crate) fn assert_read_ahead(output: &str, policy: &str) {
    assert!(
        output.contains(&format!("readahead_policy={policy}")),
        "{output}"
    );
    assert!(
        output.contains("readahead_bytes=") && !output.contains("readahead_bytes=0"),
        "{output}"
    );
}
