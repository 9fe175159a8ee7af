//! The format of a table that is opened by its URL: that of most of its files' names.

use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use object_store::ObjectMeta;

use super::rule::{Rule, extension_of, is_hidden};
use super::source::Contents;

/// The files whose names end alike.
#[derive(Debug)]
pub(super) struct Kind<'a> {
    /// DataFusion's name for their format.
    pub(super) format: String,
    /// As it is written, with the compression.
    pub(super) extension: String,
    pub(super) compression: Option<String>,
    pub(super) first: &'a ObjectMeta,
    count: usize,
}

/// The kinds that the session can read, the most common first.
pub(super) fn kinds<'a>(
    session: &dyn Session,
    contents: &'a Contents,
    rule: &Rule,
) -> Vec<Kind<'a>> {
    let state = session.as_any().downcast_ref::<SessionState>();
    let is_known =
        |format: &str| state.is_some_and(|s| s.get_file_format_factory(format).is_some());
    let mut kinds = Vec::<Kind>::new();
    for file in contents.data(rule) {
        let name = file.location.filename().unwrap_or_default();
        let (extension, compression) = match extension_of(name) {
            Some(named) => named,
            // As Hive, Trino and Athena name their Parquet files.
            None if name.contains(|c: char| c.is_ascii_digit()) => ("parquet".into(), None),
            None => continue,
        };
        let format = match extension.to_ascii_lowercase().as_str() {
            "tsv" if !is_known("tsv") => "csv".into(),
            name @ ("jsonl" | "ndjson") if !is_known(name) => "json".into(),
            name => name.to_owned(),
        };
        let extension = match (format.as_str(), &compression) {
            ("parquet", _) => ".parquet".into(),
            (_, Some(compression)) => format!(".{extension}.{compression}"),
            (_, None) => format!(".{extension}"),
        };
        let count = usize::from(!is_hidden(name));
        match kinds.iter_mut().find(|kind| kind.extension == extension) {
            Some(kind) => {
                kind.count += count;
                if !kind.first.location.as_ref().ends_with(&extension) {
                    kind.first = file;
                }
            }
            None if is_known(&format) => kinds.push(Kind {
                first: file,
                format,
                extension,
                compression,
                count,
            }),
            None => {}
        }
    }
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.count));
    kinds
}
