//! `SET`, `SHOW` and the builder, and the page that describes them.

use std::sync::Arc;
use std::time::Duration;

use datafusion_readahead::{Policy, ReadAhead};

use crate::support::*;

async fn settings(rig: &Rig) -> String {
    let sql = "SELECT name, value FROM information_schema.df_settings
               WHERE name LIKE 'readahead.%' ORDER BY name";
    rig.run(sql).await.rows.text()
}

#[tokio::test(start_paused = true)]
async fn set_and_the_builder_agree_with_show_and_df_settings() {
    let values = [
        ("budget", "'20 mb'", "20MB"),
        ("cache", "'1 GiB'", "1GiB"),
        ("max_memory", "'64MiB'", "64MiB"),
        ("max_request_size", "1000000", "1MB"),
        ("max_requests", "7", "7"),
        ("min_latency", "'2MS'", "2ms"),
        ("policy", "'Pipelined'", "pipelined"),
        ("schema_files", "8", "8"),
        ("tables", "'Stock'", "stock"),
    ];
    let (rig, mut lines) = (Rig::new(Policy::Adaptive), vec![]);
    for (name, typed, shown) in values {
        rig.run(&format!("SET readahead.{name} = {typed}")).await;
        let line = rig.run(&format!("SHOW readahead.{name}")).await.rows.text();
        assert_eq!(line, format!("readahead.{name}\t{shown}"));
        lines.push(line);
    }
    assert_eq!(settings(&rig).await, lines.join("\n"));

    let built = ReadAhead::new()
        .with_policy(Policy::Pipelined)
        .with_tables(datafusion_readahead::Tables::Stock)
        .with_budget(20 * MB)
        .and_then(|built| built.with_cache(1 << 30))
        .and_then(|built| built.with_max_memory(64 << 20))
        .and_then(|built| built.with_max_request_size(MB))
        .and_then(|built| built.with_max_requests(7))
        .and_then(|built| built.with_schema_files(8))
        .and_then(|built| built.with_min_latency(Duration::from_millis(2)));
    let rig = Rig::build(Some(built.unwrap()), Arc::new(store()), Arc::default());
    assert_eq!(settings(&rig).await, lines.join("\n"));
}

#[tokio::test(start_paused = true)]
async fn set_applies_to_the_next_query_on_an_open_table() {
    let rig = Rig::new(Policy::Off).with_file(&GROUPS).await;
    rig.run("SET readahead.budget = '3MB'").await;
    for policy in policies() {
        rig.run(&format!("SET readahead.policy = '{policy}'")).await;
        let metrics = rig.run(AGGREGATE).await.metrics;
        assert_eq!(metrics.policy, Some(policy));
        assert!(
            (1..=3 * MB).contains(&(metrics.peak_staged_bytes as u64)),
            "{metrics:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_name_or_value_is_refused_with_the_valid_ones_and_changes_nothing() {
    let rig = Rig::new(Policy::Adaptive);
    let before = settings(&rig).await;
    for (assignment, advice) in [
        ("polcy = 'off'", "readahead.policy, readahead.tables"),
        ("tables = 'hive'", "lake or stock"),
        (
            "policy = 'fast'",
            "off, batched, pipelined, streaming, adaptive",
        ),
        (
            "policy = ''",
            "off, batched, pipelined, streaming, adaptive",
        ),
        ("budget = 'lots'", "20MB"),
        ("budget = -1", "20MB"),
        ("budget = '99999TB'", "to 1TiB"),
        ("max_memory = 99999999999999999999999", "to 1TiB"),
        ("max_requests = 0", "from 1 to"),
        ("max_requests = 1000000000", "from 1 to"),
        ("max_requests = 1.5", "whole number"),
        ("max_request_size = 0", "from 64B"),
        ("min_latency = 5", "2ms"),
        ("max_requests = 'many'", "'auto'"),
        ("schema_files = 0", "'all'"),
    ] {
        let error = rig
            .try_run(&format!("SET readahead.{assignment}"))
            .await
            .unwrap_err()
            .to_string();
        let name = assignment.split(' ').next().unwrap();
        assert!(
            error.contains(&format!("readahead.{name}")) && error.contains(advice),
            "{error}"
        );
        assert_eq!(settings(&rig).await, before, "{assignment}");
    }
    assert!(ReadAhead::new().with_max_requests(0).is_err());
    assert!(ReadAhead::new().with_budget(u64::MAX).is_err());
    assert!(ReadAhead::new().with_min_latency(Duration::MAX).is_err());
}

/// The words of `text` that start with `prefix` and go on.
fn names(text: &str, prefix: &str) -> std::collections::BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c));
    let words = words.map(|word| word.trim_end_matches('.'));
    words
        .filter(|word| word.starts_with(prefix) && *word != prefix)
        .map(str::to_owned)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_manual_lists_every_setting_with_its_default_and_every_metric() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    let page = std::fs::read_to_string(path).expect(path);
    let rig = Rig::new(Policy::default()).with_file(&GROUPS).await;

    let settings = settings(&rig).await;
    assert_eq!(names(&page, "readahead."), names(&settings, "readahead."));
    for (name, default) in settings.lines().filter_map(|line| line.split_once('\t')) {
        let has_both = |line: &str| {
            [name, default]
                .iter()
                .all(|s| line.contains(&format!("`{s}`")))
        };
        assert!(
            page.lines().any(has_both),
            "no line has `{name}` and its default, `{default}`"
        );
    }

    let sql = "EXPLAIN ANALYZE SELECT sum(key) FROM t";
    let plan = rig.run(sql).await.rows.text();
    assert_eq!(names(&page, "readahead_"), names(&plan, "readahead_"));
}
