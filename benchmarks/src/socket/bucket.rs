//! The part of S3's protocol that reading Parquet takes: GET, HEAD and ListObjectsV2.

use std::fmt::Write;
use std::fs::File;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use httparse::Request;
use percent_encoding::percent_decode_str;

use super::listing::Keys;

pub(crate) const BUCKET: &str = "bench";
/// Files don't change during a run, so all can have one version and one date.
pub(super) const ETAG: &str = "\"0123456789abcdef0123456789abcdef\"";
const HTTP_DATE: &str = "Wed, 01 Jan 2025 00:00:00 GMT";
pub(super) const ISO_DATE: &str = "2025-01-01T00:00:00.000Z";

pub(super) struct Bucket {
    pub(super) root: PathBuf,
    keys: Keys,
}

pub(super) struct Response {
    status: &'static str,
    headers: String,
    pub(super) body: Body,
    /// Set if it is a page of a listing.
    pub(super) listed_keys: Option<usize>,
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
            listed_keys: None,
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
    pub(super) fn new(root: PathBuf) -> Self {
        let keys = Keys::under(&root);
        Self { root, keys }
    }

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
            Some("") => {
                let (xml, keys) = self.keys.page(query)?;
                Ok(Response {
                    listed_keys: Some(keys),
                    ..Response::xml("200 OK", &xml)
                })
            }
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
        is_plain.then(|| self.root.join(key))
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
            listed_keys: None,
        })
    }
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
