//! ListObjectsV2.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::fs;
use std::ops::Bound::{Included, Unbounded};
use std::path::Path;

use url::form_urlencoded;

use super::bucket::{BUCKET, ETAG, ISO_DATE};

pub(super) const KEYS_PER_PAGE: usize = 1000;

/// Each file's size. They are found once, so that a listing costs the server little CPU time.
pub(super) struct Keys(BTreeMap<String, u64>);

/// A file and its size, or the common prefix of several.
type Entry<'a> = (&'a str, Option<u64>);

impl Keys {
    pub(super) fn under(root: &Path) -> Self {
        let mut keys = Self(BTreeMap::new());
        keys.add(root, "");
        keys
    }

    fn add(&mut self, folder: &Path, prefix: &str) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
            match fs::metadata(entry.path()) {
                Ok(found) if found.is_dir() => self.add(&entry.path(), &(key + "/")),
                Ok(found) => self.0.extend([(key, found.len())]),
                Err(_) => {}
            }
        }
    }

    fn entries<'a>(
        &'a self,
        prefix: &'a str,
        delimiter: &'a str,
        after: &'a str,
    ) -> impl Iterator<Item = Entry<'a>> {
        let keys = self
            .0
            .range::<str, _>((Included(prefix.max(after)), Unbounded));
        let mut last = after;
        keys.take_while(move |(key, _)| key.starts_with(prefix))
            .map(
                move |(key, size)| match key[prefix.len()..].find(delimiter) {
                    Some(at) if !delimiter.is_empty() => {
                        (&key[..prefix.len() + at + delimiter.len()], None)
                    }
                    _ => (key.as_str(), Some(*size)),
                },
            )
            .filter(move |(name, _)| {
                let is_new = *name > last;
                last = last.max(name);
                is_new
            })
    }

    /// The XML that answers a URL's `query`, and its number of keys.
    pub(super) fn page(&self, query: &str) -> Result<(String, usize), fmt::Error> {
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
        // A page's token is the last name on the one before.
        let after = parameter("continuation-token").max(parameter("start-after"));
        let most = parameter("max-keys").parse().unwrap_or(KEYS_PER_PAGE);
        let mut entries = self.entries(parameter("prefix"), parameter("delimiter"), after);
        let page: Vec<_> = entries.by_ref().take(most.min(KEYS_PER_PAGE)).collect();

        let mut xml = format!(
            "<ListBucketResult><Name>{BUCKET}</Name><KeyCount>{}</KeyCount>",
            page.len()
        );
        match page.last().filter(|_| entries.next().is_some()) {
            Some((last, _)) => write!(
                xml,
                "<IsTruncated>true</IsTruncated><NextContinuationToken>{}</NextContinuationToken>",
                escaped(last)
            )?,
            None => xml += "<IsTruncated>false</IsTruncated>",
        }
        let mut folders = String::new();
        for &(name, size) in &page {
            let name = escaped(name);
            match size {
                Some(size) => write!(
                    xml,
                    "<Contents><Key>{name}</Key><LastModified>{ISO_DATE}</LastModified>\
                     <ETag>{ETAG}</ETag><Size>{size}</Size></Contents>"
                )?,
                None => write!(
                    folders,
                    "<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
                )?,
            }
        }
        Ok((xml + &folders + "</ListBucketResult>", page.len()))
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_follows_its_prefix_delimiter_and_start() {
        let keys = ["a", "t/d=1/x", "t/d=1/y", "t/d=10/x", "t/e", "u/x"];
        let keys = Keys(keys.map(|key| (key.to_owned(), 1)).into());
        for (prefix, delimiter, after, expected) in [
            ("", "/", "", "a t/ u/"),
            ("t/", "/", "", "t/d=1/ t/d=10/ t/e"),
            ("t/", "/", "t/d=1/", "t/d=10/ t/e"),
            ("t/d=1", "", "", "t/d=1/x t/d=1/y t/d=10/x"),
            ("t/", "", "t/d=1/x", "t/d=1/y t/d=10/x t/e"),
            ("t/", "=", "a", "t/d= t/e"),
            ("t/", "", "u", ""),
        ] {
            let names = keys.entries(prefix, delimiter, after).map(|(name, _)| name);
            assert_eq!(Vec::from_iter(names).join(" "), expected);
        }
    }
}
