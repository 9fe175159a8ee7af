//! What a script relies on: the exit status, and what is on stdout.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::session::{plain_shell, run, shell};

/// The exit status, stdout and stderr.
fn outcome(shell: &mut Command, stdin: &str) -> (i32, String, String) {
    let shell = shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(stdin.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

#[test]
fn files_and_commands_stop_at_an_error_and_stdin_goes_on() {
    let home = TempDir::new().unwrap();
    for wrong in ["SELECT nope", "REFRESH TABLE t", "SELECT 1 / 0", "\\nope"] {
        let script = format!("SELECT 1 AS a;\n{wrong};\nSELECT 2 AS b;\n");
        fs::write(home.path().join("job.sql"), &script).unwrap();
        for (flags, stdin, stdout, error) in [
            (
                &["-f", "job.sql", "-c", "SELECT 3"][..],
                "",
                "a\n1\n",
                "Error at job.sql:2: ",
            ),
            (&["-c", &script, "SELECT 3"], "", "a\n1\n", "Error: "),
            (&[], &script, "a\n1\nb\n2\n", "Error: "),
            (
                &[],
                "\\i job.sql\nSELECT 3 AS c;\n\\q\nSELECT 4;",
                "a\n1\nc\n3\n",
                "Error at job.sql:2: ",
            ),
        ] {
            let (status, out, err) = outcome(shell(&home).args(flags), stdin);
            assert_eq!((status, &*out), (1, stdout), "{wrong} {flags:?}");
            assert!(err.starts_with(error), "{err}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_is_an_error() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("latin.sql"), b"SELECT '\xe9';").unwrap();
    fs::write(home.path().join("loop.sql"), "\\i loop.sql").unwrap();
    for file in ["absent.sql", "latin.sql", "loop.sql"] {
        let (status, _, error) = outcome(shell(&home).args(["-f", file]), "");
        assert!(
            status == 1 && error.contains(&format!("Cannot read {file}")),
            "{error}"
        );
    }
}

#[test]
fn stdout_has_only_results() {
    let home = TempDir::new().unwrap();
    let script =
        "\\pset format csv\nSET readahead.policy = 'off'; -- a;\nSELECT length('p;\nq') AS a";
    let (status, out, err) = outcome(&mut plain_shell(&home), script);
    assert_eq!((status, &*out), (0, "a\n4\n"));
    assert!(
        err.starts_with("datafusion-readahead ") && err.contains("1 row(s) fetched"),
        "{err}"
    );
}

#[test]
fn each_format_has_every_row_and_shows_an_empty_result() {
    let home = TempDir::new().unwrap();
    for (format, empty) in [
        ("csv", "a,b\n"),
        ("tsv", "a\tb\n"),
        ("json", "[]\n"),
        ("nd-json", ""),
        ("automatic", "+---+---+\n| a | b |\n+---+---+\n+---+---+\n"),
    ] {
        let print = |sql| run(plain_shell(&home).args(["-q", "--format", format]), &[sql]).unwrap();
        assert_eq!(print("SELECT 1 AS a, 2 AS b WHERE false"), empty);
        let many = print("SELECT 'x' AS y FROM range(120000)");
        assert_eq!(many.matches('x').count(), 120_000, "{format}");
        assert!(!format.ends_with("sv") || many.matches('y').count() == 1);
    }
    let cut = run(
        plain_shell(&home).args(["--maxrows", "2"]),
        &["FROM range(7770, 7779)"],
    )
    .unwrap();
    assert!(
        cut.matches("| 777").count() == 2 && cut.contains("first 2"),
        "{cut}"
    );
}

#[test]
fn a_closed_pipe_ends_an_endless_query_quietly() {
    let home = TempDir::new().unwrap();
    let mut shell = shell(&home);
    shell.args(["-c", "FROM range(1000000000000000)"]);
    let mut child = shell
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stderr),
        (Some(141), &b""[..])
    );
}

#[test]
fn stdin_is_a_table_unless_it_has_the_statements() {
    let home = TempDir::new().unwrap();
    let sql =
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '/dev/stdin'; SELECT sum(a) AS s FROM t";
    assert_eq!(
        outcome(shell(&home).args(["-c", sql]), "a\n1\n2\n").1,
        "s\n3\n"
    );
    assert!(
        outcome(&mut shell(&home), sql)
            .2
            .contains("stdin is already being read")
    );
}

#[test]
fn help_and_version_agree() {
    let home = TempDir::new().unwrap();
    let [version, help] =
        ["--version", "--help"].map(|flag| outcome(plain_shell(&home).arg(flag), "").1);
    assert!(version.starts_with(concat!("datafusion-readahead ", env!("CARGO_PKG_VERSION"))));
    assert!(help.starts_with(&version), "{help}");
}

#[test]
fn a_write_that_fails_adds_no_file_and_replaces_none() {
    let home = TempDir::new().unwrap();
    let run = |sql: &str| run(&mut shell(&home), &[sql]);
    let failing = "SELECT 1 / (value - 90000) AS n FROM range(100000)";
    let count = |name: &str| run(&format!("SELECT count(*) AS n FROM '{name}'")).unwrap();
    for name in ["t/f.csv", "f.json", "f.parquet", "f.arrow"] {
        run(&format!("COPY (SELECT 1 AS n) TO '{name}'")).unwrap();
        let error = run(&format!("COPY ({failing}) TO '{name}'")).unwrap_err();
        assert!(error.contains("Divide by zero"), "{error}");
        assert_eq!(count(name), "n\n1\n", "{name}");
    }
    let create = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't/'";
    let error = run(&format!("{create}; INSERT INTO t {failing}")).unwrap_err();
    assert!(error.contains("Divide by zero"), "{error}");
    assert_eq!(count("t/"), "n\n1\n");

    // Large enough to be uploaded in parts.
    let wide = "SELECT repeat('x', 150) AS text, 1 / (value - $end) AS n FROM range(100000)";
    let copy = |end: &str| {
        run(&format!(
            "COPY ({}) TO 't/f.csv'",
            wide.replace("$end", end)
        ))
    };
    assert!(copy("99999").unwrap_err().contains("Divide by zero"));
    assert_eq!(count("t/"), "n\n1\n");
    copy("100000").unwrap();
    assert_eq!(count("t/"), "n\n100000\n");
}

#[test]
fn a_write_that_the_store_refuses_says_why() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("file"), "").unwrap();
    let error = run(&mut shell(&home), &["COPY (SELECT 1) TO 'file/f.csv'"]).unwrap_err();
    assert!(
        error.contains("file/f.csv") && !error.contains("Internal"),
        "{error}"
    );
}

#[test]
fn a_command_may_begin_with_a_comment() {
    let home = TempDir::new().unwrap();
    let output = run(
        &mut shell(&home),
        &["-- a = 1\nSELECT 1 AS a", "--b\nSELECT 2 AS b"],
    );
    assert_eq!(output.unwrap(), "a\n1\nb\n2\n");
}
