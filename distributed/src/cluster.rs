//! A coordinator and its worker processes, on loopback.

use std::env;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{DistributedExt, SessionStateBuilderExt, Worker, WorkerResolver};
use datafusion_readahead::ReadAhead;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use crate::Options;

/// Prints its URL, and serves until its standard input is closed.
pub(crate) async fn serve(options: &Options) -> Result<()> {
    let runtime = Arc::new(RuntimeEnv::default());
    runtime.register_object_store(&options.bucket, options.delayed_store()?);
    let read_ahead = ReadAhead::new();
    let worker = Worker::from_session_builder(move |query| {
        let builder = read_ahead.on_worker(query);
        async move { Ok(builder?.build()) }
    });

    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    println!("http://{}", incoming.local_addr()?);
    let service = worker.with_runtime_env(runtime).into_worker_server();
    let orphaned = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    tokio::select! {
        result = Server::builder().serve_with_incoming(service, incoming) => Ok(result?),
        _ = orphaned => Ok(()),
    }
}

/// A worker process, which is killed on drop.
pub(crate) struct Process {
    child: Child,
    url: Url,
}

impl Process {
    pub(crate) fn start() -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(env::args().skip(1))
            .arg("--worker")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let url = lines.next().context("a worker did not start")??.parse()?;
        Ok(Self { child, url })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> datafusion::common::Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

pub(crate) fn coordinator(options: &Options, workers: &[Process]) -> Result<SessionContext> {
    let urls = workers.iter().map(|worker| worker.url.clone()).collect();
    let builder = SessionStateBuilder::new()
        .with_default_features()
        .with_object_store(&options.bucket, options.delayed_store()?)
        .with_distributed_worker_resolver(Workers(urls))
        .with_distributed_planner()
        // Small, so that tables of any scale are spread over the workers.
        .with_distributed_file_scan_config_bytes_per_partition(
            (options.scale * 1e6) as usize + 1,
        )?;
    Ok(ReadAhead::new().on_coordinator(builder).build().into())
}
