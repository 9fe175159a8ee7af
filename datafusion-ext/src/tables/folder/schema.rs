//! Finds a Parquet table's schema from its footers, or from a sample of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::common::Result;
use futures::TryStreamExt;
use futures::future::join_all;
use object_store::ObjectMeta;

use super::merge::merge;
use super::summaries::SummaryReader;

impl SummaryReader {
    /// The merged schema of `files`, or of at most `sample` of them.
    pub(crate) async fn schema(
        &self,
        files: &[ObjectMeta],
        sample: Option<usize>,
    ) -> Result<SchemaRef> {
        let chosen = choose(files, sample.unwrap_or(usize::MAX)).into_iter();
        let chosen: Vec<_> = chosen.map(|position| &files[position]).collect();
        let owned = chosen.iter().copied().cloned().collect();
        let summaries: Vec<_> = self.read(owned, true).try_collect().await?;
        let schemas = summaries.iter().map(|summary| &summary.schema);
        let mut schema = merge(chosen.iter().map(|file| &file.location).zip(schemas))?;
        let mut read = chosen.iter().zip(&summaries);
        let ends = [read.next(), read.next_back()].into_iter().flatten();
        let far = ends.map(|(file, summary)| self.footers().far_dates(file, summary));
        let far = join_all(Vec::from_iter(far)).await.concat();
        schema.fields = schema
            .fields
            .iter()
            .map(|f| for_far_dates(f, &far))
            .collect();
        Ok(match chosen.len() < files.len() {
            true => all_nullable(&schema),
            false => Arc::new(schema),
        })
    }
}

/// Nanoseconds end in 1677 and 2262.
fn for_far_dates(field: &Field, far: &[String]) -> Field {
    match field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) if far.contains(field.name()) => {
            let micros = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
            field.clone().with_data_type(micros)
        }
        _ => field.clone(),
    }
}

/// Says in an error which files a schema is from.
pub(super) fn origin(sample: Option<usize>) -> String {
    match sample {
        Some(files) => format!("{files} of its files (readahead.schema_files)"),
        None => "the files that the table had when it was opened".into(),
    }
}

/// For a schema from some of the files: another may lack a column, or have nulls in it.
pub(super) fn all_nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter();
    let fields: Fields = fields
        .map(|f| Field::clone(f).with_nullable(true))
        .collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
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

    use object_store::path::Path;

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
