//! Keeps each file's schema and statistics after its footer has left the cache.
//!
//! DataFusion's own form takes some 300 bytes a column, and this one about 50.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::execution::cache::default_cache::DefaultCache;
use datafusion::execution::cache::{Cache, CacheValue};
use datafusion::physical_expr::LexOrdering;
use datafusion_datasource_parquet::metadata::{DFParquetMetadata, ordering_from_parquet_metadata};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Footers, SchemaOptions};
use crate::nan::forget_false_bounds;
use crate::store::ObjectKey;

pub(crate) struct Summaries {
    files: DefaultCache<ObjectKey, CachedSummary>,
    /// Most files of a table have one schema, and share it.
    schemas: Mutex<HashSet<SchemaRef>>,
    converters: Mutex<HashMap<Vec<DataType>, Weak<RowConverter>>>,
}

impl Default for Summaries {
    fn default() -> Self {
        Self {
            files: DefaultCache::new(0),
            schemas: Mutex::default(),
            converters: Mutex::default(),
        }
    }
}

impl fmt::Debug for Summaries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Summaries({})", self.files.len())
    }
}

#[derive(Clone)]
struct CachedSummary(Arc<Summary>);

/// What planning needs of a footer.
#[derive(Debug)]
pub(crate) struct Summary {
    /// As it was listed, but for its path.
    file: ObjectMeta,
    footer_digest: u64,
    options: SchemaOptions,
    /// The file's own.
    pub(crate) schema: SchemaRef,
    pub(crate) ordering: Option<LexOrdering>,
    /// Its `INT96` columns that have no unit chosen for them.
    pub(crate) int96: Box<[String]>,
    pub(super) far_dates: OnceCell<Vec<String>>,
    statistics: Stored,
    /// The bytes of the schemas that it was the first to have.
    schema_bytes: usize,
}

type Values = Option<(Arc<RowConverter>, Box<[u8]>)>;

#[derive(Debug)]
enum Stored {
    /// The rows and bytes; then each column's three counts and the precisions of its three
    /// values. And the values that are known, as one row.
    Packed(Box<[u64]>, Values),
    Plain(Box<Statistics>),
}

impl Summary {
    pub(crate) fn statistics(&self) -> Statistics {
        match &self.statistics {
            Stored::Packed(counts, values) => {
                unpack(counts, values).unwrap_or_else(|| Statistics::new_unknown(&self.schema))
            }
            Stored::Plain(statistics) => Statistics::clone(statistics),
        }
    }
}

impl CacheValue for CachedSummary {
    fn size(&self) -> usize {
        let statistics = match &self.0.statistics {
            Stored::Packed(counts, values) => {
                size_of_val(&**counts) + values.as_ref().map_or(0, |(_, row)| row.len())
            }
            Stored::Plain(statistics) => size_of_val(&*statistics.column_statistics),
        };
        let e_tag = self.0.file.e_tag.as_ref().map_or(0, String::len);
        let names: usize = self
            .0
            .int96
            .iter()
            .map(|name| size_of::<String>() + name.len())
            .sum();
        size_of::<Summary>() + statistics + e_tag + names + self.0.schema_bytes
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
    pub(super) fn set_limit(&self, bytes: usize) {
        self.files.update_cache_limit(bytes);
    }

    /// The one copy of `schema`. Adds its size to `bytes` if it is new.
    fn shared(&self, schema: SchemaRef, bytes: &mut usize) -> SchemaRef {
        let mut schemas = self.schemas.lock();
        if let Some(known) = schemas.get(&schema) {
            return Arc::clone(known);
        }
        if schemas.len() == schemas.capacity() {
            schemas.retain(|schema| Arc::strong_count(schema) > 1);
        }
        let metadata = schema.metadata().iter();
        *bytes += schema.fields().size() + metadata.map(|(_, value)| value.len()).sum::<usize>();
        schemas.insert(Arc::clone(&schema));
        schema
    }

    /// `None` for what [`Stored::Packed`] can't hold.
    fn pack(&self, statistics: &Statistics) -> Option<(Box<[u64]>, Values)> {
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

fn unpack(counts: &[u64], values: &Values) -> Option<Statistics> {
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
    fn summaries(&self) -> &Summaries {
        &self.access.environment.engine.summaries
    }

    fn known_summary(&self, file: &ObjectMeta) -> Option<Arc<Summary>> {
        let key = self.access.key(&file.location);
        let CachedSummary(summary) = self.summaries().files.get(&key)?;
        self.is_same(&summary.file, file).then_some(summary)
    }

    /// Whether planning can do without a request for the footer of `file`.
    pub(crate) fn is_known(&self, file: &ObjectMeta) -> bool {
        self.known_summary(file).is_some() || self.cached(file).is_some()
    }

    /// Whether a plan may rest on the statistics of another footer than this one.
    pub(super) fn contradicts_summary(&self, file: &ObjectMeta, digest: u64) -> bool {
        self.known_summary(file)
            .is_some_and(|summary| summary.footer_digest != digest)
    }

    pub(super) fn forget_summary(&self, path: &Path) {
        self.summaries().files.remove(&self.access.key(path));
    }

    /// What [`Self::summary`] returns, if that takes no work.
    pub(crate) fn cached_summary(
        &self,
        file: &ObjectMeta,
        options: &SchemaOptions,
    ) -> Option<Arc<Summary>> {
        (self.known_summary(file)).filter(|summary| summary.options == *options)
    }

    /// The schema of `file`, and stock's statistics of its columns.
    pub(crate) async fn summary(
        &self,
        file: &ObjectMeta,
        options: &SchemaOptions,
    ) -> Result<Arc<Summary>> {
        if let Some(summary) = self.cached_summary(file, options) {
            return Ok(summary);
        }
        let footer = self.footer(file, &self.planner).await?;
        let (summaries, metadata, mut schema_bytes) = (self.summaries(), &footer.metadata, 0);
        let schema = options.schema_of(&file.location, metadata)?;
        let schema = summaries.shared(schema, &mut schema_bytes);
        let mut statistics =
            DFParquetMetadata::statistics_from_parquet_metadata(metadata, &schema)?;
        forget_false_bounds(metadata, &schema, &mut statistics);
        let summary = Arc::new(Summary {
            file: ObjectMeta {
                location: Path::default(),
                ..file.clone()
            },
            footer_digest: footer.digest,
            options: options.clone(),
            ordering: ordering_from_parquet_metadata(metadata, &schema)?,
            int96: options.unconverted_int96(metadata),
            far_dates: OnceCell::new(),
            statistics: match summaries.pack(&statistics) {
                Some((counts, values)) => Stored::Packed(counts, values),
                None => Stored::Plain(statistics.into()),
            },
            schema,
            schema_bytes,
        });
        let key = self.access.key(&file.location);
        summaries
            .files
            .put(&key, CachedSummary(Arc::clone(&summary)));
        Ok(summary)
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
        let (counts, values) = Summaries::default().pack(&statistics).unwrap();
        assert_eq!(unpack(&counts, &values), Some(statistics));
    }
}
