//! CSV and JSON files follow the same rule, and open by their names.

use super::*;

async fn with_text(files: &[(&str, &'static str)]) -> Rig {
    let rig = session(store(), Policy::Adaptive);
    for (name, text) in files {
        put(&rig.store, &format!("t/{name}"), &(*text).into()).await;
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn a_glob_takes_text_files_beside_others() {
    let rig = with_text(&[
        ("a.csv", "id\n1\n"),
        ("_b.csv", "id\n10\n"),
        ("notes.txt", "id\n100\n"),
        ("a.json", "{\"id\": 1000}\n"),
    ])
    .await;
    put(&rig.store, "t/z.parquet", &row(10_000)).await;
    for way in [Way::Url, Way::PlainUrl] {
        assert_eq!(way.select(&rig, "sum(id)", "t/*.csv").await.unwrap(), "11");
        assert_eq!(
            way.select(&rig, "sum(id)", "t/*.json").await.unwrap(),
            "1000"
        );
    }
    rig.run(&format!(
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{STORE}/t/*.csv'"
    ))
    .await;
    assert_eq!(ask(&rig, "SELECT sum(id) FROM t").await.unwrap(), "11");
}

#[tokio::test(start_paused = true)]
async fn other_names_of_text_formats_open_by_url() {
    let json = "{\"id\": 1, \"n\": 2}\n";
    for file in [
        ("a.tsv", "id\tn\n1\t2\n"),
        ("a.jsonl", json),
        ("a.ndjson", json),
        ("A.CSV", "id,n\n1,2\n"),
    ] {
        let rig = with_text(&[file]).await;
        for path in ["t/".into(), format!("t/{}", file.0)] {
            assert_eq!(
                Way::Url.select(&rig, "id + n", &path).await.unwrap(),
                "3",
                "{path}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_spreadsheets_csv_names_the_option_that_reads_it() {
    for (text, option, value) in [
        ("id;n\n1;2\n", "format.delimiter", "';'"),
        ("id;n;price\n1;2;3,5\n", "format.delimiter", "';'"),
        ("id\tn\n1\t2\n", "format.delimiter", "E'\\t'"),
        ("Report,,\nid,n,x\n1,2,3\n", "format.comment", "'R'"),
        ("Report,\nid,n\n1,2\n", "format.comment", "'R'"),
        ("Report\nid,n\n1,2\n", "format.comment", "'R'"),
    ] {
        let rig = with_text(&[("a.csv", text)]).await;
        assert_names(
            Way::Url.select(&rig, "*", "t/a.csv").await,
            &["t/a.csv", option],
        );
        let options = format!("OPTIONS ('{option}' {value})");
        rig.run(&format!(
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{STORE}/t/a.csv' {options}"
        ))
        .await;
        assert_eq!(
            ask(&rig, "SELECT id + n FROM t").await.unwrap(),
            "3",
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_format_under_two_extensions_is_not_read_in_part() {
    let rig = with_text(&[("a.csv", "id\n1\n"), ("b.tsv", "id\n10\n")]).await;
    assert_names(
        Way::Url.select(&rig, "sum(id)", "t/").await,
        &["t/a.csv", "t/b.tsv", "glob"],
    );
}

#[tokio::test(start_paused = true)]
async fn hives_text_files_say_how_to_open_them_and_athenas_notes_are_no_data() {
    let rig = with_text(&[
        ("000000_0", "id\n1\n10\n100\n"),
        ("1.csv.metadata", "not\na,table\n"),
    ])
    .await;
    assert_names(
        Way::Url.select(&rig, "*", "t/").await,
        &["t/000000_0", "STORED AS"],
    );
    let create = format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{STORE}/t/'");
    rig.run(&create).await;
    assert_eq!(ask(&rig, "SELECT sum(id) FROM t").await.unwrap(), "111");
}
