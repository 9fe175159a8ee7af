//! The URLs that people paste, their options, and what is said when a store fails.

use std::net::TcpListener;

use tempfile::TempDir;

use crate::session::{parquet, run, shell};
use crate::store::Store;

/// Has `b/t/f.parquet`, `b/t/sub/g.parquet` and `b/f.csv`, each with this one `id`.
fn store(id: u32) -> Store {
    let file = parquet(&format!("SELECT {id} AS id"));
    let objects = [
        ("b/t/f.parquet", file.clone()),
        ("b/t/sub/g.parquet", file),
        ("b/f.csv", format!("id\n{id}\n").into()),
    ];
    Store {
        objects: objects.map(|(path, bytes)| (path.to_owned(), bytes)).into(),
        ..Store::default()
    }
}

fn sum(table: &str) -> String {
    format!("SELECT sum(id) AS s FROM {table}")
}

#[test]
fn sparks_scheme_is_s3_and_subfolders_are_read() {
    let (home, server) = (TempDir::new().unwrap(), store(1).start());
    let output = run(server.serve(&mut shell(&home)), &[&sum("'s3a://b/t/'")]);
    assert_eq!(output.unwrap(), "s\n2\n");
    let error = run(&mut shell(&home), &[&sum("'s4://b/t/'")]).unwrap_err();
    assert!(error.contains("'s4'") && error.contains("abfss"), "{error}");
}

#[test]
fn options_apply_to_their_own_table() {
    let (home, first, second) = (TempDir::new().unwrap(), store(1).start(), store(10).start());
    let options = format!("OPTIONS ('aws.endpoint' '{}')", second.url);
    let statements = [
        "CREATE EXTERNAL TABLE before STORED AS PARQUET LOCATION 's3://b/t/'",
        &format!("CREATE EXTERNAL TABLE other STORED AS PARQUET LOCATION 's3://b/t/' {options}"),
        &format!("CREATE EXTERNAL TABLE csv STORED AS CSV LOCATION 's3://b/f.csv' {options}"),
        &["before", "other", "csv", "'s3://b/t/'"].map(sum).join(";"),
    ];
    let output = run(first.serve(&mut shell(&home)), &statements).unwrap();
    assert_eq!(output, "s\n2\ns\n20\ns\n10\ns\n2\n");
    let mistyped = "COPY (SELECT 1) TO 's3://b/x.csv' OPTIONS ('aws.regoin' 'x')";
    let error = run(first.serve(&mut shell(&home)), &[mistyped]).unwrap_err();
    assert!(error.contains("aws.regoin"), "{error}");
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let (home, region) = (TempDir::new().unwrap(), Some("eu-west-3"));
    let server = Store { region, ..store(1) }.start();
    for (table, total) in [("'s3://b/t/'", "s\n2\n"), ("'s3://b/f.csv'", "s\n1\n")] {
        assert_eq!(
            run(server.serve(&mut shell(&home)), &[&sum(table)]).unwrap(),
            total
        );
    }
}

#[test]
fn a_presigned_url_is_read_and_never_shown() {
    let (home, password) = (TempDir::new().unwrap(), Some("Signature=right%2Fone"));
    let server = Store {
        password,
        ..store(1)
    }
    .start();
    let run = |sql: String| run(server.admit(&mut shell(&home)), &[&sql]);
    for (path, format) in [("t/f.parquet", "PARQUET"), ("f.csv", "CSV")] {
        let url = |signature| {
            format!(
                "'{}/b/{path}?Expires=600&Signature={signature}'",
                server.url
            )
        };
        let (right, wrong) = (url("right%2Fone"), url("wrong%2Fone"));
        let create = format!("CREATE EXTERNAL TABLE t STORED AS {format} LOCATION {right};");
        assert_eq!(run(sum(&right)).unwrap(), "s\n1\n");
        assert_eq!(run(create.clone() + &sum("t")).unwrap(), "s\n1\n");
        let denial = run(format!("{}; {}", sum(&right), sum(&wrong))).unwrap_err();
        assert!(
            denial.contains("AccessDenied") && denial.contains("expired"),
            "{denial}"
        );
        for shown in [
            denial,
            run(format!("EXPLAIN VERBOSE {}", sum(&right))).unwrap(),
            run(format!("EXPLAIN ANALYZE {}", sum(&right))).unwrap(),
            run(format!("{create} SHOW CREATE TABLE t")).unwrap(),
            run(format!("SELECT nope FROM {right}")).unwrap_err(),
            run(format!("SELECT * FROM t LIMIT 1 {right}")).unwrap_err(),
        ] {
            assert!(shown.contains(path), "{shown}");
            assert!(
                !shown.contains("right") && !shown.contains("wrong"),
                "{shown}"
            );
        }
    }
    assert_eq!(server.served().heads, 0);
}

#[test]
fn a_denial_names_the_credentials_but_no_secret() {
    let (home, password) = (TempDir::new().unwrap(), Some("Credential=owner"));
    let server = Store {
        password,
        ..store(1)
    }
    .start();
    let profile = "[team]\naws_access_key_id = in-file\naws_secret_access_key = test-password\n";
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    std::fs::write(home.path().join(".aws/credentials"), profile).unwrap();
    let create = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://b/t/'";
    let options = "OPTIONS ('aws.access_key_id' 'guest', 'aws.secret_access_key' 'test-password')";
    for (sql, variable, named) in [
        (
            sum("'s3://b/f.csv'"),
            Some(("AWS_SESSION_TOKEN", "test-password")),
            "*user from AWS_ACCESS_KEY_ID",
        ),
        (
            format!("{create} {options}"),
            None,
            "*uest from the store's options",
        ),
        (
            create.to_owned(),
            Some(("AWS_PROFILE", "team")),
            "*file from the profile 'team'",
        ),
        (create.to_owned(), None, "no credentials"),
    ] {
        let mut shell = shell(&home);
        server.serve(&mut shell).envs(variable);
        if !named.contains("AWS_") {
            shell
                .env_remove("AWS_ACCESS_KEY_ID")
                .env_remove("AWS_SECRET_ACCESS_KEY");
        }
        let error = run(&mut shell, &[&sql]).unwrap_err();
        assert!(
            error.contains(named) && !error.contains("test-password"),
            "{error}"
        );
    }
}

#[test]
fn a_server_that_is_down_is_given_up_on() {
    let (home, server) = (TempDir::new().unwrap(), Store::default().start());
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut shell = shell(&home);
    server
        .serve(&mut shell)
        .env("AWS_ENDPOINT", format!("http://{closed}"));
    let error = run(&mut shell, &[&sum("'s3://b/t/'")]).unwrap_err();
    assert!(
        error.contains("refused") && !error.contains("after 10 retries"),
        "{error}"
    );
}

#[test]
fn a_signature_behind_a_buckets_url_is_not_shown() {
    let (home, server) = (TempDir::new().unwrap(), store(1).start());
    for query in ["sv=1&sig=made-up", "X-Amz-Signature=made-up"] {
        let sql = sum(&format!("'s3://b/f.csv?{query}'"));
        let error = run(server.serve(&mut shell(&home)), &[&sql]).unwrap_err();
        assert!(
            error.contains("f.csv") && !error.contains("made-up"),
            "{error}"
        );
    }
}
