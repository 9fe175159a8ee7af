//! A client's connection, with or without TLS.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// As much as rustls encrypts before it writes.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) enum Connection {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ServerConnection, TcpStream>>),
}

impl Connection {
    pub(super) fn new(stream: TcpStream, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(match tls {
            Some(tls) => Self::Tls(StreamOwned::new(ServerConnection::new(tls)?, stream).into()),
            None => Self::Plain(stream),
        })
    }

    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(stream) => stream.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }

    pub(super) fn send_file(&mut self, mut file: &File, range: Range<u64>) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Self::Plain(stream) = self {
            return send_without_copy(file, range, stream);
        }
        let mut buffer = [0; BUFFER_BYTES];
        file.seek(SeekFrom::Start(range.start))?;
        for start in range.clone().step_by(BUFFER_BYTES) {
            let part = &mut buffer[..BUFFER_BYTES.min((range.end - start) as usize)];
            file.read_exact(part)?;
            self.send(part)?;
        }
        Ok(())
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

/// The server shares the CPU with the engine that is timed.
#[cfg(target_os = "linux")]
fn send_without_copy(file: &File, mut range: Range<u64>, to: &TcpStream) -> io::Result<()> {
    while !range.is_empty() {
        let length = (range.end - range.start) as usize;
        if rustix::fs::sendfile(to, file, Some(&mut range.start), length)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}
