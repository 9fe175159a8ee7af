//! The manual's figures, and the commands that measure them.

use super::tables::{self, CPU, MEGABYTES, RSS, TIME};
use crate::markdown::Table;
use crate::report::group::Group;

pub(super) struct Figure {
    pub(super) name: &'static str,
    /// Each follows `bench.sh`. None if the figure shows the results of the one before it.
    pub(super) commands: &'static [&'static str],
    pub(super) table: fn(&[Group]) -> Option<Table>,
    /// The name of a chart in the report, and that of its image in the manual.
    pub(super) charts: &'static [(&'static str, &'static str)],
}

fn find<'a>(groups: &'a [Group], suite: &str, store: &str) -> Option<&'a Group> {
    let is_wanted = |group: &&Group| group.suite == suite && group.store == store;
    groups.iter().find(is_wanted)
}

/// The better of `pipelined` and `streaming` in apache/datafusion#24086.
const PRIOR_SPEED_UPS: [(&str, f64); 4] = [
    ("tpch", 1.69),
    ("tpch10", 6.35),
    ("tpcds", 1.0),
    ("clickbench_synthetic", 1.33),
];

pub(super) const FIGURES: &[Figure] = &[
    Figure {
        name: "peers",
        // A run of many seconds is mostly waiting, and so varies little.
        commands: &[
            "peers shapes groups,giant,giant_bare,wide -i 3",
            "peers shapes small -e adaptive,duckdb,clickhouse -i 3",
            "peers shapes small -e polars -i 1",
            "peers shapes groups,giant,giant_bare,small,wide -e off -i 1",
        ],
        table: |groups| Some(tables::race(find(groups, "shapes", "socket:fixed:50")?)),
        charts: &[("peers shapes socket:fixed:50", "peers.svg")],
    },
    Figure {
        name: "cpu",
        commands: &[],
        table: |groups| {
            Some(tables::cpu_per_gigabyte(find(
                groups,
                "shapes",
                "socket:fixed:50",
            )?))
        },
        charts: &[],
    },
    Figure {
        name: "tls",
        commands: &[
            "peers shapes groups,giant,giant_bare,wide -s aws+tls -e adaptive,polars,clickhouse -i 5",
            "peers shapes groups,giant,giant_bare,wide -s aws+tls -e duckdb -i 1",
            "peers shapes small -s aws+tls -e adaptive,duckdb,clickhouse -i 3",
            "peers shapes small -s aws+tls -e polars -i 1",
        ],
        table: |groups| Some(tables::race(find(groups, "shapes", "socket:aws+tls")?)),
        charts: &[],
    },
    Figure {
        name: "lake",
        commands: &["peers lake -s aws -i 1 --timeout 20"],
        table: |groups| Some(tables::race(find(groups, "lake", "socket:aws")?)),
        charts: &[("peers lake socket:aws", "lake.svg")],
    },
    Figure {
        name: "formats",
        commands: &["peers formats -s aws -e adaptive,polars,clickhouse -i 1 --timeout 20"],
        table: |groups| Some(tables::race(find(groups, "formats", "socket:aws")?)),
        charts: &[],
    },
    Figure {
        name: "session",
        commands: &["peers session -e adaptive,polars,duckdb -i 1"],
        table: |groups| Some(tables::race(find(groups, "session", "socket:fixed:50")?)),
        charts: &[],
    },
    Figure {
        name: "tpch_peers",
        commands: &["peers tpch -e adaptive,polars -i 3"],
        table: |groups| Some(tables::totals(find(groups, "tpch", "socket:fixed:50")?)),
        charts: &[],
    },
    Figure {
        name: "suites",
        commands: &[
            "run tpch -p off,adaptive -s upstream,none -i 1",
            "run tpch10 -p off,adaptive -s upstream,none -i 1",
            "run tpcds -p off,adaptive -s upstream,none -i 1",
            "run clickbench_synthetic -p off,adaptive -s upstream,none -i 1",
        ],
        table: |groups| {
            let stores = |(suite, prior)| {
                let delayed = find(groups, suite, "upstream")?;
                Some((delayed, find(groups, suite, "none"), prior))
            };
            tables::suites(&Vec::from_iter(
                PRIOR_SPEED_UPS.into_iter().filter_map(stores),
            ))
        },
        charts: &[],
    },
    Figure {
        name: "pull_request",
        commands: &[
            "run shapes groups,giant,small,wide -p off,pull_request,adaptive -s s3 -i 1",
            "run tpch -p off,pull_request,adaptive -s fixed:50 -i 1",
        ],
        table: |groups| {
            let whole = find(groups, "tpch", "fixed:50");
            tables::speed_ups(&Vec::from_iter(find(groups, "shapes", "s3")), whole)
        },
        charts: &[],
    },
    Figure {
        name: "needs_little",
        commands: &["run shapes limit,topk,selective,no_match -p off,adaptive -s fixed:50 -i 1"],
        table: |groups| {
            Some(tables::pairs(
                find(groups, "shapes", "fixed:50")?,
                &[TIME, MEGABYTES],
            ))
        },
        charts: &[],
    },
    Figure {
        name: "row_group",
        commands: &[
            "run row_group bare_sum,bare_20MB,bare_20MB_pushdown -p off,adaptive -s none -i 3",
        ],
        table: |groups| {
            Some(tables::pairs(
                find(groups, "row_group", "none")?,
                &[CPU, RSS],
            ))
        },
        charts: &[],
    },
    Figure {
        name: "policies",
        commands: &["run seed -i 1"],
        table: |groups| {
            let seed = groups.iter().filter(|group| group.suite == "seed");
            tables::speed_ups(&Vec::from_iter(seed), None)
        },
        charts: &[
            ("latency seed sum_20MB +unlimited", "latency.svg"),
            (
                "timeline seed first_batch fixed:50+unlimited",
                "timeline.svg",
            ),
        ],
    },
];
