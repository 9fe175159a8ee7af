//! What `run` and `peers` take on the command line.

use std::num::NonZero;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use datafusion_readahead::ReadAhead;

use super::Runner;
use crate::data::{DataDir, url_of};
use crate::protocol::{Format, Table};
use crate::suites::{Case, Suite};

#[derive(Args)]
pub(crate) struct RunOptions {
    #[arg(default_value = "shapes")]
    pub(crate) suite: Suite,
    /// Names, numbers or ranges of queries, such as 1,6-9 [default: all]
    #[arg(value_delimiter = ',')]
    queries: Vec<String>,
    /// Runs of each query; reports show the median
    #[arg(short, long, default_value = "3")]
    iterations: NonZero<usize>,
    /// readahead.budget, where the suite sets none
    #[arg(short, long, env = "DF_FETCH_BUDGET", value_parser = budget)]
    budget: Option<String>,
    /// Any setting; it outranks the suite's
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    settings: Vec<(String, String)>,
    /// Seconds after which a query counts as failed
    #[arg(long, default_value_t = 600)]
    timeout: u64,
    /// A table of the custom suite: a Parquet file or folder, local or at s3://
    #[arg(long = "table", value_name = "NAME=LOCATION", value_parser = assignment)]
    tables: Vec<(String, String)>,
    /// A query of the custom suite
    #[arg(long)]
    sql: Vec<String>,
}

impl RunOptions {
    pub(super) fn runner(&self) -> Runner {
        Runner::new(self.iterations.get(), Duration::from_secs(self.timeout))
    }

    pub(super) fn cases(&self, data: &DataDir) -> Result<Vec<Case>> {
        let mut cases = if self.suite == Suite::Custom {
            self.custom_cases()?
        } else {
            ensure!(
                self.tables.is_empty() && self.sql.is_empty(),
                "--table and --sql belong to the custom suite"
            );
            self.suite.cases(data)
        };
        for wanted in &self.queries {
            let mut names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
            names.dedup();
            ensure!(
                names.iter().any(|name| selects(wanted, name)),
                "{} has no query '{wanted}': expected one of {}",
                self.suite,
                names.join(", ")
            );
        }
        if !self.queries.is_empty() {
            cases.retain(|case| {
                self.queries
                    .iter()
                    .any(|wanted| selects(wanted, &case.name))
            });
        }
        for case in &mut cases {
            let budget = self
                .budget
                .iter()
                .map(|budget| ("readahead.budget".to_owned(), budget.clone()));
            case.settings.splice(..0, budget);
            case.settings.extend_from_slice(&self.settings);
        }
        Ok(cases)
    }

    fn custom_cases(&self) -> Result<Vec<Case>> {
        ensure!(
            !self.tables.is_empty() && !self.sql.is_empty(),
            "the custom suite needs --table and --sql"
        );
        let mut tables = Vec::new();
        for (name, location) in &self.tables {
            tables.push(Table {
                name: name.clone(),
                location: url_of(location)?.into(),
                partition_columns: Vec::new(),
                format: Format::Parquet,
            });
        }
        let numbered = (1..).zip(&self.sql);
        Ok(numbered
            .map(|(number, sql)| Case::new(number, sql, tables.clone()))
            .collect())
    }
}

fn selects(wanted: &str, name: &str) -> bool {
    let in_range = || {
        let (first, last) = wanted.split_once('-')?;
        Some((first.parse::<u32>().ok()?..=last.parse().ok()?).contains(&name.parse().ok()?))
    };
    wanted == name || in_range() == Some(true)
}

fn budget(text: &str) -> Result<String> {
    ReadAhead::new().with_setting("budget", text)?;
    Ok(text.to_owned())
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected an equals sign")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::selects;

    #[test]
    fn queries_are_chosen_by_whole_name_or_inclusive_range() {
        assert!(selects("giant", "giant") && !selects("giant", "giant_bare"));
        assert!(selects("6-10", "6") && selects("6-10", "10"));
        assert!(!selects("6-10", "11") && !selects("1", "10"));
    }
}
