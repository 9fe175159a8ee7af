//! As much of S3 as a scan needs, on loopback. It is also the shell's proxy, and forwards nothing.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use url::Url;

use crate::session::proxy;

#[derive(Default)]
pub(crate) struct Store {
    /// By `bucket/key`.
    pub(crate) objects: BTreeMap<String, Vec<u8>>,
    pub(crate) latency: Duration,
    /// Every request gets status 400 with this message.
    pub(crate) refusal: Option<&'static str>,
    /// A request whose head lacks this text gets status 403, and is quoted in the answer.
    pub(crate) password: Option<&'static str>,
    /// A request that is signed for another region is turned away.
    pub(crate) region: Option<&'static str>,
}

/// What a store has served.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Served {
    pub(crate) lists: usize,
    pub(crate) gets: usize,
    pub(crate) heads: usize,
    pub(crate) bytes: usize,
}

#[derive(Default)]
struct Log {
    strays: Vec<String>,
    served: Served,
}

/// A store that answers until the process ends.
pub(crate) struct Server {
    pub(crate) url: String,
    log: Arc<Mutex<Log>>,
}

impl Server {
    /// Gives the shell keys and a proxy, but no endpoint or region.
    pub(crate) fn admit<'a>(&self, shell: &'a mut Command) -> &'a mut Command {
        shell.envs(proxy(&self.url)).envs([
            ("AWS_ACCESS_KEY_ID", "test-user"),
            ("AWS_SECRET_ACCESS_KEY", "test-password"),
            ("AWS_ALLOW_HTTP", "true"),
        ])
    }

    /// The target of each request that was meant for another host.
    pub(crate) fn strays(&self) -> Vec<String> {
        self.log.lock().unwrap().strays.clone()
    }

    /// Makes this the shell's S3.
    pub(crate) fn serve<'a>(&self, shell: &'a mut Command) -> &'a mut Command {
        self.admit(shell)
            .envs([("AWS_ENDPOINT", &*self.url), ("AWS_REGION", "us-east-1")])
    }

    /// Since the last call.
    pub(crate) fn served(&self) -> Served {
        std::mem::take(&mut self.log.lock().unwrap().served)
    }
}

impl Served {
    fn add(&mut self, request: &str, bytes: usize) {
        self.bytes += bytes;
        *match request {
            _ if request.contains("list-type") => &mut self.lists,
            _ if request.starts_with("HEAD") => &mut self.heads,
            _ => &mut self.gets,
        } += 1;
    }
}

struct Response {
    status: u16,
    headers: String,
    body: Vec<u8>,
}

impl Response {
    fn text(status: u16, body: &str) -> Self {
        Self {
            status,
            headers: String::new(),
            body: body.into(),
        }
    }
}

impl Store {
    pub(crate) fn start(self) -> Server {
        // This process holds the other end of every socket of every shell.
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let log = Arc::default();
        let shared = Arc::new((self, Arc::clone(&log)));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                thread::spawn(move || shared.0.converse(&socket, &shared.1));
            }
        });
        Server { url, log }
    }

    /// Never hangs up first, so that idle sockets count against the client's limit.
    fn converse(&self, mut socket: &TcpStream, log: &Mutex<Log>) -> io::Result<()> {
        let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
        while let Some(request) = lines.next() {
            let mut words = request.split(' ');
            let (method, target) = (words.next().unwrap(), words.next().unwrap());
            let fields = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
            let range = fields
                .iter()
                .find_map(|line| line.strip_prefix("range: bytes="));
            let Response {
                status,
                headers,
                body,
            } = if target.starts_with('/') {
                thread::sleep(self.latency);
                let refusal = self.check(&format!("{request} {}", fields.join(" ")));
                refusal.unwrap_or_else(|| self.respond(target, range))
            } else {
                log.lock().unwrap().strays.push(target.to_owned());
                Response::text(403, "")
            };
            let head = format!(
                "HTTP/1.1 {status} \r\n{headers}content-length: {}\r\n\r\n",
                body.len()
            );
            let body = if method == "HEAD" { &[][..] } else { &body };
            log.lock().unwrap().served.add(&request, body.len());
            socket.write_all(&[head.as_bytes(), body].concat())?;
        }
        Ok(())
    }

    fn check(&self, head: &str) -> Option<Response> {
        if self
            .password
            .is_some_and(|password| !head.contains(password))
        {
            let line = head.split(" HTTP/").next().unwrap();
            let xml = format!(
                "<Code>AccessDenied</Code><Message>{line}</Message><Request>{head}</Request>"
            );
            return Some(Response::text(403, &xml));
        }
        let region = self
            .region
            .filter(|region| !head.contains(&format!("/{region}/s3/")))?;
        Some(Response {
            headers: format!("x-amz-bucket-region: {region}\r\n"),
            ..Response::text(301, "")
        })
    }

    fn respond(&self, target: &str, range: Option<&str>) -> Response {
        if let Some(message) = self.refusal {
            return Response::text(400, &format!("<Error><Message>{message}</Message></Error>"));
        }
        let url = Url::parse(&format!("http://127.0.0.1{target}")).unwrap();
        let path = object_store::path::Path::from_url_path(url.path()).unwrap();
        let path = path.as_ref();
        let query: BTreeMap<_, _> = url.query_pairs().collect();
        if query.contains_key("list-type") {
            let parameter = |name| query.get(name).map_or("", |value| value);
            return self.list(path, parameter("prefix"), parameter("start-after"));
        }
        match self.objects.get(path) {
            Some(object) => get(object, range),
            None => Response::text(404, ""),
        }
    }

    /// One page, and no folders.
    fn list(&self, bucket: &str, prefix: &str, after: &str) -> Response {
        let mut xml = String::new();
        for (path, object) in &self.objects {
            let (owner, key) = path.split_once('/').unwrap();
            if owner == bucket && key.starts_with(prefix) && key > after {
                xml += &format!(
                    "<Contents><Key>{key}</Key><Size>{}</Size><ETag>\"1\"</ETag>\
                     <LastModified>2001-01-01T00:00:00Z</LastModified></Contents>",
                    object.len()
                );
            }
        }
        Response::text(200, &format!("<ListBucketResult>{xml}</ListBucketResult>"))
    }
}

fn get(object: &[u8], range: Option<&str>) -> Response {
    let size = object.len();
    let mut headers = "etag: \"1\"\r\nlast-modified: Mon, 01 Jan 2001 00:00:00 GMT\r\n".to_owned();
    let Some((from, to)) = range.and_then(|range| range.split_once('-')) else {
        return Response {
            status: 200,
            headers,
            body: object.to_vec(),
        };
    };
    let (from, to) = match (from.parse(), to.parse()) {
        (Ok(from), to) => (from, to.unwrap_or(size).min(size - 1)),
        (Err(_), suffix) => (size.saturating_sub(suffix.unwrap()), size - 1),
    };
    headers += &format!("content-range: bytes {from}-{to}/{size}\r\n");
    Response {
        status: 206,
        headers,
        body: object[from..=to].to_vec(),
    }
}
