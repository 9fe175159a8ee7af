//! What a file's name says: whether a writer left it beside the data, and whether a glob takes it.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use glob::{MatchOptions, Pattern};
use object_store::ObjectMeta;
use object_store::path::Path;

/// The beginnings of what Spark, Hive and their committers write, folders too.
const LEFTOVERS: [&str; 11] = [
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_committed_",
    "_started_",
    "_temporary",
    "_spark_metadata",
    "_delta_log",
    "_impala_insert_staging",
    ".hive-staging",
    ".spark-staging",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Data,
    Leftover,
    /// Hidden, but data if it is Parquet: stock reads it.
    Doubtful,
}

pub(super) fn role_of(file: &ObjectMeta, root: &Path) -> Role {
    let relative = file
        .location
        .as_ref()
        .strip_prefix(root.as_ref())
        .unwrap_or_default();
    let (folders, name) = relative.rsplit_once('/').unwrap_or(("", relative));
    let is_leftover = |name: &str| {
        let is_data = name.contains('=') || name.ends_with(".parquet");
        !is_data && LEFTOVERS.iter().any(|start| name.starts_with(start))
    };
    let is_hidden = name.starts_with(['_', '.']);
    if folders.split('/').any(is_leftover)
        || is_leftover(name)
        || (is_hidden && (file.size == 0 || name.ends_with(".crc")))
        || name.ends_with("_$folder$")
    {
        Role::Leftover
    } else if is_hidden {
        Role::Doubtful
    } else {
        Role::Data
    }
}

/// A pattern in a URL's path.
#[derive(Debug, Clone)]
pub(in crate::planning) struct Glob {
    /// The folder before the first wildcard.
    pub(in crate::planning) root: Path,
    whole: Pattern,
    /// Up to the first `**`.
    levels: Vec<Pattern>,
}

impl Glob {
    /// `None` if the path has no wildcard. DataFusion finds those of local paths itself.
    pub(in crate::planning) fn of(url: &ListingTableUrl) -> Option<Result<Self>> {
        let path = match url.get_url().query() {
            _ if url.scheme() == "file" => return None,
            Some(rest) if !url.scheme().starts_with("http") => {
                let is_in_folder = url.is_collection() && !url.prefix().is_root();
                format!(
                    "{}{}?{rest}",
                    url.prefix(),
                    if is_in_folder { "/" } else { "" }
                )
            }
            _ => url.prefix().to_string(),
        };
        let fixed = path[..path.find(['*', '?', '['])?]
            .rfind('/')
            .map_or(0, |slash| slash + 1);
        let (root, pattern) = (&path[..fixed], path[fixed..].trim_end_matches('/'));
        let invalid =
            |error: &dyn std::fmt::Display| plan_datafusion_err!("Invalid glob in {url}: {error}");
        let parse = |pattern| Pattern::new(pattern).map_err(|error| invalid(&error));
        let levels = pattern.split('/').take_while(|level| *level != "**");
        Some((|| {
            Ok(Self {
                root: Path::parse(root).map_err(|error| invalid(&error))?,
                whole: parse(pattern)?,
                levels: levels.map(parse).collect::<Result<_>>()?,
            })
        })())
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a str {
        let relative = path.as_ref().strip_prefix(self.root.as_ref());
        relative.unwrap_or_default().trim_start_matches('/')
    }

    /// The folder that holds the first `name=value` folder of `file`.
    pub(super) fn partition_root(&self, file: &Path) -> Path {
        let fixed = self.root.parts_count();
        let depth = (file.parts().skip(fixed)).position(|name| name.as_ref().contains('='));
        file.parts().take(fixed + depth.unwrap_or(0)).collect()
    }

    pub(super) fn may_match_within(&self, folder: &Path) -> bool {
        let mut levels = self.relative(folder).split('/').zip(&self.levels);
        levels.all(|(name, level)| level.matches(name))
    }

    /// Whether it matches `file`, or a folder of which a table would have `file`.
    pub(super) fn matches(&self, file: &Path, ignores_subfolders: bool) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let relative = self.relative(file);
        let ends = relative.match_indices('/').map(|(slash, _)| slash);
        ends.chain([relative.len()]).any(|end| {
            let plain = relative[end..]
                .split('/')
                .skip(1)
                .filter(|name| !name.contains('='));
            (!ignores_subfolders || plain.count() <= 1)
                && self.whole.matches_with(&relative[..end], options)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_are_known_by_name_and_other_hidden_files_by_content() {
        for (name, size, role) in [
            ("_SUCCESS", 9, Role::Leftover),
            ("d=1/.part-0.parquet.crc", 9, Role::Leftover),
            ("_temporary/0/d=1/part-0.parquet", 9, Role::Leftover),
            ("d=1_$folder$", 0, Role::Leftover),
            ("_part-0.parquet", 9, Role::Doubtful),
            ("_metadata_2026.parquet", 9, Role::Doubtful),
            ("_metadata_day=1/part-0.parquet", 9, Role::Data),
            ("notes.txt", 9, Role::Data),
        ] {
            let file = ObjectMeta {
                location: Path::parse(format!("_temporary/t/{name}")).unwrap(),
                last_modified: Default::default(),
                size,
                e_tag: None,
                version: None,
            };
            assert_eq!(role_of(&file, &"_temporary/t".into()), role, "{name}");
        }
    }

    #[test]
    fn a_glob_takes_files_and_folders_below_its_fixed_prefix() {
        for (pattern, file, is_taken) in [
            ("t/0?.parquet", "t/01.parquet", true),
            ("t/??.parquet", "t/01.parquet", true),
            ("t/*.parquet", "t/d=1/01.parquet", false),
            ("t/**/*.parquet", "t/a/b/01.parquet", true),
            ("t/m=0[1-3]/", "t/m=02/d=1/01.parquet", true),
            ("t/m=0[1-3]/", "t/m=02/old/01.parquet", false),
            ("t/m=0[1-3]/*/*", "t/m=04/d=1/01.parquet", false),
        ] {
            let url = ListingTableUrl::parse(format!("s3://b/{pattern}")).unwrap();
            let glob = Glob::of(&url).unwrap().unwrap();
            assert_eq!(glob.root.as_ref(), "t");
            assert_eq!(
                glob.matches(&Path::parse(file).unwrap(), true),
                is_taken,
                "{pattern} {file}"
            );
        }
    }
}
