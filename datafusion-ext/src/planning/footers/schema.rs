//! Finds a table's schema from its footers, or from a sample of them.
//!
//! DataFusion does the merging, of one file for each distinct schema.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::execution::cache::cache_manager::{
    CacheManager, CacheManagerConfig, CachedFileMetadataEntry,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion_datasource::file_format::FileFormat;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use datafusion_datasource_parquet::metadata::CachedParquetMetaData;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Footers;
use crate::planning::access::joined;
use crate::planning::with_runtime;
use crate::policy::{Policy, TUNING};
use crate::settings::Settings;

/// The schema of a table that has more files than were asked for theirs.
#[derive(Debug)]
pub(in crate::planning) struct Sample {
    files: usize,
    /// As the files have them, before any coercion.
    fields: HashMap<String, Field>,
}

/// The files that share one schema.
struct Kind {
    metadata: FileMetaData,
    /// The first of them by path, which decides the order of the merged fields.
    first: Mutex<ObjectMeta>,
    schema: OnceCell<SchemaRef>,
}

struct Merge {
    footers: Arc<Footers>,
    format: ParquetFormat,
    /// Has none of our hooks, and a cache that holds just the kinds' footers.
    stock: SessionState,
    kinds: Mutex<HashMap<u64, Vec<Arc<Kind>>>>,
}

impl Merge {
    fn kind_of(&self, file: &ObjectMeta, metadata: &FileMetaData) -> Arc<Kind> {
        let pairs = metadata.key_value_metadata().into_iter().flatten();
        let pairs: Vec<_> = pairs.map(|pair| (&pair.key, &pair.value)).collect();
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(pairs);
        let mut kinds = self.kinds.lock();
        let alike = kinds.entry(hash).or_default();
        let is_same = |kind: &&Arc<Kind>| {
            kind.metadata.schema() == metadata.schema()
                && kind.metadata.key_value_metadata() == metadata.key_value_metadata()
        };
        if let Some(kind) = alike.iter().find(is_same) {
            let mut first = kind.first.lock();
            if file.location < first.location {
                *first = file.clone();
            }
            return Arc::clone(kind);
        }
        let kind = Arc::new(Kind {
            metadata: metadata.clone(),
            first: Mutex::new(file.clone()),
            schema: OnceCell::new(),
        });
        alike.push(Arc::clone(&kind));
        kind
    }

    async fn schema_of(&self, kinds: &[Arc<Kind>]) -> Result<SchemaRef> {
        let cache = self
            .stock
            .runtime_env()
            .cache_manager
            .get_file_metadata_cache();
        let files = kinds.iter().map(|kind| {
            // Without row groups there is no page index for DataFusion to fetch.
            let footer = ParquetMetaData::new(kind.metadata.clone(), vec![]);
            let (file, footer) = (
                kind.first.lock().clone(),
                CachedParquetMetaData::new(footer.into()),
            );
            cache.put(
                &file.location,
                CachedFileMetadataEntry::new(file.clone(), Arc::new(footer)),
            );
            file
        });
        let (files, objects): (Vec<_>, _) = (files.collect(), &self.footers.access.objects);
        self.format.infer_schema(&self.stock, objects, &files).await
    }

    async fn add(self: Arc<Self>, file: ObjectMeta) -> Result<()> {
        let footers = &self.footers;
        let footer = footers.footer(&file, &footers.planner).await?;
        let kind = self.kind_of(&file, footer.metadata.file_metadata());
        let alone = std::slice::from_ref(&kind);
        let schema = kind.schema.get_or_try_init(|| self.schema_of(alone)).await;
        let schema = schema.map_err(|error| {
            error.context(format!("Cannot read the schema of {}", file.location))
        })?;
        // While the footer is at hand. A query that needs them meets any error again.
        if footers.summaries.is_some() && footers.summary(&file).is_none() {
            let _ = footers.summarize(&file, &footer, schema);
        }
        Ok(())
    }
}

