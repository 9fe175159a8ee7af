//! Reads the page index of only the columns that a scan uses.
//!
//! `parquet` can parse a part of it, but asks for all bytes from the first of those to the last.

use std::any::Any;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::cache::Cache;
use datafusion::execution::cache::cache_manager::{CachedFileMetadataEntry, FileMetadata};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::metadata::page_index::PageIndexBuilder;
use datafusion::parquet::file::page_index::index_reader::{
    decode_column_index, decode_offset_index,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::FooterSlot;
use crate::store::{Fingerprint, Version};

/// A footer with part of its page index, in the footers' cache.
struct Indexed {
    metadata: Arc<ParquetMetaData>,
    /// Of the responses that the index came from.
    fingerprints: Vec<Fingerprint>,
    memory_size: usize,
}

impl FileMetadata for Indexed {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn memory_size(&self) -> usize {
        self.memory_size
    }

    fn extra_info(&self) -> datafusion::common::HashMap<String, String> {
        [("page_index".into(), true.to_string())].into()
    }
}

/// One column chunk's column index or offset index.
struct IndexPart {
    range: Range<u64>,
    group: usize,
    leaf: usize,
    is_column_index: bool,
}

impl FooterSlot {
    /// `metadata` with the column index of the leaves `filtered`, and the offset index of those
    /// and of `used`. `None` if the footer has its index, or is not ours and may be encrypted.
    pub(crate) fn load_page_index<F>(
        &self,
        metadata: &Arc<ParquetMetaData>,
        filtered: &[usize],
        used: &[usize],
        read: impl FnOnce(Vec<Range<u64>>) -> F + Send + 'static,
    ) -> Option<BoxFuture<'static, Result<Arc<ParquetMetaData>>>>
    where
        F: Future<Output = Result<Vec<Bytes>>> + Send,
    {
        let (access, footer) = (&self.footers.get()?.access, self.footer.get()?);
        if footer.metadata.page_index().is_some() {
            return None;
        }
        let (version, digest) = (footer.fingerprint.version, footer.digest);
        // The entry has `metadata` too, in which a scan may have changed types and removed bounds.
        let changed = (!Arc::ptr_eq(metadata, &footer.metadata)).then(|| {
            let chunks = metadata.row_groups().iter().flat_map(|g| g.columns());
            Vec::from_iter(chunks.map(|chunk| {
                let has_bounds = (chunk.statistics()).is_some_and(|s| s.max_bytes_opt().is_some());
                let has_index = chunk.column_index_offset().is_some();
                (chunk.column_type() as u8, has_bounds, has_index)
            }))
        });
        let file = (version, digest, Version::of(&self.file));
        let identity = (filtered, used, file, changed);
        let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one(identity);
        let key = access.key(
            &self
                .file
                .location
                .clone()
                .join(format!("index-{identity:x}")),
        );
        let (cache, file) = (
            Arc::clone(&access.environment.engine.footers),
            self.file.clone(),
        );
        if let Some(entry) = cache.0.get(&key)
            && let Some(cached) = entry.file_metadata.as_any().downcast_ref::<Indexed>()
            && !self.check.has_moved()
        {
            (cached.fingerprints.iter()).for_each(|read| self.check.record(read));
            return Some(futures::future::ok(Arc::clone(&cached.metadata)).boxed());
        }
        let (metadata, parts) = (Arc::clone(metadata), parts(metadata, filtered, used));
        let check = Arc::clone(&self.check);
        let load = async move {
            let ranges: Vec<_> = parts.iter().map(|part| part.range.clone()).collect();
            let all = (ranges.iter().cloned()).reduce(|a, b| a.start..a.end.max(b.end));
            let metadata = Arc::new(with_index(&metadata, &parts, &read(ranges).await?)?);
            if let Some(fingerprints) = check.fingerprints(&all.unwrap_or_default()) {
                let entry = Arc::new(Indexed {
                    memory_size: metadata.memory_size() + size_of_val(&fingerprints[..]),
                    metadata: Arc::clone(&metadata),
                    fingerprints,
                });
                cache.0.put(&key, CachedFileMetadataEntry::new(file, entry));
            }
            Ok(metadata)
        };
        Some(load.boxed())
    }
}

fn parts(metadata: &ParquetMetaData, filtered: &[usize], used: &[usize]) -> Vec<IndexPart> {
    let mut parts = vec![];
    for (group, row_group) in metadata.row_groups().iter().enumerate() {
        let leaves = filtered.iter().map(|leaf| (*leaf, true));
        for (leaf, is_column_index) in
            leaves.chain(filtered.iter().chain(used).map(|leaf| (*leaf, false)))
        {
            let range = match is_column_index {
                true => row_group.column(leaf).column_index_range(),
                false => row_group.column(leaf).offset_index_range(),
            };
            parts.extend(
                range
                    .filter(|range| !range.is_empty())
                    .map(|range| IndexPart {
                        range,
                        group,
                        leaf,
                        is_column_index,
                    }),
            );
        }
    }
    parts.sort_by_key(|part| part.range.start);
    parts.dedup_by_key(|part| (part.group, part.leaf, part.is_column_index));
    parts
}

fn with_index(
    metadata: &ParquetMetaData,
    parts: &[IndexPart],
    bytes: &[Bytes],
) -> Result<ParquetMetaData> {
    let schema = metadata.file_metadata().schema_descr();
    let mut index = PageIndexBuilder::try_new(metadata.num_row_groups(), schema.num_columns())?;
    for (part, bytes) in parts.iter().zip(bytes) {
        if part.is_column_index {
            let column = decode_column_index(bytes, schema.column(part.leaf).physical_type())?;
            index.try_put_column_index(column, part.group, part.leaf)?;
        } else {
            index.try_put_offset_index(decode_offset_index(bytes)?, part.group, part.leaf)?;
        }
    }
    let builder = metadata.clone().into_builder();
    Ok(builder
        .set_page_index(Some(Arc::new(index.try_build()?)))
        .build())
}
