//! The charts of a report, as SVG text.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::engine::Engine;
use crate::markdown::{count, millis};
use crate::protocol::Timeline;

const WIDTH: u32 = 880;
const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(230, 230, 230);
/// One for each of [`Engine::all`], after Okabe and Ito's palette for the colour-blind.
const COLOURS: [RGBColor; 9] = [
    RGBColor(130, 130, 130),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(220, 200, 50),
    RGBColor(60, 60, 60),
    RGBColor(86, 180, 233),
];
const REQUEST: RGBColor = RGBColor(0, 114, 178);
const DECODING: RGBColor = RGBColor(213, 94, 0);

fn colour(engine: Engine) -> RGBColor {
    let position = Engine::all().position(|other| other == engine);
    COLOURS[position.unwrap_or_default() % COLOURS.len()]
}

fn label(size: u32, anchor: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT, size).into_font()).pos(Pos::new(anchor, VPos::Center))
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::MIN_POSITIVE, f64::max)
}

fn tick(value: &f64) -> String {
    if value.fract() == 0.0 {
        count(*value as u64)
    } else {
        format!("{value:.1}")
    }
}

fn svg(
    title: &str,
    height: u32,
    draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Result<()>,
) -> Result<String> {
    let mut text = String::new();
    {
        let page = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        draw(&page.margin(12, 8, 12, 24).titled(title, (FONT, 22))?)?;
        page.present()?;
    }
    Ok(text)
}

pub(super) struct Bar {
    pub(super) engine: Engine,
    pub(super) value: f64,
    pub(super) label: String,
}

/// Horizontal bars in named groups.
pub(super) fn bars(title: &str, axis: &str, groups: &[(String, Vec<Bar>)]) -> Result<String> {
    let lines: usize = groups.iter().map(|(_, bars)| bars.len() + 1).sum();
    let longest = largest(
        groups
            .iter()
            .flat_map(|(_, bars)| bars)
            .map(|bar| bar.value),
    );
    let name_width = groups
        .iter()
        .map(|(name, _)| name.len())
        .max()
        .unwrap_or_default();
    svg(title, 100 + 18 * lines as u32, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_left(20 + 8 * name_width as u32)
            .x_label_area_size(44)
            .build_cartesian_2d(0.0..longest * 1.25, -(lines as f64)..0.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15));
        mesh.x_desc(axis).x_label_formatter(&tick).draw()?;
        let mut top = -0.5;
        for (name, bars) in groups {
            let (x, y) = chart.backend_coord(&(0.0, top - bars.len() as f64 / 2.0));
            let (left, upper) = area.get_base_pixel();
            area.draw_text(name, &label(17, HPos::Right), (x - left - 10, y - upper))?;
            for bar in bars {
                let corners = [(0.0, top - 0.08), (bar.value, top - 0.92)];
                chart.draw_series([Rectangle::new(corners, colour(bar.engine).filled())])?;
                let text = Text::new(
                    format!("{} {}", bar.engine, bar.label),
                    (6, 0),
                    label(15, HPos::Left),
                );
                chart.draw_series([EmptyElement::at((bar.value, top - 0.5)) + text])?;
                top -= 1.0;
            }
            top -= 1.0;
        }
        Ok(())
    })
}

pub(super) struct Line {
    pub(super) engine: Engine,
    /// Latency and time, in ms.
    pub(super) points: Vec<(f64, f64)>,
}

pub(super) fn latency(title: &str, lines: &mut [Line]) -> Result<String> {
    let points = || lines.iter().flat_map(|line| &line.points);
    let (right, top) = (
        largest(points().map(|p| p.0)),
        largest(points().map(|p| p.1)),
    );
    svg(title, 420, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_top(10)
            .x_label_area_size(44)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..right * 1.02, 0.0..top * 1.05)?;
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0)
            .bold_line_style(GRID)
            .label_style((FONT, 15));
        mesh.x_desc("Latency to the first byte, ms")
            .x_label_formatter(&tick);
        mesh.y_desc("Time, ms").y_label_formatter(&tick).draw()?;
        for Line { engine, points } in lines {
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let stroke = colour(*engine).stroke_width(2);
            chart
                .draw_series(
                    LineSeries::new(points.iter().copied(), stroke.filled()).point_size(3),
                )?
                .label(engine.to_string())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
        }
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::UpperLeft)
            .label_font((FONT, 16))
            .background_style(WHITE)
            .draw()?;
        Ok(())
    })
}

