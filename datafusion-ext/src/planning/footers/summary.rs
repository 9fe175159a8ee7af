//! Keeps each file's statistics after its footer has left the cache.
//!
//! DataFusion's own form takes some 300 bytes a column, and this one about 50.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::execution::cache::cache_manager::{CacheManager, FileMetadataCache};
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheValue};
use datafusion::physical_expr::LexOrdering;
use datafusion_datasource::file_format::FileMeta;
use datafusion_datasource_parquet::metadata::{DFParquetMetadata, ordering_from_parquet_metadata};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;

use super::{Footer, Footers};
use crate::store::Witness;

/// The summaries of each runtime. Those of two may differ in what a URL means, and to whom.
#[derive(Debug, Default)]
pub(crate) struct SummariesByRuntime(Mutex<Vec<(Weak<FileMetadataCache>, Arc<Summaries>)>>);

impl SummariesByRuntime {
    pub(super) fn of(&self, caches: &CacheManager) -> Arc<Summaries> {
        // The one cache that every runtime has, and keeps through a `SET`.
        let (runtime, mut all) = (
            Arc::downgrade(&caches.get_file_metadata_cache()),
            self.0.lock(),
        );
        all.retain(|(runtime, _)| runtime.strong_count() > 0);
        let position = all.iter().position(|(other, _)| other.ptr_eq(&runtime));
        let position = position.unwrap_or_else(|| {
            let (files, converters) = (DefaultCache::new(0), Mutex::default());
            all.push((runtime, Arc::new(Summaries { files, converters })));
            all.len() - 1
        });
        let summaries = Arc::clone(&all[position].1);
        summaries
            .files
            .update_cache_limit(caches.get_file_statistic_cache_limit());
        summaries
    }
}

pub(super) struct Summaries {
    files: DefaultCache<Path, Entry>,
    converters: Mutex<HashMap<Vec<DataType>, Weak<RowConverter>>>,
}

impl fmt::Debug for Summaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Summaries({})", self.files.len())
    }
}

#[derive(Clone)]
struct Entry(Arc<Summary>);

pub(super) struct Summary {
    /// As it was listed, but for its path.
    file: ObjectMeta,
    footer_digest: u64,
    schema: SchemaRef,
    ordering: Option<LexOrdering>,
    /// The rows and bytes; then each column's three counts and the precisions of its three values.
    counts: Box<[u64]>,
    /// The values that are known, as one row.
    values: Option<(Arc<RowConverter>, Box<[u8]>)>,
}

impl CacheValue for Entry {
    fn size(&self) -> usize {
        let values = self.0.values.as_ref().map_or(0, |(_, row)| row.len());
        let e_tag = self.0.file.e_tag.as_ref().map_or(0, String::len);
        size_of::<Summary>() + size_of_val(&*self.0.counts) + values + e_tag
    }
}

fn tag<T: fmt::Debug + Clone + Eq + PartialOrd>(value: &Precision<T>) -> u64 {
    value
        .is_exact()
        .map_or(0, |is_exact| 1 + u64::from(is_exact))
}

fn tagged<T>(tag: u64, value: impl FnOnce() -> Option<T>) -> Option<Precision<T>>
where
    T: fmt::Debug + Clone + Eq + PartialOrd,
{
    Some(match tag % 4 {
        0 => Precision::Absent,
        1 => Precision::Inexact(value()?),
        _ => Precision::Exact(value()?),
    })
}

impl Summaries {
    /// The counts and the values of a [`Summary`]; `None` for what they can't hold.
    #[expect(clippy::type_complexity)]
    fn pack(
        &self,
        statistics: &Statistics,
    ) -> Option<(Box<[u64]>, Option<(Arc<RowConverter>, Box<[u8]>)>)> {
        let count = |count: &Precision<usize>| {
            let value = count.get_value().map_or(0, |value| *value as u64);
            Some(value.checked_mul(4)? + tag(count))
        };
        let mut counts = vec![
            count(&statistics.num_rows)?,
            count(&statistics.total_byte_size)?,
        ];
        let mut values = vec![];
        for column in &statistics.column_statistics {
            for each in [
                &column.null_count,
                &column.distinct_count,
                &column.byte_size,
            ] {
                counts.push(count(each)?);
            }
            let bounds = [&column.min_value, &column.max_value, &column.sum_value];
            counts.push(
                bounds
                    .iter()
                    .rev()
                    .fold(0, |tags, bound| tags * 4 + tag(bound)),
            );
            for value in bounds.iter().filter_map(|bound| bound.get_value()) {
                values.push(value.to_array().ok()?);
            }
        }
        if values.is_empty() {
            return Some((counts.into(), None));
        }
        let converter = self.converter(values.iter().map(|v| v.data_type().clone()).collect())?;
        let row = converter
            .convert_columns(&values)
            .ok()?
            .row(0)
            .data()
            .into();
        Some((counts.into(), Some((converter, row))))
    }

