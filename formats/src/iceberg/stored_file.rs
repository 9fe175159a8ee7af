//! A file that a manifest names.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_err, not_impl_err};
use datafusion::parquet::arrow::ProjectionMask;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::manifest::Entry;
use crate::columns::{Column, Stored};
use crate::scan::Reader;
use crate::storage::{Address, Storage};

const BATCH_ROWS: usize = 8192;

/// Batches of rows, with an array for each column that was asked for.
type Batches<'a> = BoxStream<'a, Result<Vec<ArrayRef>>>;

#[derive(Clone)]
pub(super) struct StoredFile {
    pub(super) storage: Arc<Storage>,
    pub(super) address: Address,
    size: u64,
}

impl StoredFile {
    pub(super) fn new(storage: &Arc<Storage>, entry: &Entry) -> Result<Self> {
        if entry.is_encrypted {
            return not_impl_err!("{} is encrypted, and cannot be read", entry.path);
        }
        Ok(Self {
            storage: Arc::clone(storage),
            address: storage.at_text(&entry.path)?,
            size: entry.size,
        })
    }

    /// Reads `columns`, with the defaults of those that it lacks.
    pub(super) async fn read<'a>(&self, columns: &'a [Column]) -> Result<Batches<'a>> {
        Ok(self.open(columns).await?.0)
    }

    pub(super) async fn read_all_of<'a>(&self, columns: &'a [Column]) -> Result<Batches<'a>> {
        match self.open(columns).await? {
            (batches, None) => Ok(batches),
            (_, Some(missing)) => exec_err!("It lacks the column {}", missing.name),
        }
    }

    /// With the first of `columns` that it lacks.
    async fn open<'a>(&self, columns: &'a [Column]) -> Result<(Batches<'a>, Option<&'a Column>)> {
        let reader = Reader::open(&self.storage, &self.address, self.size).await?;
        let stored = Stored::new(reader.schema().fields());
        let missing = columns
            .iter()
            .find(|column| stored.position(column).is_none());
        let roots = columns.iter().filter_map(|column| stored.position(column));
        let projection = ProjectionMask::roots(reader.parquet_schema(), roots);
        let batches = reader
            .with_projection(projection)
            .with_batch_size(BATCH_ROWS)
            .build()?;
        let batches = batches.then(move |batch| async move {
            // A row group is decoded with no other wait.
            tokio::task::yield_now().await;
            let batch = batch?;
            let stored = Stored::new(batch.schema_ref().fields());
            let take = |column: &Column| column.take(&stored, batch.columns(), batch.num_rows());
            columns.iter().map(take).collect()
        });
        Ok((batches.boxed(), missing))
    }
}
