//! A policy of your own, on DataFusion's hooks alone: one GET for each whole file.
//!
//! It suits small files. It has no budget, so don't use it on large ones.
//!
//! `cargo run --example custom_policy`

mod common;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::fetch::{
    FetchPolicy, FileFetcher, ScanFetcher, ScanFiles, SessionFetchPolicy,
};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_datasource::morsel::ScanContext;
use futures::future::BoxFuture;

#[derive(Debug)]
struct WholeFiles;

impl FetchPolicy for WholeFiles {
    fn start_scan(
        &self,
        _: &ScanContext<'_>,
        files: ScanFiles,
    ) -> Result<Option<Arc<dyn ScanFetcher>>> {
        Ok(Some(Arc::new(Scan(Arc::new(files)))))
    }
}

struct Scan(Arc<ScanFiles>);

impl ScanFetcher for Scan {
    fn open_file(&self, file: &PartitionedFile) -> Result<Arc<dyn FileFetcher>> {
        Ok(Arc::new(File(Arc::clone(&self.0), file.clone())))
    }
}

struct File(Arc<ScanFiles>, PartitionedFile);

impl FileFetcher for File {
    fn reader(&self) -> Result<Box<dyn AsyncFileReader + Send>> {
        let (inner, size) = (self.0.reader(self.1.clone())?, self.1.object_meta.size);
        Ok(Box::new(Reader {
            inner,
            size,
            content: Bytes::new(),
        }))
    }
}

struct Reader {
    inner: Box<dyn AsyncFileReader + Send>,
    size: u64,
    content: Bytes,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        Box::pin(async move {
            if self.content.is_empty() {
                println!("fetching all {} bytes", self.size);
                self.content = self.inner.get_bytes(0..self.size).await?;
            }
            Ok(self.content.slice(range.start as usize..range.end as usize))
        })
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.inner.get_metadata(options)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_extension(Arc::new(SessionFetchPolicy(Arc::new(WholeFiles))));
    let ctx = SessionContext::new_with_config(config).enable_url_table();
    common::register_demo_bucket(&ctx).await?;
    let sum = ctx.sql("SELECT sum(id * kind) FROM 's3://demo/events.parquet'");
    sum.await?.show().await
}
