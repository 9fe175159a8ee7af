//! Which of a folder's files are data. Every way to open a table comes here.
//!
//! The manual's paragraph, in `docs/lakes.md`, says the same.

use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::ListingTableConfig;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::glob::Glob;
use crate::store::Environment;

/// The beginnings of what Spark, Hive and their committers write beside the data.
const SIDE_FILES: [&str; 6] = [
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_committed_",
    "_started_",
    "_tmp.",
];

/// The ends of checksums, Athena's notes, copies and uploads in progress.
const SIDE_SUFFIXES: [&str; 8] = [
    ".crc",
    ".csv.metadata",
    ".tmp",
    ".bak",
    ".old",
    "._COPYING_",
    "~",
    "_$folder$",
];

/// The formats that DataFusion, or a URL here, knows by extension.
const FORMATS: [&str; 9] = [
    "parquet", "csv", "tsv", "json", "jsonl", "ndjson", "arrow", "avro", "orc",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Data,
    /// Data if it turns out to be Parquet.
    Doubtful,
    Other,
}

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub(super) is_parquet: bool,
    /// What the names of the table's files end in. It may be empty.
    pub(super) extension: String,
    pub(super) ignores_subfolders: bool,
}

/// The extension that names a format, and that of a compression after it.
pub(super) fn extension_of(name: &str) -> Option<(String, Option<String>)> {
    let is_named = name.trim_start_matches('.').contains('.');
    let parts = ListingTableConfig::infer_file_extension_and_compression_type(name).ok();
    // Hive's `000000_0.gz` has only a compression.
    let is_bare = |extension: &str| name.starts_with(extension) && name.matches('.').count() == 1;
    parts.filter(|(extension, compression)| {
        is_named && !(compression.is_some() && is_bare(extension))
    })
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// The names of the folders between `root` and `path`, and its own.
pub(super) fn below<'a>(root: &Path, path: &'a Path) -> impl DoubleEndedIterator<Item = &'a str> {
    let relative = path.as_ref().get(root.as_ref().len()..).unwrap_or_default();
    relative.split('/').filter(|name| !name.is_empty())
}

impl Rule {
    pub(super) fn new(format: &dyn FileFormat, extension: &str, environment: &Environment) -> Self {
        Self {
            is_parquet: format.is::<ParquetFormat>(),
            extension: extension.into(),
            ..Self::of_any_format(environment)
        }
    }

    /// Takes the files of every format, to find out which they are.
    pub(super) fn of_any_format(environment: &Environment) -> Self {
        let execution = &environment.options.execution;
        Self {
            is_parquet: false,
            extension: String::new(),
            ignores_subfolders: execution.listing_table_ignore_subdirectory,
        }
    }

    fn enters(&self, folder: &str, glob: Option<&Glob>) -> bool {
        match glob {
            _ if folder.contains('=') => true,
            Some(glob) => !is_hidden(folder) || glob.names_hidden(folder),
            None => !is_hidden(folder) && !self.ignores_subfolders,
        }
    }

    /// Whether `folder` is worth listing.
    pub(super) fn may_hold_files(&self, root: &Path, glob: Option<&Glob>, folder: &Path) -> bool {
        below(root, folder).all(|name| self.enters(name, glob))
            && glob.is_none_or(|glob| glob.may_match_within(folder))
    }

    pub(super) fn role(&self, root: &Path, glob: Option<&Glob>, file: &ObjectMeta) -> Role {
        let mut names = below(root, &file.location);
        let Some(name) = names.next_back().filter(|_| file.size > 0) else {
            return Role::Other;
        };
        let is_in_table = names.all(|folder| self.enters(folder, glob))
            && glob.is_none_or(|glob| glob.matches(&file.location, self.ignores_subfolders));
        match is_in_table {
            true => self.role_of_name(name),
            false => Role::Other,
        }
    }

    fn role_of_name(&self, name: &str) -> Role {
        let own = self.extension.as_str();
        let is_usual = matches!(own.trim_start_matches('.'), "" | "parquet");
        let extension = extension_of(name).map(|(extension, _)| extension.to_ascii_lowercase());
        let is_format = (extension.as_deref()).is_some_and(|name| FORMATS.contains(&name));
        let has_own = match own {
            "" if self.is_parquet => name.ends_with(".parquet"),
            "" => is_format,
            own => name.ends_with(own),
        };
        let is_side_file = SIDE_FILES.iter().any(|start| name.starts_with(start))
            || SIDE_SUFFIXES.iter().any(|end| name.ends_with(end))
            || name.contains(".inprogress");
        // Engines number their files. `README` and `manifest` are somebody's notes.
        let is_numbered = extension.is_none() && name.contains(|c: char| c.is_ascii_digit());
        match (self.is_parquet, is_hidden(name)) {
            _ if is_side_file && !has_own => Role::Other,
            (true, false) if has_own || is_numbered => Role::Data,
            (true, _) if is_format && extension.as_deref() != Some("parquet") => Role::Other,
            (true, _) if has_own || is_usual || extension.is_none() => Role::Doubtful,
            // macOS leaves a `._` file beside each that it copies.
            (false, _) if has_own && !name.starts_with("._") => Role::Data,
            (false, false) if is_numbered || own.is_empty() => Role::Data,
            _ => Role::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_known_by_its_name_or_else_by_its_content() {
        use Role::{Data, Doubtful, Other};
        for (name, parquet, csv) in [
            ("part-0.parquet", Data, Other),
            ("d=1/sub/000000_0", Data, Data),
            ("000000_0.gz", Data, Data),
            ("_b.csv", Other, Data),
            ("._b.csv", Other, Other),
            ("_SUCCESS", Other, Other),
            ("d=1/.part-0.parquet.crc", Other, Other),
            ("part-0.parquet.bak", Other, Other),
            ("_temporary/0/d=1/part-0.parquet", Other, Other),
            ("d=1_$folder$", Other, Other),
            ("_tmp.000001_0", Other, Other),
            (".part-0-1.inprogress.5f1c", Other, Other),
            ("_part-0.parquet", Doubtful, Other),
            ("_metadata_2026.parquet", Doubtful, Other),
            ("_metadata_day=1/part-0.parquet", Data, Other),
            ("part-0.pq", Doubtful, Other),
            ("README", Doubtful, Other),
        ] {
            let file = ObjectMeta {
                location: Path::parse(format!("_temporary/t/{name}")).unwrap(),
                last_modified: Default::default(),
                size: 9,
                e_tag: None,
                version: None,
            };
            let role = |is_parquet, extension: &str| {
                let rule = Rule {
                    is_parquet,
                    extension: extension.into(),
                    ignores_subfolders: false,
                };
                rule.role(&"_temporary/t".into(), None, &file)
            };
            assert_eq!(
                (role(true, ""), role(false, ".csv")),
                (parquet, csv),
                "{name}"
            );
        }
    }
}
