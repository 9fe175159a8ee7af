//! Every table and chart of the manual, from one folder of results.

mod catalogue;
mod tables;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;

use super::group::Group;
use crate::results::file_name;
use catalogue::{FIGURES, Figure};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");
const END_MARK: &str = "<!-- end -->";

#[derive(Args)]
pub(crate) struct FigureOptions {
    /// Figures to measure again, beside the results that are there [default: all, afresh]
    #[arg(value_delimiter = ',',
          value_parser = PossibleValuesParser::new(measured_figures()))]
    names: Vec<String>,
    /// Measures nothing, and uses the results that are there
    #[arg(long, conflicts_with = "names")]
    no_run: bool,
    /// Also writes the figures into the pages of DOCS and DOCS/images [default: the manual]
    #[arg(long, value_name = "DOCS", num_args = 0..=1, require_equals = true,
          default_missing_value = DOCS)]
    publish: Option<String>,
}

fn measured_figures() -> impl Iterator<Item = &'static str> {
    let measured = FIGURES.iter().filter(|figure| !figure.commands.is_empty());
    measured.map(|figure| figure.name)
}

impl FigureOptions {
    /// The results get a folder of their own, so that no other run's end up in a figure.
    pub(crate) fn make(&self, data_dir: &str, results_dir: &Path, name: &str) -> Result<()> {
        let own_name = format!("{name}-figures");
        let folder = results_dir.join(&own_name);
        if !self.no_run {
            if self.names.is_empty() && folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            for arguments in self.commands() {
                println!("bench.sh {arguments}");
                let status = Command::new(env::current_exe()?)
                    .args(arguments.split(' '))
                    .envs([("DATA_DIR", data_dir), ("RESULTS_NAME", &own_name)])
                    .env("RESULTS_DIR", results_dir)
                    .status()?;
                ensure!(status.success(), "`bench.sh {arguments}` failed");
            }
        }
        super::write(&folder)?;
        let groups = Group::read_all(&folder)?;
        let mut sections = Vec::new();
        for figure in FIGURES {
            sections.extend(figure.text(&groups).map(|text| (figure.name, text)));
        }
        let machine = ("machine", machine(&groups));
        sections.insert(0, machine);
        let mut page = String::new();
        for (name, text) in &sections {
            writeln!(page, "{}\n{text}{END_MARK}\n", start_mark(name))?;
        }
        let path = folder.join("figures.md");
        fs::write(&path, page)?;
        println!("Wrote {}", path.display());
        if let Some(docs) = &self.publish {
            let sweep = results_dir.join(name).join("sweep.svg");
            publish(&sections, &folder, &sweep, Path::new(docs))
                .with_context(|| format!("cannot publish the figures in {docs}"))?;
        }
        Ok(())
    }

    fn commands(&self) -> impl Iterator<Item = &'static str> {
        let is_wanted = |figure: &&Figure| {
            self.names.is_empty() || self.names.iter().any(|name| name == figure.name)
        };
        let figures = FIGURES.iter().filter(is_wanted);
        figures.flat_map(|figure| figure.commands.iter().copied())
    }
}

impl Figure {
    /// `None` if it has not been measured.
    fn text(&self, groups: &[Group]) -> Option<String> {
        let table = (self.table)(groups)?;
        if self.commands.is_empty() {
            return Some(format!("{table}\n"));
        }
        let lines = self
            .commands
            .iter()
            .map(|line| format!("benchmarks/bench.sh {line}\n"));
        Some(format!(
            "```sh\n{}```\n\n{table}\n",
            String::from_iter(lines)
        ))
    }
}

/// Names them all, so that a mixture shows.
fn machine(groups: &[Group]) -> String {
    let files = groups.iter().flat_map(|group| &group.files);
    let machines = BTreeSet::from_iter(files.map(|(_, file)| {
        let processor = file.context.processor.as_deref();
        let processor = processor.unwrap_or("an unknown processor");
        format!("{} cores of {processor}", file.context.num_cpus)
    }));
    format!(
        "Measured on {}.\n",
        Vec::from_iter(machines).join(" and on ")
    )
}

fn start_mark(name: &str) -> String {
    format!("<!-- figure: {name} -->")
}

fn publish(sections: &[(&str, String)], results: &Path, sweep: &Path, docs: &Path) -> Result<()> {
    let mut unplaced = BTreeSet::from_iter(sections.iter().map(|(name, _)| *name));
    for entry in fs::read_dir(docs)? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let mut page = fs::read_to_string(&path)?;
        for (name, text) in sections {
            if let Some(changed) = with_figure(&page, name, text) {
                page = changed;
                unplaced.remove(name);
            }
        }
        fs::write(&path, page)?;
    }
    for name in unplaced {
        eprintln!("No page has {} ... {END_MARK}", start_mark(name));
    }
    let charts = FIGURES.iter().flat_map(|figure| figure.charts);
    let charts = charts.map(|(chart, image)| (results.join(file_name(chart) + ".svg"), *image));
    let images = docs.join("images");
    fs::create_dir_all(&images)?;
    for (chart, image) in charts.chain([(sweep.to_owned(), "sweep.svg")]) {
        if chart.exists() {
            fs::copy(chart, images.join(image))?;
        } else {
            eprintln!("{image} stays as it is: there is no {}", chart.display());
        }
    }
    Ok(())
}

/// `page` with `text` between the marks of the figure `name`, if it has them.
fn with_figure(page: &str, name: &str, text: &str) -> Option<String> {
    let mark = start_mark(name);
    let (before, rest) = page.split_once(&mark)?;
    let (old, after) = rest.split_once(END_MARK)?;
    // Or the end mark is a later figure's, and the prose before that would be lost.
    (!old.contains("<!--")).then(|| format!("{before}{mark}\n{text}{END_MARK}{after}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::results::tests::save;

    #[test]
    fn every_figures_command_parses() {
        for line in FIGURES.iter().flat_map(|figure| figure.commands) {
            let words = ["bench.sh"].into_iter().chain(line.split(' '));
            assert!(crate::Cli::try_parse_from(words).is_ok(), "{line}");
        }
    }

    #[test]
    fn publishing_replaces_a_table_and_keeps_the_prose() {
        let root = tempfile::tempdir().unwrap();
        let results = root.path().join("main-figures");
        save(&results, "off", "1", &[6000]);
        save(&results, "adaptive", "1", &[1500]);
        let page = root.path().join("benchmarks.md");
        let old = "Before\n<!-- figure: pull_request -->\nstale\n<!-- end -->\nAfter\n";
        fs::write(&page, old).unwrap();
        let options = FigureOptions {
            names: Vec::new(),
            no_run: true,
            publish: Some(root.path().display().to_string()),
        };
        options.make("", root.path(), "main").unwrap();

        let new = fs::read_to_string(page).unwrap();
        assert!(new.starts_with("Before\n") && new.ends_with("<!-- end -->\nAfter\n"));
        assert!(new.contains("4.00×") && !new.contains("stale"), "{new}");
    }

    #[test]
    fn a_figure_without_its_end_mark_is_left_alone() {
        let page = "<!-- figure: a -->\nProse\n<!-- figure: b -->\n<!-- end -->";
        assert_eq!(with_figure(page, "a", "table"), None);
    }
}
