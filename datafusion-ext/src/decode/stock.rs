//! Decodes a row group as stock does, after streaming it has failed.
//!
//! A streamed row group reads pages and decodes rows that a filter would have let stock
//! skip. So its failure, of a request or of a value, stands only if stock fails too.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::arrow_reader::RowSelectionPolicy;
use datafusion::parquet::arrow::push_decoder::{
    ParquetPushDecoder, ParquetPushDecoderBuilder, RowGroupSelection,
};
use datafusion::parquet::errors::{ParquetError, Result};
use futures::FutureExt;

use super::StreamedFile;

pub(super) struct Stock {
    file: Arc<StreamedFile>,
    found: Option<RecordBatch>,
    decoder: ParquetPushDecoder,
    /// It names the row group and the column, which stock's does not.
    error: Option<ParquetError>,
}

impl Stock {
    /// Returns what streaming has `found`, and then at most `limit` matches in `rest`.
    pub(super) fn new(
        file: Arc<StreamedFile>,
        found: Option<RecordBatch>,
        rest: RowGroupSelection,
        limit: usize,
        error: ParquetError,
    ) -> Result<Self> {
        let plan = &file.plan;
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(plan.metadata.clone())
            .with_row_group_selections(vec![rest])
            .with_projection(plan.projection.clone())
            .with_batch_size(plan.batch_size)
            .with_limit(limit)
            // A mask and the cache decode dropped rows too. Whether they would depends on the
            // matches, which are not stock's if a dynamic filter has tightened.
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_max_predicate_cache_size(0);
        if let Some(filter) = plan.row_filter() {
            builder = builder.with_row_filter(filter);
        }
        let Ok(decoder) = builder.build() else {
            return Err(error);
        };
        let note = format!(
            "a row group of {} was decoded whole because streaming it failed",
            file.source.path()
        );
        file.source.metrics().fallback.add(note);
        let error = Some(error);
        Ok(Self {
            file,
            found,
            decoder,
            error,
        })
    }

    pub(super) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(found) = self.found.take() {
            return Ok(Some(found));
        }
        // `parquet` trusts much of what a page says about itself.
        match AssertUnwindSafe(self.decode()).catch_unwind().await {
            Ok(Ok(batch)) => Ok(batch),
            _ => self.error.take().map_or(Ok(None), Err),
        }
    }

    async fn decode(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self.decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let data = self.file.source.read(&ranges).await?;
                    self.decoder.push_ranges(ranges, data)?;
                }
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => return Ok(None),
            }
        }
    }
}
