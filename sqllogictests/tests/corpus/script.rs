//! One `.slt` file of the corpus, and what can be told from its text.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use datafusion_sqllogictest::{DFColumnType, read_dir_recursive};
use regex::Regex;
use sqllogictest::{QueryExpect, Record, SortMode, StatementExpect};

const FOLDER: &str = "test_files";

pub(crate) struct Script {
    /// Its path below `test_files`.
    pub(crate) name: String,
    pub(crate) mentions_parquet: bool,
}

/// A record, and for SQL, how to judge it.
pub(crate) struct Step {
    pub(crate) record: Record<DFColumnType>,
    pub(crate) sql: Option<Sql>,
}

pub(crate) struct Sql {
    pub(crate) text: String,
    pub(crate) location: String,
    pub(crate) expects_error: bool,
    /// The corpus gives no order for its rows.
    pub(crate) unordered: bool,
    /// It reads a file that isn't published, or a table made from one.
    pub(crate) lacks_data: bool,
}

impl Script {
    pub(crate) fn all() -> Vec<Self> {
        let mut paths = read_dir_recursive(FOLDER).unwrap();
        paths.retain(|path| path.extension().is_some_and(|kind| kind == "slt"));
        let scripts = paths.iter().map(|path| Self {
            name: path.strip_prefix(FOLDER).unwrap().display().to_string(),
            mentions_parquet: (fs::read_to_string(path).unwrap().to_lowercase())
                .contains("parquet"),
        });
        scripts.collect()
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(&self.name)
    }

    /// Upstream's set-up for this file panics without a file from `ARROW_TEST_DATA`.
    pub(crate) fn can_be_set_up(&self) -> bool {
        let has_avro = |data| Path::new(&data).join("avro/alltypes_plain.avro").exists();
        self.name != "avro.slt" || env::var_os("ARROW_TEST_DATA").is_some_and(has_avro)
    }

    pub(crate) fn steps(&self) -> Vec<Step> {
        let records = sqllogictest::parse_file(Path::new(FOLDER).join(&self.name)).unwrap();
        let mut missing = MissingTables::default();
        let steps = records.into_iter().map(|record| Step {
            sql: Sql::of(&record, &mut missing),
            record,
        });
        steps.collect()
    }
}

impl Sql {
    fn of(record: &Record<DFColumnType>, missing: &mut MissingTables) -> Option<Self> {
        let (location, text, expects_error, unordered) = match record {
            Record::Statement {
                loc, sql, expected, ..
            } => {
                let expects_error = matches!(expected, StatementExpect::Error(_));
                let unordered = !sql.to_lowercase().contains("order by");
                (loc, sql, expects_error, unordered)
            }
            Record::Query {
                loc, sql, expected, ..
            } => match expected {
                QueryExpect::Error(_) => (loc, sql, true, false),
                QueryExpect::Results { sort_mode, .. } => {
                    let unordered = sort_mode.is_some_and(|mode| mode != SortMode::NoSort);
                    (loc, sql, false, unordered)
                }
            },
            _ => return None,
        };
        Some(Self {
            text: text.clone(),
            location: format!("{}:{}", location.file(), location.line()),
            expects_error,
            unordered,
            lacks_data: missing.are_used_by(text) && !expects_error,
        })
    }

    /// Whether later records see the same session and files if this one is left out.
    pub(crate) fn is_read_only(&self) -> bool {
        static QUERY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^\s*(select|with|values|explain)\b").unwrap());
        static WRITES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)\b(into|copy|create|update|delete)\b").unwrap());
        QUERY.is_match(&self.text) && !WRITES.is_match(&self.text)
    }
}

/// A table over a missing file is often just empty. Its queries would agree under
/// every policy and prove nothing, so they must not count as equal.
#[derive(Default)]
struct MissingTables(HashSet<String>);

impl MissingTables {
    fn are_used_by(&mut self, sql: &str) -> bool {
        static DATA: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"'((?:\.\./|test_files/tpch/data)[^'*]*)").unwrap());
        static TARGET: LazyLock<Regex> = LazyLock::new(|| {
            let verb = r"(?:create [a-z ]*?(?:table|view)(?: if not exists)?|(insert) into)";
            Regex::new(&format!(r#"(?m)^\s*{verb}\s+"?(\w+)"#)).unwrap()
        });
        let names_missing_file = (DATA.captures_iter(sql)).any(|at| !Path::new(&at[1]).exists());
        let sql = sql.to_lowercase();
        let target = TARGET.captures(&sql);
        if let Some(created) = target.as_ref().filter(|target| target.get(1).is_none()) {
            self.0.remove(&created[2]);
        }
        let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
        let used = names_missing_file || words.any(|word| self.0.contains(word));
        if let Some(target) = target.filter(|_| used) {
            self.0.insert(target[2].to_string());
        }
        used
    }
}
