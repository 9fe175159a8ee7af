//! Stands in for S3, so that the examples run anywhere.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use readahead_sim::{Profile, SimStore};

/// Registers `s3://demo`, with S3's delays, and writes `events.parquet` to it.
pub(crate) async fn register_demo_bucket(ctx: &SessionContext) -> Result<Arc<dyn ObjectStore>> {
    let store: Arc<dyn ObjectStore> =
        Arc::new(SimStore::new(Arc::new(InMemory::new()), Profile::S3));
    let url = "s3://demo".parse().expect("a valid URL");
    ctx.register_object_store(&url, Arc::clone(&store));
    let copy = "COPY (SELECT value AS id, value % 7 AS kind FROM range(200000))
                TO 's3://demo/events.parquet' OPTIONS ('format.max_row_group_size' 10000)";
    ctx.sql(copy).await?.collect().await?;
    Ok(store)
}
