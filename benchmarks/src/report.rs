//! Markdown tables and SVG charts from a folder of results.

mod charts;
mod figures;
mod group;
mod tables;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::engine::Engine;
use crate::markdown::{millis, ratio};
use crate::results::file_name;
use crate::run::SOCKET_PREFIX;
use crate::store::Store;
use charts::{Bar, Line};
pub(crate) use figures::FigureOptions;
use group::Group;

/// Beyond this many queries, a chart shows their total.
const MAX_BAR_GROUPS: usize = 12;

pub(crate) fn write(folder: &Path) -> Result<()> {
    let groups = Group::read_all(folder)?;
    ensure!(!groups.is_empty(), "no results in {}", folder.display());
    let mut report = Report {
        folder,
        text: "# Benchmark results\n\n".to_owned(),
    };
    report.speed_ups(&groups)?;
    report.latencies(&groups)?;
    for group in &groups {
        writeln!(report.text, "## {} on {}\n", group.suite, group.store)?;
        writeln!(
            report.text,
            "{}\n{}\n{}",
            tables::method(group),
            tables::totals(group),
            tables::queries(group)
        )?;
        report.text += &tables::notes(group);
        report.peers(group)?;
        report.timelines(group)?;
    }
    let path = folder.join("report.md");
    fs::write(&path, report.text)?;
    println!("Wrote {}", path.display());
    Ok(())
}

struct Report<'a> {
    folder: &'a Path,
    text: String,
}

impl Report<'_> {
    fn chart(&mut self, name: &str, svg: String) -> Result<()> {
        let file = file_name(name) + ".svg";
        fs::write(self.folder.join(&file), svg)?;
        Ok(writeln!(self.text, "![{name}]({file})\n")?)
    }

    fn speed_ups(&mut self, groups: &[Group]) -> Result<()> {
        let mut by_store: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for group in groups.iter().filter(|group| !group.is_cancellation()) {
            let others = group.engines().filter(|engine| *engine != Engine::OFF);
            let bars = others.filter_map(|engine| {
                let value = group.speed_up(engine)?;
                Some(Bar {
                    engine,
                    value,
                    label: ratio(value),
                })
            });
            let bars: Vec<_> = bars.collect();
            if !bars.is_empty() {
                by_store
                    .entry(&group.store)
                    .or_default()
                    .push((group.suite.clone(), bars));
            }
        }
        for (store, suites) in by_store {
            let title = format!("Speed-up over off, on {store} (longer is better)");
            self.chart(
                &format!("speed-up {store}"),
                charts::bars(&title, "Times as fast as off", &suites)?,
            )?;
        }
        Ok(())
    }

    /// A chart for each query that was run at three fixed latencies or more.
    fn latencies(&mut self, groups: &[Group]) -> Result<()> {
        let mut by_query: BTreeMap<String, Vec<Line>> = BTreeMap::new();
        for group in groups {
            let Ok(Store::Simulated(network)) = group.store.parse() else {
                continue;
            };
            let Some(latency) = network.fixed_latency() else {
                continue;
            };
            for (engine, result) in group.results() {
                let name = format!("{} {} {}", group.suite, result.query, network.modifiers());
                let lines = by_query.entry(name.trim().to_owned()).or_default();
                let point = result.ms().map(|ms| (latency.as_secs_f64() * 1e3, ms));
                match lines.iter_mut().find(|line| line.engine == engine) {
                    Some(line) => line.points.extend(point),
                    None => lines.push(Line {
                        engine,
                        points: Vec::from_iter(point),
                    }),
                }
            }
        }
        for (name, mut lines) in by_query {
            lines.retain(|line| line.points.len() >= 3);
            if !lines.is_empty() {
                let title = format!("Time against latency: {name}");
                self.chart(
                    &format!("latency {name}"),
                    charts::latency(&title, &mut lines)?,
                )?;
            }
        }
        Ok(())
    }

    fn peers(&mut self, group: &Group) -> Result<()> {
        if !group.store.starts_with(SOCKET_PREFIX) {
            return Ok(());
        }
        let bars = |queries: &[&str]| {
            let bar = |engine| {
                let value = queries
                    .iter()
                    .map(|query| group.ms(engine, query))
                    .sum::<Option<f64>>()?;
                Some(Bar {
                    engine,
                    value,
                    label: millis(value),
                })
            };
            group.engines().filter_map(bar).collect()
        };
        let queries = group.queries();
        let rows = if queries.len() > MAX_BAR_GROUPS {
            vec![(format!("{} queries", queries.len()), bars(&queries))]
        } else {
            queries
                .iter()
                .map(|query| (query.to_string(), bars(&[query])))
                .collect()
        };
        let title = format!(
            "{}, cold, on {} (shorter is better)",
            group.suite, group.store
        );
        self.chart(
            &format!("peers {} {}", group.suite, group.store),
            charts::bars(&title, "Time, ms", &rows)?,
        )
    }

    fn timelines(&mut self, group: &Group) -> Result<()> {
        for query in group.queries() {
            let results = group.results().filter(|(_, result)| result.query == query);
            let timelines = results.filter_map(|(engine, result)| {
                Some((engine, result.ms()?, result.figures.timeline.as_ref()?))
            });
            let timelines: Vec<_> = timelines.collect();
            if !timelines.is_empty() {
                let name = format!("{} {query} {}", group.suite, group.store);
                self.chart(
                    &format!("timeline {name}"),
                    charts::timelines(&group.store, &timelines)?,
                )?;
            }
        }
        Ok(())
    }
}
