//! The manual's tables, which are narrower than a report's.

use datafusion_readahead::Policy;

use crate::engine::Engine;
use crate::markdown::{Table, count, megabytes, millis, or_dash, ratio};
use crate::protocol::Traffic;
use crate::report::group::Group;
use crate::report::tables::{Column, dollars_per_thousand_runs};
use crate::results::QueryResult;

const DEFAULT: Engine = Engine::Ours(Policy::Adaptive);

pub(super) const TIME: Column = ("ms", |r| r.ms().map(millis));
pub(super) const CPU: Column = ("CPU ms", |r| Some(millis(r.figures.cpu_ms)));
pub(super) const RSS: Column = ("Peak RSS, MB", |r| r.figures.peak_rss_bytes.map(megabytes));
pub(super) const MEGABYTES: Column = ("MB read", |r| Some(megabytes(r.figures.traffic?.bytes)));
const REQUESTS: Column = ("Requests", |r| r.figures.traffic.map(requests));

fn requests(traffic: Traffic) -> String {
    count(traffic.gets + traffic.other_requests)
}

fn seconds(ms: f64) -> String {
    format!("{:.1}", ms / 1e3)
}

/// `off`'s figure, and then the default's.
fn pair(figure: impl Fn(Engine) -> Option<String>) -> String {
    let both = [Engine::OFF, DEFAULT].map(|engine| or_dash(figure(engine), |cell| cell));
    both.join(" / ")
}

/// A peer's has its version.
fn title(group: &Group, engine: Engine) -> String {
    let version = results(group, engine).find_map(|result| result.figures.policy.clone());
    match (engine, version) {
        (Engine::Peer(_), Some(version)) => version,
        _ => format!("`{engine}`"),
    }
}

fn results(group: &Group, engine: Engine) -> impl Iterator<Item = &QueryResult> {
    let own = group.results().filter(move |(other, _)| *other == engine);
    own.map(|(_, result)| result)
}

fn cell(group: &Group, engine: Engine, query: &str, column: &Column) -> Option<String> {
    let result = results(group, engine).find(|result| result.query == query);
    result.filter(|result| result.success).and_then(column.1)
}

/// `None` if any query failed.
fn total_ms(group: &Group, engine: Engine) -> Option<f64> {
    let queries = group.queries().into_iter();
    queries.map(|query| group.ms(engine, query)).sum()
}

fn total_traffic(group: &Group, engine: Engine) -> Option<Traffic> {
    let traffic = results(group, engine).filter_map(|result| result.figures.traffic);
    traffic.reduce(|a, b| a + b)
}

/// Each engine's ms for each query, with the least in bold.
pub(super) fn race(group: &Group) -> Table {
    let titles = Vec::from_iter(group.engines().map(|engine| title(group, engine)));
    let titles = titles.iter().map(String::as_str);
    let titles = Vec::from_iter(titles.chain(["Our requests", "Our MB"]));
    let mut table = Table::new(&["Time in ms"], &titles);
    for query in group.queries() {
        let times = || group.engines().map(|engine| group.ms(engine, query));
        let least = times().flatten().reduce(f64::min);
        let times = times().map(|time| match time {
            Some(ms) if time == least => format!("**{}**", millis(ms)),
            _ => or_dash(time, millis),
        });
        let ours = [REQUESTS, MEGABYTES].map(|column| cell(group, DEFAULT, query, &column));
        let ours = ours.map(|figure| or_dash(figure, |cell| cell));
        table.push([format!("`{query}`")].into_iter().chain(times).chain(ours));
    }
    table
}

/// What each engine's process spends on a GB that it reads.
pub(super) fn cpu_per_gigabyte(group: &Group) -> Table {
    let column: Column = ("", |result| {
        let gigabytes = result.figures.traffic?.bytes as f64 / 1e9;
        Some(format!("{:.2}", result.figures.cpu_ms / 1e3 / gigabytes))
    });
    let titles = Vec::from_iter(group.engines().map(|engine| title(group, engine)));
    let titles = Vec::from_iter(titles.iter().map(String::as_str));
    let mut table = Table::new(&["CPU seconds a GB"], &titles);
    for query in group.queries() {
        let cost = |engine| or_dash(cell(group, engine, query, &column), |cell| cell);
        table.push(
            [format!("`{query}`")]
                .into_iter()
                .chain(group.engines().map(cost)),
        );
    }
    table
}

