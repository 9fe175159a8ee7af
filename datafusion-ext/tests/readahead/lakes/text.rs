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

/// More rows than DataFusion infers a schema from.
fn long(header: &str, row: &str) -> Bytes {
    format!("{header}{}", row.repeat(1001)).into()
}

async fn create(rig: &Rig, table: &str, format: &str, options: &str) {
    let sql = format!("CREATE EXTERNAL TABLE {table} STORED AS {format} LOCATION '{STORE}/t/'");
    rig.run(&format!("{sql} {options}")).await;
}

#[tokio::test(start_paused = true)]
async fn csv_headers_that_differ_name_both_files() {
    for first in [Bytes::from("id,n\n1,2\n"), long("id,n\n", "1,2\n")] {
        for second in ["n,id\n20,10\n", "id,m\n10,20\n"] {
            let rig = with_text(&[("b.csv", second)]).await;
            put(&rig.store, "t/a.csv", &first).await;
            create(&rig, "t", "CSV", "").await;
            let words = ["t/a.csv", "t/b.csv", "\"n\""];
            assert_names(ask(&rig, "SELECT sum(n) FROM t").await, &words);
            for way in [Way::Url, Way::PlainUrl] {
                assert_names(way.select(&rig, "sum(n)", "t/").await, &words);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_csv_header_matters_only_where_it_would_change_a_value() {
    let rig = with_text(&[("b.csv", "ID,y,x\n10,3,2\n")]).await;
    put(&rig.store, "t/a.csv", &long("id,x,y\n", "1,2,3\n")).await;
    assert_eq!(
        Way::Url.select(&rig, "sum(id)", "t/").await.unwrap(),
        "1011"
    );
    create(&rig, "declared (a INT, b INT, c INT)", "CSV", "").await;
    assert_eq!(
        ask(&rig, "SELECT sum(b) FROM declared").await.unwrap(),
        "2005"
    );

    let rig = with_text(&[("a.csv", "1,2\n"), ("b.csv", "10,20\n")]).await;
    create(&rig, "t", "CSV", "OPTIONS ('format.has_header' 'false')").await;
    assert_eq!(
        ask(&rig, "SELECT sum(column_2) FROM t").await.unwrap(),
        "22"
    );
}

#[tokio::test(start_paused = true)]
async fn json_names_that_differ_in_case_give_both_spellings() {
    let row = "{\"id\": 1, \"n\": 0}\n";
    for first in [Bytes::from(row), long("", row)] {
        let rig = with_text(&[("b.json", "{\"n\": 2}\n{\"ID\": 10}\n")]).await;
        put(&rig.store, "t/a.json", &first).await;
        for way in [Way::Url, Way::PlainUrl] {
            let words = ["t/b.json", "\"ID\"", "\"id\""];
            assert_names(way.select(&rig, "sum(id)", "t/").await, &words);
            assert_eq!(way.select(&rig, "sum(n)", "t/").await.unwrap(), "2");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn text_types_that_conflict_name_a_file_of_each() {
    for [a, b] in [
        [("a.csv", "id\n1\n"), ("b.csv", "id\nx\n")],
        [("a.json", "{\"id\": 1}\n"), ("b.json", "{\"id\": \"x\"}\n")],
    ] {
        let rig = with_text(&[a, b]).await;
        let words = [a.0, b.0, "Int64", "Utf8"];
        assert_names(Way::Url.select(&rig, "*", "t/").await, &words);
    }
}

/// A paused clock would stand still, since DataFusion reads an array on a blocking thread.
#[tokio::test]
async fn a_json_array_names_its_file_and_the_option_that_reads_it() {
    for text in [
        "[{\"id\": 1}, {\"id\": 2}]",
        "[\n{\"id\": 1},\n{\"id\": 2}\n]\n",
    ] {
        let rig = with_text(&[("a.json", text)]).await;
        let words = ["t/a.json", "format.newline_delimited"];
        assert_names(Way::Url.select(&rig, "*", "t/").await, &words);
        create(
            &rig,
            "t",
            "JSON",
            "OPTIONS ('format.newline_delimited' 'false')",
        )
        .await;
        assert_eq!(ask(&rig, "SELECT sum(id) FROM t").await.unwrap(), "3");

        put(&rig.store, "t/0.json", &long("", "{\"id\": 1}\n")).await;
        assert_names(Way::Url.select(&rig, "*", "t/").await, &words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tsv_with_commas_is_not_one_column() {
    let rig = with_text(&[("a.tsv", "id,n\n1,2\n"), ("b.csv", "\"id,n\"\n1\n")]).await;
    let words = ["t/a.tsv", "'format.delimiter' ','"];
    assert_names(Way::Url.select(&rig, "*", "t/a.tsv").await, &words);
    assert_eq!(Way::Url.select(&rig, "*", "t/b.csv").await.unwrap(), "1");
}

#[tokio::test(start_paused = true)]
async fn a_csv_in_another_encoding_says_so() {
    let utf16 = "\u{feff}id,n\n1,2\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    for text in [b"id,name\n1,Ren\xe9\n".to_vec(), utf16.collect()] {
        let rig = with_text(&[]).await;
        put(&rig.store, "t/a.csv", &text.into()).await;
        let error = Way::Url
            .select(&rig, "*", "t/a.csv")
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("t/a.csv is not UTF-8") && !error.contains("delimiter"),
            "{error}"
        );
    }
}
