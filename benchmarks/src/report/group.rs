//! The results of all engines for one suite on one store.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use crate::engine::Engine;
use crate::results::{QueryResult, Results, Series, files_in};

pub(super) struct Group {
    pub(super) suite: String,
    pub(super) store: String,
    pub(super) files: Vec<(Engine, Results)>,
}

impl Group {
    pub(super) fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for path in files_in(folder)? {
            let results = Results::read(&path)?;
            let Series {
                suite,
                store,
                engine,
            } = results.context.series.clone();
            let engine: Engine = engine
                .parse()
                .with_context(|| format!("{} names no engine", path.display()))?;
            groups
                .entry((suite, store))
                .or_default()
                .push((engine, results));
        }
        let group = |((suite, store), mut files): (_, Vec<(Engine, _)>)| {
            files.sort_by_key(|(engine, _)| Engine::all().position(|other| other == *engine));
            Self {
                suite,
                store,
                files,
            }
        };
        Ok(groups.into_iter().map(group).collect())
    }

    pub(super) fn engines(&self) -> impl Iterator<Item = Engine> {
        self.files.iter().map(|(engine, _)| *engine)
    }

    pub(super) fn results(&self) -> impl Iterator<Item = (Engine, &QueryResult)> {
        self.files
            .iter()
            .flat_map(|(engine, file)| file.queries.iter().map(|result| (*engine, result)))
    }

    pub(super) fn queries(&self) -> Vec<&str> {
        let mut queries = Vec::new();
        for (_, result) in self.results() {
            if !queries.contains(&result.query.as_str()) {
                queries.push(result.query.as_str());
            }
        }
        queries
    }

    pub(super) fn is_cancellation(&self) -> bool {
        self.results()
            .any(|(_, result)| result.figures.cancellation.is_some())
    }

    pub(super) fn ms(&self, engine: Engine, query: &str) -> Option<f64> {
        self.files
            .iter()
            .find(|file| file.0 == engine)?
            .1
            .find(query)?
            .ms()
    }

    /// Each query that both `off` and `engine` answered, with their times in that order.
    pub(super) fn beside_off(&self, engine: Engine) -> impl Iterator<Item = (&str, f64, f64)> {
        let times =
            move |query| Some((query, self.ms(Engine::OFF, query)?, self.ms(engine, query)?));
        self.queries().into_iter().filter_map(times)
    }

    pub(super) fn speed_up(&self, engine: Engine) -> Option<f64> {
        let times = self.beside_off(engine).map(|(_, off, own)| (off, own));
        times
            .reduce(|a, b| (a.0 + b.0, a.1 + b.1))
            .map(|(off, own)| off / own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::tests::save;

    #[test]
    fn a_speed_up_counts_only_the_queries_that_both_answered() {
        let folder = tempfile::tempdir().unwrap();
        for (query, off, adaptive) in [("1", 500, &[100][..]), ("2", 100, &[100]), ("3", 9000, &[])]
        {
            save(folder.path(), "off", query, &[off]);
            save(folder.path(), "adaptive", query, adaptive);
        }
        let groups = Group::read_all(folder.path()).unwrap();
        assert_eq!(groups[0].speed_up("adaptive".parse().unwrap()), Some(3.0));
    }
}
