//! Reads a Parquet file apart from the scan, to find what is deleted.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::datasource::physical_plan::parquet::ParquetFileSchemaProvider;
use datafusion::parquet::arrow::ParquetRecordBatchStreamBuilder;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::adapter::StoredSchema;
use crate::storage::{Address, Storage};

/// Holds most footers, and all of most delete files.
const TAIL: u64 = 512 << 10;

pub(crate) struct Reader {
    storage: Arc<Storage>,
    file: Address,
    size: u64,
    tail: Bytes,
}

impl Reader {
    pub(crate) async fn open(
        storage: &Arc<Storage>,
        file: &Address,
        size: u64,
    ) -> Result<ParquetRecordBatchStreamBuilder<Self>> {
        let (tail, size) = storage.read_end(file, size, TAIL).await?;
        let mut reader = Self {
            storage: Arc::clone(storage),
            file: file.clone(),
            size,
            tail,
        };
        let footer = (reader.get_metadata(None).await).map_err(|error| file.unreadable(error))?;
        let schema =
            StoredSchema { has_views: false }.schema(footer.file_metadata().schema_descr())?;
        let metadata =
            ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(schema))?;
        Ok(ParquetRecordBatchStreamBuilder::new_with_metadata(
            reader, metadata,
        ))
    }

    async fn read(&self, range: Range<u64>) -> ParquetResult<Bytes> {
        let start = self.size - self.tail.len() as u64;
        if range.start >= start && range.end <= self.size {
            return Ok(
                (self.tail).slice((range.start - start) as usize..(range.end - start) as usize)
            );
        }
        let bytes = self.storage.read_range(&self.file, range).await;
        bytes.map_err(|error| ParquetError::External(error.into()))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.read(range).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let this = &*self;
        try_join_all(ranges.into_iter().map(|range| this.read(range))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let size = self.size;
        async move {
            Ok(Arc::new(
                ParquetMetaDataReader::new()
                    .load_and_finish(self, size)
                    .await?,
            ))
        }
        .boxed()
    }
}
