//! The HTTP client of every store. It counts, and makes failures say what happened.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io, iter};

use async_trait::async_trait;
use http::StatusCode;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};

use super::{Counters, Link};

/// How long a server that has never answered may refuse connections. One that
/// has answered may be restarting, and gets all of `object_store`'s retries.
const PATIENCE: Duration = Duration::from_secs(1);

/// What has been seen of one store's server.
#[derive(Debug, Default)]
pub(super) struct Server {
    has_answered: AtomicBool,
    first_refusal: OnceLock<Instant>,
    /// Where S3 has said that the bucket is, in turning a request away.
    pub(super) region: OnceLock<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Connector {
    pub(super) counters: Arc<Counters>,
    pub(super) server: Arc<Server>,
    pub(super) link: Option<Link>,
    /// Which credentials the requests carry, in words that give no secret away.
    pub(super) credentials: String,
}

impl Connector {
    pub(super) fn signing_with(self, credentials: impl Into<String>) -> Self {
        Self {
            credentials: credentials.into(),
            ..self
        }
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = HttpClient::new(Client {
            inner: ReqwestConnector::default().connect(options)?,
            connector: self.clone(),
        });
        Ok(match &self.link {
            Some(link) => link.client(client),
            None => client,
        })
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
    connector: Connector,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Connector {
            counters, server, ..
        } = &self.connector;
        let requests = counters.of(&request);
        requests.fetch_add(1, Relaxed);
        let response = self.inner.execute(request).await.map_err(|error| {
            if error.kind() == HttpErrorKind::Connect {
                requests.fetch_sub(1, Relaxed);
            }
            self.explain_failure(error)
        })?;
        server.has_answered.store(true, Relaxed);
        let response = response.map(|body| counted(body, Arc::clone(counters)));
        let status = response.status();
        if (status.is_redirection() || status == StatusCode::BAD_REQUEST)
            && let Some(Ok(region)) =
                (response.headers().get("x-amz-bucket-region")).map(|r| r.to_str())
        {
            server.region.get_or_init(|| region.to_owned());
        }
        match status {
            StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                self.explain_refusal(response).await
            }
            _ => Ok(response),
        }
    }
}

impl Client {
    fn explain_failure(&self, error: HttpError) -> HttpError {
        let server = &self.connector.server;
        let is_refused = (causes(&error).filter_map(|cause| cause.downcast_ref::<io::Error>()))
            .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
        let is_down = is_refused
            && !server.has_answered.load(Relaxed)
            && server.first_refusal.get_or_init(Instant::now).elapsed() > PATIENCE;
        // `Unknown` is never retried.
        let kind = if is_down {
            HttpErrorKind::Unknown
        } else {
            error.kind()
        };
        HttpError::new(kind, RootCause(error))
    }

    /// Keeps only the code and the message of an XML body: S3 echoes tokens and signatures in the rest.
    async fn explain_refusal(&self, response: HttpResponse) -> Result<HttpResponse, HttpError> {
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let body = String::from_utf8_lossy(&body);
        let gist = Vec::from_iter(
            ["Code", "Message"]
                .iter()
                .filter_map(|tag| element(&body, tag)),
        );
        let mut text = if gist.is_empty() {
            body.to_string()
        } else {
            gist.join(": ")
        };
        if let Some(link) = &self.connector.link {
            text = link.redact(text);
        }
        if head.status != StatusCode::BAD_REQUEST || text.contains("Token") {
            text += &format!(" (sent with {})", self.connector.credentials);
        }
        Ok(HttpResponse::from_parts(head, text.into()))
    }
}

fn counted(body: HttpResponseBody, counters: Arc<Counters>) -> HttpResponseBody {
    HttpResponseBody::new(body.map_frame(move |frame| {
        let bytes = frame.data_ref().map_or(0, |data| data.len());
        counters.bytes.fetch_add(bytes as u64, Relaxed);
        frame
    }))
}

fn element<'a>(xml: &'a str, tag: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{tag}>"))?;
    Some(rest.split_once(&format!("</{tag}>"))?.0)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Shows the last of an error's causes. The first only says "error sending request".
#[derive(Debug)]
struct RootCause(HttpError);

impl fmt::Display for RootCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        causes(&self.0)
            .last()
            .map_or(Ok(()), |cause| write!(f, "{cause}"))
    }
}

impl Error for RootCause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}
