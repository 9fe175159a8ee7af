//! Decodes a row group while its pages arrive, and frees them as it goes.
//!
//! The decoder is `parquet`'s synchronous reader, on the metadata that stock
//! would use, so it returns stock's rows. It reads from a store of [`pages`].

mod batches;
mod coalesce;
mod column;
mod header;
mod pages;
mod pipeline;
mod row_group;
mod rows;
mod sliced;
mod source;
mod stage;
mod stock;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result as DataFusionResult;
use datafusion::parquet::arrow::async_reader::MetadataFetch;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{
    ColumnChunkMask, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion_datasource_parquet::fetch::FilePlan;
use futures::future::{BoxFuture, FutureExt, ready};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use crate::layout::Group;
use pipeline::Pipeline;
pub(crate) use source::PageSource;
use stock::Stock;

pub(crate) struct StreamedFile {
    source: Arc<dyn PageSource>,
    plan: Arc<FilePlan>,
    /// The metadata with an offset index, read once a column needs it.
    indexed: OnceCell<Option<ParquetMetaData>>,
}

impl StreamedFile {
    pub(crate) fn new(source: Arc<dyn PageSource>, plan: Arc<FilePlan>) -> Arc<Self> {
        Arc::new(Self {
            source,
            plan,
            indexed: OnceCell::new(),
        })
    }

    pub(crate) fn decode(
        self: &Arc<Self>,
        group: Group,
        limit: Option<usize>,
    ) -> BoxStream<'static, DataFusionResult<RecordBatch>> {
        self.source.metrics().streamed_row_groups.add(1);
        let pipeline = Pipeline::new(Arc::clone(self), group, limit);
        let batches = pipeline.map(|pipeline| {
            let decoder = Decoder::Streaming(Box::new(pipeline));
            stream::try_unfold(decoder, |mut decoder| async move {
                Ok::<_, ParquetError>(decoder.next().await?.map(|batch| (batch, decoder)))
            })
        });
        stream::once(ready(batches))
            .try_flatten()
            .err_into()
            .boxed()
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.plan.metadata.metadata()
    }

    fn note_whole_column(&self, leaf: usize, because: &str) {
        let column = self.metadata().file_metadata().schema_descr().column(leaf);
        let note = format!(
            "column {} was fetched whole because {because}",
            column.path().string()
        );
        self.source.metrics().fallback.add(note);
    }

    /// `None` if the file has no readable offset index for the column.
    async fn page_locations(&self, group: usize, leaf: usize) -> Option<&[PageLocation]> {
        self.metadata()
            .row_group(group)
            .column(leaf)
            .offset_index_offset()?;
        let indexed = self.indexed.get_or_init(|| async {
            // Stock would not read the index, so its faults must not fail the query.
            let result = self.read_offset_index().await;
            result
                .inspect_err(|error| tracing::debug!(%error, "offset index not read"))
                .ok()
        });
        Some(
            indexed
                .await
                .as_ref()?
                .page_index()?
                .page_locations(group, leaf)?,
        )
    }

    async fn read_offset_index(&self) -> Result<ParquetMetaData> {
        let filter = self.plan.row_filter();
        let mut mask = self.plan.projection.clone();
        for predicate in filter
            .into_iter()
            .flat_map(|filter| filter.into_predicates())
        {
            mask.union(predicate.projection());
        }
        let leaves = 0..self.metadata().file_metadata().schema_descr().num_columns();
        let leaves = leaves.filter(|leaf| mask.leaf_included(*leaf));
        let groups = self.plan.row_groups.iter().map(|group| group.index);
        let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata().clone())
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(PageIndexPolicy::Optional)
            .with_offset_index_mask(ColumnChunkMask::row_groups_and_columns(groups, leaves));
        reader
            .load_page_index(IndexFetch(self.source.as_ref()))
            .await?;
        reader.finish()
    }
}

enum Decoder {
    Streaming(Box<Pipeline>),
    Stock(Stock),
}

impl Decoder {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match self {
                Self::Stock(stock) => return stock.next().await,
                Self::Streaming(pipeline) => match pipeline.next().await {
                    Err(error) => *self = Self::Stock(pipeline.hand_over(error)?),
                    batch => return batch,
                },
            }
        }
    }
}

struct IndexFetch<'a>(&'a dyn PageSource);

impl MetadataFetch for IndexFetch<'_> {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move { Ok(self.0.read(&[range]).await?.swap_remove(0)) }.boxed()
    }
}
