//! Where a streaming decoder gets its bytes.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::parquet::errors::Result;
use object_store::path::Path;

use crate::metrics::Metrics;

#[async_trait]
pub(crate) trait PageSource: Send + Sync {
    fn path(&self) -> &Path;

    fn metrics(&self) -> &Metrics;

    /// `readahead.budget`.
    fn budget(&self) -> u64;

    /// Each of `ranges` in one buffer, as the stock decoder wants them.
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>>;

    /// Reads each range, and perhaps on towards the offset beside it. Returns
    /// segments with their offsets.
    async fn read_pages(&self, needs: Vec<(Range<u64>, u64)>) -> Result<Vec<(u64, Bytes)>>;

    /// The decoder will not read `range`.
    fn skip(&self, range: Range<u64>);

    /// Lets a filter stage of the row group be fetched up to a fraction of its rows.
    fn set_fetch_limit(&self, stage: usize, fetch_limit: f64);
}
