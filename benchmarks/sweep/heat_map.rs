//! A sweep as SVG: a panel for each workload, with a cell for each latency and link.

use std::fmt::{self, Write};

use crate::grid::{self, LATENCIES_MS, LINKS_MBIT};
use crate::trial::{Trial, Verdict};
use crate::workload::Workload;

const WIDTH: usize = 880;
const PANELS_ACROSS: usize = 3;
const CELL: (usize, usize) = (39, 24);
const PANEL: (usize, usize) = (288, 200);
/// From a panel's corner to its first cell's.
const INSET: (usize, usize) = (58, 28);
const HEADING: usize = 72;

// After Okabe and Ito's palette for the colour-blind.
const FASTER: [f64; 3] = [86.0, 180.0, 233.0];
const MISS: &str = "#d55e00";
const OFF_FAILS: &str = "#cccccc";
/// The speed-up that gets the deepest colour.
const DEEPEST: f64 = 8.0;

pub(crate) fn draw(trials: &[Trial]) -> Result<String, fmt::Error> {
    let of = |workload| trials.iter().filter(move |t| t.point.workload == workload);
    let workloads = grid::workloads().filter(|workload| of(*workload).next().is_some());
    let workloads: Vec<_> = workloads.collect();
    let height = HEADING + PANEL.1 * workloads.len().div_ceil(PANELS_ACROSS) + 30;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" text-anchor="middle">
<rect width="100%" height="100%" fill="white"/>
"#
    );
    let title =
        "Speed-up of the default over off, by latency in ms (down) and link in bit/s (across)";
    let key = "Orange: a miss. Grey: off fails. Partitions, connections, throttling and pools vary from cell to cell.";
    text(&mut svg, (WIDTH / 2, 28), 18, title)?;
    text(&mut svg, (WIDTH / 2, 52), 13, key)?;
    for (number, workload) in workloads.into_iter().enumerate() {
        let left = INSET.0 + PANEL.0 * (number % PANELS_ACROSS);
        let top = HEADING + INSET.1 + PANEL.1 * (number / PANELS_ACROSS);
        writeln!(svg, r#"<g transform="translate({left} {top})">"#)?;
        panel(&mut svg, workload, &Vec::from_iter(of(workload)))?;
        writeln!(svg, "</g>")?;
    }
    if let Some(trial) = of(Workload::LargeScan).find(|trial| trial.speed_up().is_some()) {
        let line = format!(
            "On {} partitions, a large scan uses {:.0}% of a link of {}bit/s.",
            trial.point.partitions,
            trial.link_use() * 100.0,
            link_name(trial.point.link.get()),
        );
        text(&mut svg, (WIDTH / 2, height - 12), 13, &line)?;
    }
    Ok(svg + "</svg>\n")
}

fn panel(svg: &mut String, workload: Workload, trials: &[&Trial]) -> fmt::Result {
    let (width, height) = (CELL.0 * LINKS_MBIT.len(), CELL.1 * LATENCIES_MS.len());
    writeln!(
        svg,
        r#"<text x="{}" y="-8" font-size="14">{workload}</text>"#,
        width / 2
    )?;
    for (column, link) in LINKS_MBIT.into_iter().enumerate() {
        text(
            svg,
            (CELL.0 * column + CELL.0 / 2, height + 14),
            10,
            &link_name(link),
        )?;
    }
    for (row, latency) in LATENCIES_MS.into_iter().enumerate() {
        let y = CELL.1 * row + 16;
        writeln!(
            svg,
            r#"<text x="-5" y="{y}" font-size="10" text-anchor="end">{latency}</text>"#
        )?;
        for (column, link) in LINKS_MBIT.into_iter().enumerate() {
            let here = trials.iter().copied().filter(|trial| {
                trial.point.latency == Some(latency) && trial.point.link.get() == link
            });
            if let Some(trial) = worst(here) {
                cell(svg, (CELL.0 * column, CELL.1 * row), trial)?;
            }
        }
    }
    Ok(())
}

/// A miss if there is one, and then the least speed-up.
fn worst<'a>(trials: impl Iterator<Item = &'a Trial>) -> Option<&'a Trial> {
    let rank = |trial: &Trial| match trial.verdict() {
        Verdict::OffFails => f64::INFINITY,
        Verdict::Holds => trial.speed_up().unwrap_or_default(),
        _ => -1.0 / trial.speed_up().unwrap_or_default(),
    };
    trials.min_by(|a, b| rank(a).total_cmp(&rank(b)))
}

fn cell(svg: &mut String, (x, y): (usize, usize), trial: &Trial) -> fmt::Result {
    let fill = match trial.verdict() {
        Verdict::OffFails => OFF_FAILS.to_owned(),
        Verdict::Holds => shade(trial.speed_up().unwrap_or(1.0)),
        _ => MISS.to_owned(),
    };
    let label = match trial.speed_up() {
        Some(speed_up) if speed_up < 1.0 => format!("{speed_up:.2}"),
        Some(speed_up) if speed_up < 10.0 => format!("{speed_up:.1}"),
        Some(speed_up) => format!("{speed_up:.0}"),
        None if trial.verdict().is_miss() => "fails".to_owned(),
        None => String::new(),
    };
    let (width, height) = CELL;
    writeln!(svg, "<g><title>{}</title>", trial.point)?;
    writeln!(
        svg,
        r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}" stroke="white"/>"#
    )?;
    text(svg, (x + width / 2, y + 16), 11, &label)?;
    writeln!(svg, "</g>")
}

fn shade(speed_up: f64) -> String {
    let depth = 0.1 + 0.9 * speed_up.log(DEEPEST).clamp(0.0, 1.0);
    let [red, green, blue] = FASTER.map(|full| (255.0 - (255.0 - full) * depth) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn link_name(mbit: u64) -> String {
    match mbit {
        ..1000 => format!("{mbit} M"),
        _ => format!("{} G", mbit / 1000),
    }
}

fn text(svg: &mut String, (x, y): (usize, usize), size: usize, words: &str) -> fmt::Result {
    writeln!(
        svg,
        r#"<text x="{x}" y="{y}" font-size="{size}">{words}</text>"#
    )
}
