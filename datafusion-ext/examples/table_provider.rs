//! Your own `TableProvider` and `ParquetFileReaderFactory` need no change.
//!
//! `cargo run --example table_provider`

mod common;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use datafusion_readahead::{ReadAhead, ReadAheadExt, ScanMetrics};
use object_store::{ObjectMeta, ObjectStoreExt};

/// Every request goes through a reader from here: one for each request in flight.
#[derive(Debug)]
struct LoggingFactory(DefaultParquetFileReaderFactory);

impl ParquetFileReaderFactory for LoggingFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        println!("a reader for {}", file.path());
        // `file` goes on whole: its extensions ask for one version of the object.
        self.0.create_reader(partition, file, footer_hint, metrics)
    }
}

#[derive(Debug)]
struct Events {
    /// With its ETag, so that a scan notices if the file is replaced.
    file: ObjectMeta,
    readers: Arc<LoggingFactory>,
}

#[async_trait]
impl TableProvider for Events {
    fn schema(&self) -> SchemaRef {
        let field = |name| Field::new(name, DataType::Int64, true);
        Arc::new(Schema::new(vec![field("id"), field("kind")]))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _session: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = ParquetSource::new(self.schema())
            .with_parquet_file_reader_factory(Arc::clone(&self.readers) as _);
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::parse("s3://demo")?, Arc::new(source))
                .with_file(PartitionedFile::new_from_meta(self.file.clone()))
                .with_projection_indices(projection.map(<[usize]>::to_vec))?
                .with_limit(limit)
                .build();
        Ok(DataSourceExec::from_data_source(config))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_read_ahead(ReadAhead::new())
        .build();
    let ctx = SessionContext::new_with_state(state);
    let store = common::register_demo_bucket(&ctx).await?;
    let events = Events {
        file: store.head(&"events.parquet".into()).await?,
        readers: Arc::new(LoggingFactory(DefaultParquetFileReaderFactory::new(store))),
    };
    ctx.register_table("events", Arc::new(events))?;

    let query = ctx.sql("SELECT sum(id * kind) FROM events").await?;
    let plan = query.create_physical_plan().await?;
    collect(Arc::clone(&plan), ctx.task_ctx()).await?;
    let metrics = ScanMetrics::of(plan.as_ref());
    println!("{metrics:#?}");
    assert!(metrics.bytes_ahead > 0);
    Ok(())
}