impl Footers {
    /// The merged schema of `files`.
    pub(in crate::planning) async fn infer_schema(
        self: &Arc<Self>,
        format: &ParquetFormat,
        state: &SessionState,
        files: &[ObjectMeta],
    ) -> Result<(SchemaRef, Option<Arc<Sample>>)> {
        let mut runtime = RuntimeEnv::clone(state.runtime_env());
        let caches = CacheManagerConfig::default().with_metadata_cache_limit(usize::MAX);
        runtime.cache_manager = CacheManager::try_new(&caches)?;
        let mut stock = with_runtime(state, Arc::new(runtime));
        let (policy, settings) = (Policy::Off, self.access.settings);
        (stock.config_mut().options_mut().extensions).insert(Settings { policy, ..settings });
        let merge = Arc::new(Merge {
            footers: Arc::clone(self),
            format: ParquetFormat::new().with_options(format.options().clone()),
            stock,
            kinds: Mutex::default(),
        });
        let chosen = choose(files, settings.schema_files.unwrap_or(usize::MAX));
        let is_sample = chosen.len() < files.len();
        // In tasks, since parsing would take one core longer than the store does.
        stream::iter(chosen)
            .map(|position| {
                joined(SpawnedTask::spawn(
                    Arc::clone(&merge).add(files[position].clone()),
                ))
            })
            .buffer_unordered(TUNING.max_pieces)
            .try_collect::<()>()
            .await?;
        let kinds: Vec<_> = merge.kinds.lock().values().flatten().cloned().collect();
        let schema = match kinds.as_slice() {
            [only] => only.schema.get().cloned(),
            _ => None,
        };
        let schema = match schema {
            Some(schema) => schema,
            None => merge.schema_of(&kinds).await?,
        };
        if !is_sample {
            return Ok((schema, None));
        }
        let mut fields = HashMap::new();
        for kind in &kinds {
            fields.extend(
                fields_of(&kind.metadata)?
                    .into_iter()
                    .map(|f| (f.name().clone(), f)),
            );
        }
        let files = settings.schema_files.unwrap_or_default();
        // Another file may lack a column, or have nulls in it.
        let nullable = schema
            .fields()
            .iter()
            .map(|field| Field::clone(field).with_nullable(true));
        let schema =
            Schema::new_with_metadata(nullable.collect::<Vec<_>>(), schema.metadata().clone());
        Ok((schema.into(), Some(Arc::new(Sample { files, fields }))))
    }

    /// `files` are those of the table that `sample` was taken from.
    pub(in crate::planning) fn add_sample(&self, sample: Arc<Sample>, files: Vec<ObjectMeta>) {
        let paths = files.into_iter().map(|file| file.location).collect();
        self.samples.lock().push((sample, paths));
    }

    /// Refuses a file that stock could not have merged with its table's sample.
    pub(in crate::planning) fn check_fit(
        &self,
        path: &Path,
        metadata: &ParquetMetaData,
    ) -> Result<()> {
        let of_file = |(sample, paths): &(Arc<Sample>, HashSet<Path>)| {
            paths.contains(path).then(|| Arc::clone(sample))
        };
        let samples: Vec<_> = self.samples.lock().iter().filter_map(of_file).collect();
        for sample in samples {
            for field in fields_of(metadata.file_metadata())? {
                if let Some(known) = sample.fields.get(field.name())
                    && known.clone().try_merge(&field).is_err()
                {
                    return plan_err!(
                        "{path} does not fit the schema taken from a sample of its table \
                         (readahead.schema_files = {}): its column {} is {}, not {}. \
                         Declare the schema, or rewrite the file",
                        sample.files,
                        field.name(),
                        field.data_type(),
                        known.data_type()
                    );
                }
            }
        }
        Ok(())
    }
}

fn fields_of(metadata: &FileMetaData) -> Result<Vec<Field>> {
    let schema = parquet_to_arrow_schema(metadata.schema_descr(), metadata.key_value_metadata())?;
    let bare = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), true);
    Ok(schema.fields().iter().map(bare).collect())
}

/// The positions of `count` of `files`: the newest, and others evenly from the first to the last.
fn choose(files: &[ObjectMeta], count: usize) -> BTreeSet<usize> {
    if count >= files.len() {
        return (0..files.len()).collect();
    }
    let newest = (0..files.len()).max_by_key(|position| files[*position].last_modified);
    let spread = (0..count).map(|step| step * (files.len() - 1) / (count - 1).max(1));
    let mut chosen: BTreeSet<_> = spread.collect();
    if let Some(newest) = newest {
        // In place of its nearest neighbour.
        let nearest = chosen
            .iter()
            .copied()
            .min_by_key(|position| position.abs_diff(newest));
        chosen.retain(|position| Some(*position) != nearest);
        chosen.insert(newest);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_sample_is_spread_and_has_the_newest_file() {
        let files = |newest: u64| {
            let file = |position| ObjectMeta {
                location: Path::default(),
                last_modified: (SystemTime::UNIX_EPOCH
                    + Duration::from_secs((position == newest).into()))
                .into(),
                size: 1,
                e_tag: None,
                version: None,
            };
            (0..101).map(file).collect::<Vec<_>>()
        };
        assert_eq!(choose(&files(40), 5), [0, 25, 40, 75, 100].into());
        assert_eq!(choose(&files(40), 1), [40].into());
        assert_eq!(choose(&files(u64::MAX), 1), [100].into());
        assert_eq!(choose(&files(40), 500).len(), 101);
    }
}
