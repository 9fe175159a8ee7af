//! An HTTP URL with a query, such as a presigned one.
//!
//! The engine only sees an alias without the query, so no plan or error can show a signature.
//! Each link is a store of its own, since the query may also choose the file.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderValue, Method, StatusCode};
use object_store::client::{
    HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::path::Path;
use url::Url;

use super::Service;

/// A shorter value of a query is no secret, and might be part of any word.
const SHORTEST_SECRET: usize = 7;

#[derive(Clone)]
pub(super) struct Link {
    pub(super) url: Url,
    pub(super) alias: Url,
}

impl Link {
    pub(super) fn parse(location: &str) -> Option<Self> {
        let mut url = Url::parse(location).ok()?;
        url.set_fragment(None);
        let mut alias = url.clone();
        alias.set_query(None);
        (Service::of(&url) == Some(Service::Http) && url != alias).then_some(Self { url, alias })
    }

    pub(super) fn numbered(mut self, number: usize) -> Self {
        (self.alias.set_username(&format!("link-{number}"))).expect("an HTTP URL has a host");
        self
    }

    pub(super) fn client(&self, inner: HttpClient) -> HttpClient {
        let link = self.clone();
        HttpClient::new(LinkClient { link, inner })
    }

    /// Removes the query's values from what a server has said.
    pub(super) fn redact(&self, text: String) -> String {
        let pairs = self.url.query().unwrap_or_default().split('&');
        let encoded =
            pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value).into());
        let values = encoded.chain(self.url.query_pairs().map(|(_, value)| value));
        values
            .filter(|value| value.len() >= SHORTEST_SECRET)
            .fold(text, |text, value| text.replace(&*value, "..."))
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.alias.as_str())
    }
}

/// Cuts the query from each HTTP or signed URL in an error's message. The parser quotes what it was given.
pub fn without_signatures(message: &str) -> String {
    let ends_url = |c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '`');
    let is_secret = |word: &str| {
        let word = word.to_lowercase();
        let marks = ["http://", "https://", "sig=", "signature="];
        marks.iter().any(|mark| word.contains(mark))
    };
    let cut = |word: &str| match word.split_once('?') {
        Some((url, query)) if is_secret(word) => {
            format!("{url}?...{}", query.trim_start_matches(|c| !ends_url(c)))
        }
        _ => word.to_owned(),
    };
    message.split_inclusive(ends_url).map(cut).collect()
}

#[derive(Debug)]
struct LinkClient {
    link: Link,
    inner: HttpClient,
}

#[async_trait]
impl HttpService for LinkClient {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let path = |encoded| Path::from_url_path(encoded).ok();
        if path(request.uri().path()) != path(self.link.url.path())
            || request.method() == "PROPFIND"
        {
            let mut nothing = HttpResponse::new(Bytes::new().into());
            *nothing.status_mut() = StatusCode::NOT_FOUND;
            return Ok(nothing);
        }
        // The signature covers the path as it was spelled.
        let uri = self.link.url.as_str().parse::<http::Uri>();
        *request.uri_mut() = uri.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        if request.method() != Method::HEAD {
            return self.inner.execute(request).await;
        }
        // It covers the method too.
        *request.method_mut() = Method::GET;
        (request.headers_mut()).insert(RANGE, HeaderValue::from_static("bytes=0-0"));
        as_head(self.inner.execute(request).await?).await
    }
}

/// Turns the answer to a GET of the first byte into that to a HEAD.
async fn as_head(response: HttpResponse) -> Result<HttpResponse, HttpError> {
    let size = match response.status() {
        StatusCode::PARTIAL_CONTENT => (response.headers().get(CONTENT_RANGE))
            .and_then(|range| range.to_str().ok()?.rsplit('/').next()?.parse::<u64>().ok()),
        StatusCode::RANGE_NOT_SATISFIABLE => Some(0),
        _ => return Ok(response),
    };
    let Some(size) = size else {
        let problem = "the server did not give the file's size";
        return Err(HttpError::new_boxed(HttpErrorKind::Decode, problem.into()));
    };
    let (mut head, body) = response.into_parts();
    // A connection is reused only if its body was read.
    body.bytes().await?;
    head.status = StatusCode::OK;
    head.headers.remove(CONTENT_RANGE);
    head.headers.insert(CONTENT_LENGTH, size.into());
    Ok(HttpResponse::from_parts(head, Bytes::new().into()))
}
