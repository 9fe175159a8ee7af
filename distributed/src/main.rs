//! Runs TPC-H on two worker processes over an S3 endpoint, and holds them to one node's answers.

mod checks;
mod cluster;
mod tpch;

use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use readahead_sim::{Profile, SimStore};
use url::Url;

#[global_allocator]
static ALLOCATOR: readahead_allocator::MiMalloc = readahead_allocator::MiMalloc;

/// Checks and times read-ahead on a cluster. The AWS_* variables give the endpoint.
#[derive(Parser)]
#[command(name = "ci/distributed", bin_name = "ci/distributed")]
struct Options {
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 0.02)]
    scale: f64,
    /// The delay that each process adds to its requests
    #[arg(long, default_value = "fixed:50")]
    latency: Profile,
    /// Where the tables are written
    #[arg(long, default_value = "s3://readahead")]
    bucket: Url,
    #[arg(long, hide = true)]
    worker: bool,
}

impl Options {
    fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        let bucket = AmazonS3Builder::from_env().with_url(self.bucket.as_str());
        Ok(Arc::new(bucket.build()?))
    }

    fn delayed_store(&self) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(SimStore::new(self.store()?, self.latency)))
    }
}

fn main() -> Result<()> {
    readahead_allocator::keep_freed_memory();
    run()
}

#[tokio::main]
async fn run() -> Result<()> {
    let options = Options::parse();
    if options.worker {
        cluster::serve(&options).await
    } else {
        checks::run(&options).await
    }
}