    fn converter(&self, types: Vec<DataType>) -> Option<Arc<RowConverter>> {
        let mut converters = self.converters.lock();
        if let Some(converter) = converters.get(&types).and_then(Weak::upgrade) {
            return Some(converter);
        }
        // A row gives a dictionary back as its values.
        if types
            .iter()
            .any(|kind| matches!(kind, DataType::Dictionary(..)))
        {
            return None;
        }
        let fields = types.iter().cloned().map(SortField::new).collect();
        let converter = Arc::new(RowConverter::new(fields).ok()?);
        if converters.len() == converters.capacity() {
            converters.retain(|_, converter| converter.strong_count() > 0);
        }
        converters.insert(types, Arc::downgrade(&converter));
        Some(converter)
    }
}

fn unpack(counts: &[u64], values: &Option<(Arc<RowConverter>, Box<[u8]>)>) -> Option<Statistics> {
    let values = match values {
        Some((converter, row)) => converter
            .convert_rows([converter.parser().parse(row)])
            .ok()?,
        None => vec![],
    };
    let mut values = values
        .iter()
        .map(|array| ScalarValue::try_from_array(array, 0).ok());
    let count = |packed: u64| tagged(packed, || Some((packed / 4) as usize));
    let columns = counts[2..].chunks(4).map(|packed| {
        let mut value = |position: u32| tagged(packed[3] >> (2 * position), || values.next()?);
        Some(ColumnStatistics {
            null_count: count(packed[0])?,
            distinct_count: count(packed[1])?,
            byte_size: count(packed[2])?,
            min_value: value(0)?,
            max_value: value(1)?,
            sum_value: value(2)?,
        })
    });
    Some(Statistics {
        num_rows: count(counts[0])?,
        total_byte_size: count(counts[1])?,
        column_statistics: columns.collect::<Option<_>>()?,
    })
}

impl Footers {
    pub(super) fn summary(&self, file: &ObjectMeta) -> Option<Arc<Summary>> {
        let key = self.access.caches.key(&file.location);
        let Entry(summary) = self.summaries.as_ref()?.files.get(&key)?;
        self.is_same(&summary.file, file).then_some(summary)
    }

    /// Whether planning can do without a request for the footer of `file`.
    pub(in crate::planning) fn is_known(&self, file: &ObjectMeta) -> bool {
        self.summary(file).is_some() || self.cached(file).is_some()
    }

    /// Whether a plan may rest on the statistics of another footer than this one.
    pub(super) fn contradicts_summary(&self, file: &ObjectMeta, footer: &Witness) -> bool {
        self.summary(file)
            .is_some_and(|summary| summary.footer_digest != footer.digest)
    }

    pub(super) fn forget_summary(&self, path: &Path) {
        if let Some(summaries) = &self.summaries {
            summaries.files.remove(&self.access.caches.key(path));
        }
    }

    pub(in crate::planning) fn cached_statistics(
        &self,
        file: &ObjectMeta,
        schema: &SchemaRef,
    ) -> Option<FileMeta> {
        let summary = self.summary(file)?;
        let (ours, theirs) = (summary.schema.fields(), schema.fields());
        let is_alike = ours.len() == theirs.len()
            && (ours.iter().zip(theirs))
                .all(|(a, b)| (a.name(), a.data_type()) == (b.name(), b.data_type()));
        let statistics = is_alike.then(|| unpack(&summary.counts, &summary.values))??;
        Some(FileMeta::new(statistics).with_ordering(summary.ordering.clone()))
    }

    /// Gives stock's statistics of `footer`, and keeps them.
    pub(in crate::planning) fn summarize(
        &self,
        file: &ObjectMeta,
        footer: &Footer,
        schema: &SchemaRef,
    ) -> Result<FileMeta> {
        let statistics =
            DFParquetMetadata::statistics_from_parquet_metadata(&footer.metadata, schema)?;
        let ordering = ordering_from_parquet_metadata(&footer.metadata, schema)?;
        if let Some(summaries) = &self.summaries
            && let Some((counts, values)) = summaries.pack(&statistics)
        {
            let location = Path::default();
            let summary = Summary {
                file: ObjectMeta {
                    location,
                    ..file.clone()
                },
                footer_digest: footer.witness.lock().digest,
                schema: Arc::clone(schema),
                ordering: ordering.clone(),
                counts,
                values,
            };
            let key = self.access.caches.key(&file.location);
            summaries.files.put(&key, Entry(Arc::new(summary)));
        }
        Ok(FileMeta::new(statistics).with_ordering(ordering))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_come_back_as_they_were() {
        let column = |min, max| ColumnStatistics {
            null_count: Precision::Exact(3),
            byte_size: Precision::Inexact(1 << 40),
            min_value: Precision::Exact(min),
            max_value: Precision::Inexact(max),
            ..ColumnStatistics::new_unknown()
        };
        let time = |at| ScalarValue::TimestampMillisecond(Some(at), Some("UTC".into()));
        let statistics = Statistics {
            num_rows: Precision::Exact(0),
            total_byte_size: Precision::Absent,
            column_statistics: vec![
                column(
                    ScalarValue::Utf8View(Some("é".into())),
                    ScalarValue::Utf8View(None),
                ),
                ColumnStatistics::new_unknown(),
                column((-0.0f64).into(), f64::NAN.into()),
                column(time(-1), time(7)),
            ],
        };
        let (files, converters) = (DefaultCache::new(0), Mutex::default());
        let (counts, values) = Summaries { files, converters }.pack(&statistics).unwrap();
        assert_eq!(unpack(&counts, &values), Some(statistics));
    }
}
