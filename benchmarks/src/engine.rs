//! The things that are timed, and the processes in which they run.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fmt, fs, thread};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use datafusion_readahead::Policy;
use serde::Serialize;

use crate::protocol::{Query, Reply, Setup};
use crate::socket::Socket;

const PEERS: [&str; 3] = ["polars", "duckdb", "clickhouse"];
const PEERS_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
const PULL_REQUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pull-request/worker.sh");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Engine {
    Ours(Policy),
    Peer(&'static str),
    /// The default policy, built on the first part of the patch series alone.
    PullRequest,
}

impl Engine {
    pub(crate) const OFF: Self = Self::Ours(Policy::Off);

    /// In the order of reports.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Policy::ALL
            .iter()
            .copied()
            .map(Self::Ours)
            .chain(PEERS.map(Self::Peer))
            .chain([Self::PullRequest])
    }

    /// Parses the name of any engine but a peer.
    pub(crate) fn ours(name: &str) -> Result<Self> {
        let engine = name.to_lowercase().parse()?;
        ensure!(!matches!(engine, Self::Peer(_)), "`peers` runs {name}");
        Ok(engine)
    }

    pub(crate) fn install(self) -> Result<()> {
        let (script, argument) = match self {
            Self::Ours(_) => return Ok(()),
            Self::Peer(name) => (Path::new(PEERS_FOLDER).join("install.sh"), name),
            Self::PullRequest => (PULL_REQUEST.into(), "build"),
        };
        let status = Command::new(script).arg(argument).status()?;
        ensure!(status.success(), "cannot install {self}");
        Ok(())
    }

    fn command(self) -> Result<Command> {
        let folder = Path::new(PEERS_FOLDER);
        let mut command = Command::new(match self {
            Self::Ours(_) => env::current_exe()?,
            Self::PullRequest => PULL_REQUEST.into(),
            Self::Peer(name) => folder.join(".env").join(name).join("bin/python"),
        });
        match self {
            Self::Ours(_) | Self::PullRequest => command.arg("worker"),
            Self::Peer(name) => command.arg(folder.join("worker.py")).arg(name),
        };
        Ok(command)
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PullRequest => f.pad("pull_request"),
            Self::Ours(policy) => policy.fmt(f),
            Self::Peer(name) => f.pad(name),
        }
    }
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all()
            .find(|engine| engine.to_string() == name)
            .with_context(|| {
                let names: Vec<_> = Self::all().map(|engine| engine.to_string()).collect();
                format!("expected one of {}", names.join(", "))
            })
    }
}

/// An engine's process with its tables open. Dropping it ends the process.
pub(crate) struct Worker {
    child: Child,
    replies: Receiver<String>,
    timeout: Duration,
}

impl Worker {
    /// Also returns what it cost to open the tables. S3 is at `socket`, if that is given.
    pub(crate) fn start(
        engine: Engine,
        setup: &Setup,
        socket: Option<&Socket>,
        timeout: Duration,
    ) -> Result<(Self, Reply)> {
        let mut command = engine.command()?;
        if let Some(socket) = socket {
            aim_at(&mut command, socket);
        }
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {engine}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });

        let mut setup = setup.clone();
        if let Engine::Ours(policy) = engine {
            setup
                .settings
                .push(("readahead.policy".to_owned(), policy.to_string()));
        }
        if matches!(engine, Engine::OFF | Engine::PullRequest) {
            (setup.settings).push(("readahead.tables".to_owned(), "stock".to_owned()));
        }
        let mut worker = Self {
            child,
            replies,
            timeout,
        };
        let opened = worker.ask(&setup)?;
        Ok((worker, opened))
    }

    pub(crate) fn run(&mut self, query: &Query) -> Result<Reply> {
        let mut reply = self.ask(query)?;
        reply.figures.peak_rss_bytes = self.take_peak_rss();
        Ok(reply)
    }

    fn ask(&mut self, request: &impl Serialize) -> Result<Reply> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input, "{}", serde_json::to_string(request)?).context("the process has ended")?;
        match self.replies.recv_timeout(self.timeout) {
            Ok(line) => serde_json::from_str::<Result<Reply, String>>(&line)?
                .map_err(|error| anyhow!(error)),
            Err(RecvTimeoutError::Timeout) => bail!("no answer within {:?}", self.timeout),
            Err(RecvTimeoutError::Disconnected) => {
                bail!("the process ended: {}", self.child.wait()?)
            }
        }
    }

    /// The peak since the last call. Only Linux tells.
    fn take_peak_rss(&self) -> Option<u64> {
        let process = Path::new("/proc").join(self.child.id().to_string());
        let status = fs::read_to_string(process.join("status")).ok()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        fs::write(process.join("clear_refs"), "5").ok()?;
        Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Leaves an S3 client no reason to talk to anything but `socket`.
fn aim_at(command: &mut Command, socket: &Socket) {
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.starts_with("SSL_CERT_") || upper.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_ENDPOINT_URL", socket.endpoint())
        .envs(socket.certificate().map(|file| ("SSL_CERT_FILE", file)))
        .envs([
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "bench"),
            ("AWS_SECRET_ACCESS_KEY", "bench"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
}