/// Each engine's sums over all queries.
pub(super) fn totals(group: &Group) -> Table {
    let titles = [
        "Seconds",
        "Less `CREATE`",
        "CPU seconds",
        "Requests",
        "MB read",
    ];
    let mut table = Table::new(&["Engine"], &titles);
    for engine in group.engines() {
        let (ms, traffic) = (total_ms(group, engine), total_traffic(group, engine));
        let figures = || results(group, engine).map(|result| &result.figures);
        let opening: f64 = figures().filter_map(|figures| figures.open_ms).sum();
        table.push([
            title(group, engine),
            or_dash(ms, seconds),
            or_dash(ms, |ms| seconds(ms - opening)),
            seconds(figures().map(|figures| figures.cpu_ms).sum()),
            or_dash(traffic, requests),
            or_dash(traffic, |traffic| megabytes(traffic.bytes)),
        ]);
    }
    table
}

pub(super) fn pairs(group: &Group, columns: &[Column]) -> Table {
    let titles = Vec::from_iter(columns.iter().map(|column| column.0));
    let mut table = Table::new(&["`off` / `adaptive`"], &titles);
    for query in group.queries() {
        let both = |column| pair(|engine| cell(group, engine, query, column));
        table.push(
            [format!("`{query}`")]
                .into_iter()
                .chain(columns.iter().map(both)),
        );
    }
    table
}

/// A row for each suite, from its run with a delay, its run without, and the prior art's speed-up.
pub(super) fn suites(suites: &[(&Group, Option<&Group>, f64)]) -> Option<Table> {
    let titles = [
        "Seconds",
        "Speed-up",
        "In #24086",
        "Least for a query",
        "No delay, seconds",
        "Requests",
        "$ per 1,000 runs",
        "MB read",
        "Peak RSS, MB",
    ];
    let mut table = Table::new(&["`off` / `adaptive`"], &titles);
    for &(group, undelayed, prior) in suites {
        let speed_ups = group.beside_off(DEFAULT).map(|(_, off, own)| off / own);
        let peaks = |engine| results(group, engine).filter_map(|r| r.figures.peak_rss_bytes);
        table.push([
            format!("`{}`", group.suite),
            pair(|engine| total_ms(group, engine).map(seconds)),
            or_dash(group.speed_up(DEFAULT), ratio),
            ratio(prior),
            or_dash(speed_ups.reduce(f64::min), ratio),
            pair(|engine| total_ms(undelayed?, engine).map(seconds)),
            pair(|engine| total_traffic(group, engine).map(requests)),
            pair(|engine| total_traffic(group, engine).map(dollars_per_thousand_runs)),
            pair(|engine| Some(megabytes(total_traffic(group, engine)?.bytes))),
            pair(|engine| peaks(engine).max().map(megabytes)),
        ]);
    }
    (!suites.is_empty()).then_some(table)
}

/// Each policy's speed-up, for each query of `groups` and for the `whole` of a suite.
pub(super) fn speed_ups(groups: &[&Group], whole: Option<&Group>) -> Option<Table> {
    let first = groups.first().copied().or(whole)?;
    let policies = Vec::from_iter(first.engines().filter(|engine| *engine != Engine::OFF));
    let titles = Vec::from_iter(policies.iter().map(|policy| title(first, *policy)));
    let titles = ["`off`, ms"]
        .into_iter()
        .chain(titles.iter().map(String::as_str));
    let mut table = Table::new(&["Query", "Store"], &Vec::from_iter(titles));
    for group in groups {
        for query in group.queries() {
            let off = group.ms(Engine::OFF, query);
            let speed_up = |policy: &Engine| {
                let times = off.zip(group.ms(*policy, query));
                or_dash(times, |(off, own)| ratio(off / own))
            };
            let start = [
                format!("`{query}`"),
                format!("`{}`", group.store),
                or_dash(off, millis),
            ];
            table.push(start.into_iter().chain(policies.iter().map(speed_up)));
        }
    }
    if let Some(group) = whole {
        let start = [
            format!("all of `{}`", group.suite),
            format!("`{}`", group.store),
            or_dash(total_ms(group, Engine::OFF), millis),
        ];
        let speed_up = |policy: &Engine| or_dash(group.speed_up(*policy), ratio);
        table.push(start.into_iter().chain(policies.iter().map(speed_up)));
    }
    Some(table)
}
