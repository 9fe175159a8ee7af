//! The part of S3's protocol that reading Parquet takes: GET, HEAD and ListObjectsV2.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use httparse::Request;
use percent_encoding::percent_decode_str;
use url::form_urlencoded;

pub(super) const BUCKET: &str = "bench";
/// Files don't change during a run, so all can have one version and one date.
const ETAG: &str = "\"0123456789abcdef0123456789abcdef\"";
const HTTP_DATE: &str = "Wed, 01 Jan 2025 00:00:00 GMT";
const ISO_DATE: &str = "2025-01-01T00:00:00.000Z";
const KEYS_PER_PAGE: usize = 1000;

pub(super) struct Bucket(pub(super) PathBuf);

pub(super) struct Response {
    status: &'static str,
    headers: String,
    pub(super) body: Body,
}

pub(super) enum Body {
    Text(String),
    File(File, Range<u64>),
}

impl Response {
    fn xml(status: &'static str, xml: &str) -> Self {
        let body = Body::Text(format!(r#"<?xml version="1.0" encoding="UTF-8"?>{xml}"#));
        Self {
            status,
            headers: "Content-Type: application/xml\r\n".to_owned(),
            body,
        }
    }

    fn error(status: &'static str, code: &str) -> Self {
        Self::xml(status, &format!("<Error><Code>{code}</Code></Error>"))
    }

    pub(super) fn head(&self) -> String {
        let length = match &self.body {
            Body::Text(text) => text.len() as u64,
            Body::File(_, range) => range.end - range.start,
        };
        format!(
            "HTTP/1.1 {}\r\n{}Content-Length: {length}\r\n\r\n",
            self.status, self.headers
        )
    }
}

impl Bucket {
    pub(super) fn respond(&self, request: &Request<'_, '_>) -> Result<Response> {
        if !matches!(request.method, Some("GET" | "HEAD")) {
            return Ok(Response::error(
                "405 Method Not Allowed",
                "MethodNotAllowed",
            ));
        }
        let target = request.path.context("the request has no target")?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let path = percent_decode_str(path).decode_utf8()?;
        match path
            .strip_prefix(&format!("/{BUCKET}"))
            .map(|key| key.trim_start_matches('/'))
        {
            None => Ok(Response::error("404 Not Found", "NoSuchBucket")),
            Some("") => self.list(query),
            Some(key) => {
                let range = request
                    .headers
                    .iter()
                    .find(|header| header.name.eq_ignore_ascii_case("range"));
                self.get(
                    key,
                    range
                        .map(|header| str::from_utf8(header.value))
                        .transpose()?,
                )
            }
        }
    }

    /// `None` for a key that would lead out of the bucket.
    fn path_of(&self, key: &str) -> Option<PathBuf> {
        let is_plain = Path::new(key)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        is_plain.then(|| self.0.join(key))
    }

    fn get(&self, key: &str, range: Option<&str>) -> Result<Response> {
        let Some(path) = self.path_of(key).filter(|path| path.is_file()) else {
            return Ok(Response::error("404 Not Found", "NoSuchKey"));
        };
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut headers =
            format!("ETag: {ETAG}\r\nLast-Modified: {HTTP_DATE}\r\nAccept-Ranges: bytes\r\n");
        let (status, range) = match range.map(|range| resolve(range, size)) {
            None => ("200 OK", 0..size),
            Some(None) => return Ok(Response::error("416 Range Not Satisfiable", "InvalidRange")),
            Some(Some(range)) => {
                write!(
                    headers,
                    "Content-Range: bytes {}-{}/{size}\r\n",
                    range.start,
                    range.end - 1
                )?;
                ("206 Partial Content", range)
            }
        };
        Ok(Response {
            status,
            headers,
            body: Body::File(file, range),
        })
    }

    fn list(&self, query: &str) -> Result<Response> {
        let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
        let (prefix, is_shallow) = (parameter("prefix"), !parameter("delimiter").is_empty());
        let mut keys = BTreeSet::new();
        self.find_keys(
            &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)],
            is_shallow,
            &mut keys,
        );
        let after = parameter("continuation-token").max(parameter("start-after"));
        let mut keys = keys
            .iter()
            .filter(|key| key.starts_with(prefix) && key.as_str() > after);
        let page: Vec<_> = keys.by_ref().take(KEYS_PER_PAGE).collect();

        let mut xml = format!(
            "<ListBucketResult><Name>{BUCKET}</Name><KeyCount>{}</KeyCount>",
            page.len()
        );
        match page.last().filter(|_| keys.next().is_some()) {
            Some(last) => write!(
                xml,
                "<IsTruncated>true</IsTruncated><NextContinuationToken>{}</NextContinuationToken>",
                escaped(last)
            )?,
            None => xml += "<IsTruncated>false</IsTruncated>",
        }
        let (folders, files): (Vec<_>, Vec<_>) =
            page.into_iter().partition(|key| key.ends_with('/'));
        for key in files {
            let size = fs::metadata(self.0.join(key))?.len();
            write!(
                xml,
                "<Contents><Key>{}</Key><LastModified>{ISO_DATE}</LastModified>",
                escaped(key)
            )?;
            write!(xml, "<ETag>{ETAG}</ETag><Size>{size}</Size></Contents>")?;
        }
        for key in folders {
            write!(
                xml,
                "<CommonPrefixes><Prefix>{}</Prefix></CommonPrefixes>",
                escaped(key)
            )?;
        }
        Ok(Response::xml("200 OK", &(xml + "</ListBucketResult>")))
    }

    /// A shallow search gives a subfolder as one key, with a slash at its end.
    fn find_keys(&self, folder: &str, is_shallow: bool, keys: &mut BTreeSet<String>) {
        let entries = self
            .path_of(folder)
            .and_then(|path| fs::read_dir(path).ok());
        for entry in entries.into_iter().flatten().flatten() {
            let key = format!("{folder}{}", entry.file_name().to_string_lossy());
            match (entry.path().is_dir(), is_shallow) {
                (true, false) => self.find_keys(&(key + "/"), false, keys),
                (true, true) => keys.extend([key + "/"]),
                (false, _) => keys.extend([key]),
            }
        }
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// The bytes that a `Range` header selects from `size`, if any.
fn resolve(header: &str, size: u64) -> Option<Range<u64>> {
    let range = match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => size.saturating_sub(suffix.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    };
    (!range.is_empty()).then_some(range)
}
