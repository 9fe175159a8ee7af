//! Statements that DataFusion alone would refuse, or get wrong.

use tempfile::TempDir;

use crate::session::{parquet, run, shell};
use crate::store::Store;

#[test]
fn from_first_copies_every_column_even_to_an_arrow_file() {
    let (home, file) = (TempDir::new().unwrap(), parquet("SELECT 5 AS id"));
    let paths = [
        "b/t/day=1/f.parquet",
        "b/t/day=2/f.parquet",
        "b/t/day=3/f.parquet",
    ];
    let objects = paths.map(|path| (path.to_owned(), file.clone())).into();
    let server = Store {
        objects,
        ..Store::default()
    }
    .start();
    for target in ["out.csv", "out.arrow"] {
        let copy = format!("COPY (FROM 's3://b/t/' WHERE day < '3') TO '{target}'");
        let output = run(
            server.serve(&mut shell(&home)),
            &[&copy, &format!("FROM '{target}' ORDER BY day")],
        );
        assert_eq!(output.unwrap(), "count\n2\nid,day\n5,1\n5,2\n");
    }
    let nested = [
        "COPY (SELECT [day] AS l, named_struct('day', day) AS s FROM 's3://b/t/') TO 'n.arrow'",
        "SELECT min(l[1]) AS a, max(s['day']) AS b FROM 'n.arrow'",
    ];
    let output = run(server.serve(&mut shell(&home)), &nested);
    assert_eq!(output.unwrap(), "count\n3\na,b\n1,3\n");
}

#[test]
fn parquet_metadata_takes_a_path_or_a_url() {
    let (home, file) = (TempDir::new().unwrap(), parquet("FROM range(7)"));
    std::fs::write(home.path().join("f.parquet"), &file).unwrap();
    let objects = [("b/f.parquet".to_owned(), file)].into();
    let server = Store {
        objects,
        ..Store::default()
    }
    .start();
    let signed = format!("{}/b/f.parquet?signature=made-up", server.url);
    for location in ["f.parquet", "s3://b/f.parquet", &signed] {
        let sql = format!("SELECT num_values, filename FROM parquet_metadata('{location}')");
        let output = run(server.serve(&mut shell(&home)), &[&sql]).unwrap();
        assert!(
            output.contains("\n7,") && output.ends_with("f.parquet\n"),
            "{output}"
        );
    }
}

#[test]
fn a_size_means_the_same_in_flags_and_settings() {
    let home = TempDir::new().unwrap();
    let show = "SHOW datafusion.runtime.memory_limit";
    for (size, shown) in [
        ("64MiB", "64M"),
        ("1.5 gib", "1G"),
        ("1024MB", "976M"),
        ("2g", "2G"),
        ("4194304", "4M"),
    ] {
        let set = format!("SET datafusion.runtime.memory_limit = '{size}'");
        let by_flag = run(shell(&home).args(["--memory-limit", size]), &[show]).unwrap();
        assert_eq!(run(&mut shell(&home), &[&set, show]).unwrap(), by_flag);
        assert!(
            by_flag.ends_with(&format!(",{shown}\n")),
            "{size}: {by_flag}"
        );
    }
    let error = run(shell(&home).args(["--disk-limit", "plenty"]), &[show]).unwrap_err();
    assert!(error.contains("64MiB"), "{error}");
}

#[test]
fn a_grouped_query_is_ordered_by_the_position_of_a_computed_column() {
    let from = "FROM (VALUES (1), (2), (2)) t(n) GROUP BY n";
    let queries = [
        format!("SELECT -n, count(*) {from} ORDER BY 1"),
        format!("FROM (SELECT n, count(*) * 10 {from} ORDER BY 2 DESC LIMIT 1)"),
    ];
    let home = TempDir::new().unwrap();
    let output = run(&mut shell(&home), &[&queries[0], &queries[1]]);
    assert_eq!(
        output.unwrap(),
        "-n,count(*)\n-2,2\n-1,1\nn,count(*) * 10\n2,20\n"
    );
}

#[test]
fn from_first_selects_every_column_whatever_the_names() {
    let home = TempDir::new().unwrap();
    let script = "CREATE TABLE update AS FROM range(1); WITH show AS (FROM update) FROM show";
    assert_eq!(run(&mut shell(&home), &[script]).unwrap(), "value\n0\n");
}

#[test]
fn a_file_is_written_in_the_format_that_its_name_is_read_in() {
    let home = TempDir::new().unwrap();
    for name in [
        "f.tsv",
        "f.jsonl",
        "f.ndjson",
        "f.csv.gz",
        "f.tsv.zst",
        "f.json.xz",
    ] {
        let script = format!("COPY (SELECT 1 AS a, 2 AS b) TO '{name}'; FROM '{name}'");
        let output = run(&mut shell(&home), &[&script]);
        assert_eq!(output.unwrap(), "count\n1\na,b\n1,2\n", "{name}");
    }
    let copy = "COPY (SELECT 1 AS a, 2 AS b) TO 'f.tsv' OPTIONS ('delimiter' '|')";
    run(&mut shell(&home), &[copy]).unwrap();
    let text = std::fs::read_to_string(home.path().join("f.tsv"));
    assert_eq!(text.unwrap(), "a|b\n1|2\n");
}

#[test]
fn a_table_may_have_the_name_of_a_folder() {
    let home = TempDir::new().unwrap();
    let copy = "COPY (SELECT 1 AS n) TO 'events/' STORED AS PARQUET; FROM events";
    assert_eq!(run(&mut shell(&home), &[copy]).unwrap(), "count\n1\nn\n1\n");
    for kind in ["TABLE", "TABLE IF NOT EXISTS", "VIEW"] {
        let script = format!("CREATE {kind} events AS SELECT 2 AS n; FROM events");
        assert_eq!(
            run(&mut shell(&home), &[&script]).unwrap(),
            "n\n2\n",
            "{kind}"
        );
    }
    // A log's folder can't be read as plain files, which must not matter here.
    std::fs::create_dir(home.path().join("events/_delta_log")).unwrap();
    std::fs::write(
        home.path()
            .join("events/_delta_log/00000000000000000000.json"),
        "{}",
    )
    .unwrap();
    std::fs::write(home.path().join("f.csv"), "n\n3\n").unwrap();
    let script = "CREATE EXTERNAL TABLE events STORED AS CSV LOCATION 'f.csv'; FROM events";
    assert_eq!(run(&mut shell(&home), &[script]).unwrap(), "n\n3\n");
}
