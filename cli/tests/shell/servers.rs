//! The shell on the server that `ci/store` has started.

use std::env;

use tempfile::TempDir;

use crate::session::{EXPLAIN, SUM, assert_read_ahead, proxy, run, shell, table};

fn variable(name: &str) -> Option<String> {
    env::var(format!("READAHEAD_TEST_{name}")).ok()
}

fn required(name: &str) -> String {
    variable(name).unwrap_or_else(|| panic!("READAHEAD_TEST_{name} is not set: run ci/store"))
}

#[test]
#[ignore = "needs a server: run ci/store"]
fn a_table_on_a_real_server_is_read_ahead() {
    let home = TempDir::new().unwrap();
    let (url, tables) = if let Some(url) = variable("WEBDAV_URL") {
        // No folder: nginx refuses to list one in the way that the shell asks.
        let file = table(&format!("{url}/shell/t.parquet"));
        (url, vec![file])
    } else if let Some(url) = variable("AZURE_ENDPOINT") {
        let container = required("AZURE_CONTAINER");
        let host = format!("{}.dfs.core.windows.net", required("AZURE_ACCOUNT"));
        let signed = format!(
            "{url}/{container}/shell/t.parquet?{}",
            required("AZURE_SAS")
        );
        let tables = vec![
            table(&format!("az://{container}/shell/t.parquet")),
            open(&format!("abfss://{container}@{host}/shell/")),
            open(&signed),
        ];
        (url, tables)
    } else {
        let folder = format!("s3://{}/shell/", required("S3_BUCKET"));
        let tables = vec![table(&format!("{folder}t.parquet")), open(&folder)];
        (required("S3_ENDPOINT"), tables)
    };
    let aws = ["ENDPOINT", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"]
        .map(|name| Some((format!("AWS_{name}"), variable(&format!("S3_{name}"))?)));
    let azure = [
        ("ENDPOINT", "ENDPOINT"),
        ("ACCOUNT_NAME", "ACCOUNT"),
        ("SAS_TOKEN", "SAS"),
    ]
    .map(|(name, ours)| {
        Some((
            format!("AZURE_STORAGE_{name}"),
            variable(&format!("AZURE_{ours}"))?,
        ))
    });
    for table in tables {
        let mut shell = shell(&home);
        shell
            .envs(proxy(&url))
            .envs(aws.iter().chain(&azure).flatten().cloned())
            .env("AZURE_ALLOW_HTTP", "true")
            .env("AWS_ALLOW_HTTP", "true");
        let output = run(
            &mut shell,
            &[&table, "SET readahead.min_latency = 0", SUM, EXPLAIN],
        )
        .unwrap();
        assert!(output.contains("total\n199990000\n"), "{output}");
        assert_read_ahead(&output, "adaptive");
    }
}

fn open(location: &str) -> String {
    format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}'")
}
