//! Wildcards in a table's URL.

use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use glob::{MatchOptions, Pattern};
use object_store::path::Path;
use percent_encoding::percent_decode_str;

use super::rule::is_hidden;

#[derive(Debug, Clone)]
pub(super) struct Glob {
    /// The folder before the first wildcard.
    pub(super) root: Path,
    whole: Pattern,
    /// Up to the first `**`.
    levels: Vec<Pattern>,
    /// A local path, in which DataFusion has found the pattern, and matches it past partition folders.
    local: Option<ListingTableUrl>,
}

impl Glob {
    /// `None` if the path has no wildcard.
    pub(super) fn of(url: &ListingTableUrl) -> Option<Result<Self>> {
        if let Some(pattern) = url.get_glob() {
            let glob = Self::new(url, url.prefix().as_ref(), pattern.as_str());
            let local = Some(url.clone());
            return Some(glob.map(|glob| Self { local, ..glob }));
        }
        let path = match Self::after_question_mark(url) {
            Some(rest) => {
                let is_in_folder = url.is_collection() && !url.prefix().is_root();
                let slash = if is_in_folder { "/" } else { "" };
                let rest = percent_decode_str(rest).decode_utf8_lossy();
                format!("{}{slash}?{rest}", url.prefix())
            }
            None => url.prefix().to_string(),
        };
        let fixed = path[..path.find(['*', '?', '['])?]
            .rfind('/')
            .map_or(0, |slash| slash + 1);
        Some(Self::new(url, &path[..fixed], &path[fixed..]))
    }

    /// A URL's path ends at a `?`. Only on a web server is the rest a query.
    fn after_question_mark(url: &ListingTableUrl) -> Option<&str> {
        (url.get_url().query()).filter(|_| !url.scheme().starts_with("http"))
    }

    /// Whether the path has a wildcard that no folder's name is likely to have, unlike `[`.
    pub(super) fn is_meant(url: &ListingTableUrl) -> bool {
        !Self::may_be_a_name(url) || url.prefix().as_ref().contains('*')
    }

    /// Whether a file or a folder could have the URL's path as its very name.
    pub(super) fn may_be_a_name(url: &ListingTableUrl) -> bool {
        url.get_glob().is_none() && Self::after_question_mark(url).is_none()
    }

    fn new(url: &ListingTableUrl, root: &str, pattern: &str) -> Result<Self> {
        let invalid =
            |error: &dyn std::fmt::Display| plan_datafusion_err!("Invalid glob in {url}: {error}");
        let parse = |pattern| Pattern::new(pattern).map_err(|error| invalid(&error));
        let pattern = pattern.trim_end_matches('/');
        let levels = pattern.split('/').take_while(|level| *level != "**");
        Ok(Self {
            root: Path::parse(root).map_err(|error| invalid(&error))?,
            whole: parse(pattern)?,
            levels: levels.map(parse).collect::<Result<_>>()?,
            local: None,
        })
    }

    pub(super) fn pattern(&self) -> &str {
        self.whole.as_str()
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a str {
        let relative = path.as_ref().strip_prefix(self.root.as_ref());
        relative.unwrap_or_default().trim_start_matches('/')
    }

    /// Whether a level asks for the hidden folder `name`, as `_raw*` does and `*` doesn't.
    pub(super) fn names_hidden(&self, name: &str) -> bool {
        let mut levels = self.pattern().split('/').filter(|level| is_hidden(level));
        levels.any(|level| Pattern::new(level).is_ok_and(|level| level.matches(name)))
    }

    pub(super) fn may_match_within(&self, folder: &Path) -> bool {
        let mut levels = self.relative(folder).split('/').zip(&self.levels);
        self.local.is_some() || levels.all(|(name, level)| level.matches(name))
    }

    /// Whether it matches `file`, or a folder of which a table would have `file`.
    pub(super) fn matches(&self, file: &Path, ignores_subfolders: bool) -> bool {
        if (self.local.as_ref()).is_some_and(|url| url.contains(file, true)) {
            return true;
        }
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
    fn a_glob_takes_files_and_folders_below_its_fixed_prefix() {
        for (pattern, file, is_taken) in [
            ("t/0?.parquet", "t/01.parquet", true),
            ("t/??.parquet", "t/01.parquet", true),
            ("t/m=0?/New York/*", "t/m=01/New York/a", true),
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
