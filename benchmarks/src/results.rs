//! Result files, in the format of DataFusion's `compare.py`.
//!
//! A file holds one suite on one store under one engine, at `STORE/ENGINE/SUITE.json`.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, thread};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use crate::protocol::{Figures, Reply};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Results {
    pub(crate) context: Context,
    pub(crate) queries: Vec<QueryResult>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Context {
    benchmark_version: String,
    datafusion_version: String,
    pub(crate) num_cpus: usize,
    #[serde(default)]
    pub(crate) processor: Option<String>,
    start_time: u64,
    arguments: Vec<String>,
    #[serde(flatten)]
    pub(crate) series: Series,
}

/// What a file is about. Upstream's files don't say.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Series {
    pub(crate) suite: String,
    pub(crate) store: String,
    pub(crate) engine: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct QueryResult {
    pub(crate) query: String,
    start_time: u64,
    pub(crate) success: bool,
    pub(crate) iterations: Vec<Iteration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    /// Those of the median iteration.
    #[serde(flatten)]
    pub(crate) figures: Figures,
}

/// `compare.py` refuses any further key here.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Iteration {
    /// In ms.
    elapsed: f64,
    row_count: usize,
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs())
}

/// Its model. Only Linux tells.
fn processor() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// Of an even number, the lower of the middle two: always a run that took place.
fn median<T>(runs: &[T], elapsed: impl Fn(&T) -> f64) -> Option<&T> {
    let mut runs: Vec<_> = runs.iter().collect();
    runs.sort_by(|a, b| elapsed(a).total_cmp(&elapsed(b)));
    runs.get(runs.len().checked_sub(1)? / 2).copied()
}

impl QueryResult {
    pub(crate) fn new(query: &str, start_time: u64, runs: &Result<Vec<Reply>>) -> Self {
        let replies = runs.as_deref().unwrap_or_default();
        let iteration = |reply: &Reply| Iteration {
            elapsed: reply.elapsed,
            row_count: reply.row_count,
        };
        let median = median(replies, |reply| reply.elapsed);
        Self {
            query: query.to_owned(),
            start_time,
            success: runs.is_ok(),
            iterations: replies.iter().map(iteration).collect(),
            error: runs.as_ref().err().map(|error| format!("{error:#}")),
            figures: median
                .map(|reply| reply.figures.clone())
                .unwrap_or_default(),
        }
    }

    /// The median time in ms, unless the query failed.
    pub(crate) fn ms(&self) -> Option<f64> {
        median(&self.iterations, |run| run.elapsed)
            .filter(|_| self.success)
            .map(|run| run.elapsed)
    }
}

impl Results {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| format!("cannot read the results in {}", path.display()))
    }

    pub(crate) fn find(&self, query: &str) -> Option<&QueryResult> {
        self.queries.iter().find(|result| result.query == query)
    }

    /// Saves one query's result among those already in `folder`, so that a
    /// suite can be run in parts and an interrupted run loses nothing.
    pub(crate) fn add(folder: &Path, series: Series, result: QueryResult) -> Result<()> {
        let folder = folder.join(file_name(&series.store)).join(&series.engine);
        let path = folder.join(&series.suite).with_extension("json");
        let mut queries = if path.exists() {
            Self::read(&path)?.queries
        } else {
            Vec::new()
        };
        queries.retain(|other| other.query != result.query);
        queries.push(result);
        // `compare.py` pairs queries by position.
        queries
            .sort_by_cached_key(|result| (result.query.parse::<u32>().ok(), result.query.clone()));
        let context = Context {
            benchmark_version: env!("CARGO_PKG_VERSION").to_owned(),
            datafusion_version: datafusion::DATAFUSION_VERSION.to_owned(),
            num_cpus: thread::available_parallelism()?.get(),
            processor: processor(),
            start_time: queries
                .iter()
                .map(|result| result.start_time)
                .min()
                .unwrap_or_default(),
            arguments: env::args().skip(1).collect(),
            series,
        };
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let partial = path.with_extension("partial");
        fs::write(
            &partial,
            serde_json::to_vec_pretty(&Self { context, queries })?,
        )?;
        Ok(fs::rename(partial, path)?)
    }
}

/// `name` without the characters that trouble file systems and links.
pub(crate) fn file_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"._".contains(c), "-")
}

/// The result files in `path`, at any depth, or `path` itself.
pub(crate) fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        return Ok(Vec::from_iter(is_json.then(|| path.to_owned())));
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).with_context(|| format!("no results in {}", path.display()))? {
        files.extend(files_in(&entry?.path())?);
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
pub(crate) mod tests {
    use anyhow::anyhow;
    use serde_json::{Value, json};

    use super::*;
    use crate::protocol::Traffic;

    /// Saves a query that sent as many GETs as it took ms, or failed if it has no `times`.
    pub(crate) fn save(folder: &Path, engine: &str, query: &str, times: &[u64]) {
        let reply = |ms: &u64| {
            let traffic = Some(Traffic {
                gets: *ms,
                ..Traffic::default()
            });
            let figures = Figures {
                traffic,
                ..Figures::default()
            };
            Reply {
                elapsed: *ms as f64,
                row_count: 4,
                answer: None,
                figures,
            }
        };
        let runs = match times {
            [] => Err(anyhow!("wrong answer")),
            _ => Ok(times.iter().map(reply).collect()),
        };
        let series = Series {
            suite: "tpch".into(),
            store: "fixed:50".into(),
            engine: engine.into(),
        };
        Results::add(folder, series, QueryResult::new(query, 7, &runs)).unwrap();
    }

    #[test]
    fn the_file_has_what_compare_py_reads_and_our_figures_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "off", "1", &[30, 10, 20]);
        let text = fs::read(folder.path().join("fixed-50/off/tpch.json")).unwrap();
        let file: Value = serde_json::from_slice(&text).unwrap();

        for key in [
            "benchmark_version",
            "datafusion_version",
            "num_cpus",
            "start_time",
            "arguments",
        ] {
            assert!(!file["context"][key].is_null(), "{key}");
        }
        let query = &file["queries"][0];
        assert_eq!(
            [&query["query"], &query["start_time"], &query["success"]],
            [&json!("1"), &json!(7), &json!(true)]
        );
        assert_eq!(
            query["iterations"][0],
            json!({"elapsed": 30.0, "row_count": 4})
        );
        assert_eq!(query["gets"], 20, "the figures are the median run's");
    }

    /// The file is as version 0.1.0 wrote it.
    #[test]
    fn a_released_versions_file_is_reported_and_compared() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("custom.json");
        fs::write(&file, include_str!("results/released.json")).unwrap();
        let traffic = Results::read(&file).unwrap().queries[0].figures.traffic;
        assert_eq!(traffic.map(|traffic| traffic.gets), Some(1));

        crate::report::write(folder.path()).unwrap();
        let comparison = crate::compare::compare(&file, &file).unwrap();
        assert!(comparison.contains("no change"), "{comparison}");
    }

    #[test]
    fn parts_of_a_suite_add_up_in_order_and_the_latest_wins() {
        let folder = tempfile::tempdir().unwrap();
        save(folder.path(), "off", "10", &[1]);
        save(folder.path(), "off", "9", &[2]);
        save(folder.path(), "off", "10", &[]);
        let results = Results::read(&files_in(folder.path()).unwrap()[0]).unwrap();
        let times: Vec<_> = results
            .queries
            .iter()
            .map(|result| (&*result.query, result.ms()))
            .collect();
        assert_eq!(times, [("9", Some(2.0)), ("10", None)]);
    }
}
