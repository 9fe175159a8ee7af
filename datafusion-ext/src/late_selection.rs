//! Rows of a file that are chosen only when its turn nears.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion_datasource::PartitionedFile;
use datafusion_datasource_parquet::ParquetRowSelection;
use futures::FutureExt;
use futures::future::BoxFuture;

/// An extension of a [`PartitionedFile`] whose row selection takes I/O to find, as deletes do.
///
/// It is found when the file's turn nears, and only those rows are fetched. The scan must have
/// a [`TableSource`](crate::TableSource): other sources ignore it.
#[derive(Clone)]
pub struct LateSelection(Arc<dyn Fn() -> BoxFuture<'static, Result<RowSelection>> + Send + Sync>);

impl LateSelection {
    /// `find` may be called several times, so it should keep what it has read.
    pub fn new<F>(find: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<RowSelection>> + Send + 'static,
    {
        Self(Arc::new(move || find().boxed()))
    }

    /// Adds a [`ParquetRowSelection`] to `file`, if it has this extension.
    pub(crate) async fn resolve(file: PartitionedFile) -> Result<PartitionedFile> {
        let Some(Self(find)) = file.extension() else {
            return Ok(file);
        };
        let selection = ParquetRowSelection::new(find().await?);
        Ok(file.with_extension(selection))
    }
}

impl fmt::Debug for LateSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LateSelection").finish_non_exhaustive()
    }
}
