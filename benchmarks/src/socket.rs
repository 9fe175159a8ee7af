//! A read-only S3 endpoint on loopback, with a remote store's delays.
//!
//! Unlike the simulated store it paces bodies as they are sent, so an engine
//! that decodes from a response in progress keeps that advantage.

mod bucket;
mod connection;
mod listing;
mod pacing;
#[cfg(test)]
mod tests;
mod tls;

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{mem, thread};

use anyhow::{Context, Result, bail};
use rustls::ServerConfig;
use socket2::{Domain, Type};
use url::Url;

use crate::protocol::Traffic;
use crate::store::Store;
pub(crate) use bucket::BUCKET;
use bucket::{Body, Bucket};
use connection::Connection;
use pacing::Pacer;
use tls::Certificate;

pub(crate) struct Socket {
    address: SocketAddr,
    certificate: Option<Certificate>,
    server: Arc<Server>,
}

struct Server {
    bucket: Bucket,
    pacer: Pacer,
    tls: Option<Arc<ServerConfig>>,
    traffic: Mutex<Traffic>,
}

impl Socket {
    /// Serves the files in `root` until the process ends.
    pub(crate) fn serve(root: PathBuf, store: Store) -> Result<Self> {
        let pacer = match store {
            Store::Simulated(network) => Pacer::new(network).map(|pacer| (pacer, network.tls)),
            Store::Real => None,
        };
        let Some((pacer, has_tls)) = pacer else {
            bail!(
                "the socket can't simulate {store}: expected none, fixed:MS, s3, s3-express or aws"
            );
        };
        let certificate = has_tls.then(Certificate::new).transpose()?;
        let server = Arc::new(Server {
            bucket: Bucket::new(root),
            pacer,
            tls: certificate.as_ref().map(Certificate::server).transpose()?,
            traffic: Mutex::default(),
        });
        let listener = socket2::Socket::new(Domain::IPV4, Type::STREAM, None)?;
        listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        // Engines open hundreds of connections at once, and a dropped SYN costs a second.
        listener.listen(4096)?;
        let listener = TcpListener::from(listener);
        let socket = Self {
            address: listener.local_addr()?,
            certificate,
            server: Arc::clone(&server),
        };
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let server = Arc::clone(&server);
                // An error is a client that hung up, as one does to cancel a request.
                thread::spawn(move || server.converse(connection));
            }
        });
        Ok(socket)
    }

    pub(crate) fn endpoint(&self) -> String {
        match self.certificate {
            Some(_) => format!("https://{}", self.address),
            None => format!("http://{}", self.address),
        }
    }

    /// The PEM file that a client has to trust, if the socket speaks TLS.
    pub(crate) fn certificate(&self) -> Option<PathBuf> {
        self.certificate.as_ref().map(Certificate::file)
    }

    /// The `s3:` URL under which a `file:` URL is served.
    pub(crate) fn url_of(&self, location: &str) -> Result<String> {
        let root = Url::from_directory_path(&self.server.bucket.root).ok();
        let key = root.and_then(|root| location.strip_prefix(root.as_str()));
        Ok(format!(
            "s3://{BUCKET}/{}",
            key.with_context(|| format!("{location} is outside DATA_DIR"))?
        ))
    }

    /// The traffic since the last call.
    pub(crate) fn take_traffic(&self) -> Traffic {
        mem::take(&mut self.server.traffic())
    }
}

impl Server {
    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().expect("nothing panics under the lock")
    }

    fn converse(&self, stream: TcpStream) -> Result<()> {
        self.traffic().connections += 1;
        self.pacer.wait_for_connection();
        let mut input = BufReader::new(Connection::new(stream, self.tls.clone())?);
        loop {
            let head = read_head(&mut input)?;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut headers);
            request.parse(&head)?;
            let response = self.bucket.respond(&request)?;
            let has_body = request.method != Some("HEAD");
            match response.body {
                Body::File(..) if has_body => self.traffic().gets += 1,
                _ => self.traffic().other_requests += 1,
            }
            self.traffic().lists += u64::from(response.listed_keys.is_some());
            self.pacer
                .wait_for_first_byte(response.listed_keys.unwrap_or_default());
            let connection = input.get_mut();
            connection.send(response.head().as_bytes())?;
            match response.body {
                _ if !has_body => {}
                Body::Text(text) => connection.send(text.as_bytes())?,
                Body::File(file, range) => {
                    self.pacer.send(connection, &file, range, |bytes| {
                        self.traffic().bytes += bytes
                    })?;
                }
            }
        }
    }
}

fn read_head(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if input.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}