/// A panel for each engine, on one time axis: its requests above its decoding.
pub(super) fn timelines(store: &str, runs: &[(Engine, f64, &Timeline)]) -> Result<String> {
    let end = largest(runs.iter().map(|(_, ms, _)| *ms));
    let title =
        format!("Requests (blue, stacked when concurrent) and decoding (orange) on {store}");
    svg(&title, 50 + 120 * runs.len() as u32, |area| {
        for (panel, (engine, ms, timeline)) in area.split_evenly((runs.len(), 1)).iter().zip(runs) {
            let lanes = lanes(&timeline.requests);
            let most = lanes.iter().max().map_or(0, |lane| lane + 1);
            let caption = format!(
                "{engine}: {} ms, {} requests, {most} at once",
                millis(*ms),
                lanes.len()
            );
            panel.draw_text(&caption, &label(17, HPos::Left), (10, 18))?;
            let mut chart = ChartBuilder::on(panel)
                .margin_top(30)
                .margin_left(10)
                .x_label_area_size(24)
                .build_cartesian_2d(0.0..end * 1.01, -0.3..1.0)?;
            let mut mesh = chart.configure_mesh();
            mesh.disable_mesh()
                .label_style((FONT, 14))
                .x_label_formatter(&|ms| tick(ms) + " ms")
                .draw()?;
            let height = 1.0 / most.max(4) as f64;
            chart.draw_series(timeline.requests.iter().zip(lanes).flat_map(
                |((start, end), lane)| {
                    let corners = [
                        (*start, lane as f64 * height),
                        (*end, (lane + 1) as f64 * height),
                    ];
                    [REQUEST.mix(0.45).filled(), REQUEST.into()]
                        .map(|style| Rectangle::new(corners, style))
                },
            ))?;
            let bar = |(start, end): (f64, f64)| {
                Rectangle::new([(start, -0.25), (end, -0.06)], DECODING.filled())
            };
            chart.draw_series(
                visible(&timeline.decoding, end / f64::from(WIDTH))
                    .into_iter()
                    .map(bar),
            )?;
        }
        Ok(())
    })
}

/// For each span, in order of start, the lowest lane that is free by then.
fn lanes(spans: &[(f64, f64)]) -> Vec<usize> {
    let mut busy_until: Vec<f64> = Vec::new();
    let place = |(start, end): &(f64, f64)| {
        let lane = busy_until
            .iter()
            .position(|until| until <= start)
            .unwrap_or_else(|| {
                busy_until.push(0.0);
                busy_until.len() - 1
            });
        busy_until[lane] = *end;
        lane
    };
    spans.iter().map(place).collect()
}

/// Joins spans that are less than a `pixel` apart, and makes each a pixel wide.
fn visible(spans: &[(f64, f64)], pixel: f64) -> Vec<(f64, f64)> {
    let mut joined: Vec<(f64, f64)> = Vec::new();
    // A far shorter poll only found that its data had not come.
    for (start, end) in spans
        .iter()
        .filter(|(start, end)| end - start > pixel / 50.0)
    {
        match joined.last_mut() {
            Some(last) if start - last.1 < pixel => last.1 = *end,
            _ => joined.push((*start, *end)),
        }
    }
    joined
        .into_iter()
        .map(|(start, end)| (start, end.max(start + pixel)))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn requests_share_a_lane_unless_they_overlap() {
        let spans = [(0.0, 5.0), (1.0, 2.0), (2.0, 9.0), (3.0, 4.0), (6.0, 7.0)];
        assert_eq!(super::lanes(&spans), [0, 1, 1, 2, 0]);
    }
}
