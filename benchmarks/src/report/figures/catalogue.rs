//! The manual's figures. Their commands take about a quarter of an hour on two cores.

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
        name: "tpch_peers",
        commands: &["peers tpch -e adaptive,polars -i 3"],
        table: |groups| Some(tables::totals(find(groups, "tpch", "socket:fixed:50")?)),
        charts: &[],
    },
    Figure {
        name: "suites",
        commands: &[
            "run tpch -p off,adaptive -s fixed:50,none -i 1",
            "run clickbench_synthetic -p off,adaptive -s fixed:50,none -i 1",
        ],
        table: |groups| {
            let stores = |suite| {
                Some((
                    find(groups, suite, "fixed:50")?,
                    find(groups, suite, "none"),
                ))
            };
            let suites = ["tpch", "clickbench_synthetic"]
                .into_iter()
                .filter_map(stores);
            tables::suites(&Vec::from_iter(suites))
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
            tables::speed_ups(&Vec::from_iter(
                groups.iter().filter(|group| group.suite == "seed"),
            ))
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
