//! A session, and a store for the table `t`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_readahead::{ReadAhead, ReadAheadExt};
use datafusion_readahead_formats::FormatsExt;
use iceberg::spec::{DataFileBuilder, Datum};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use readahead_sim::{Kind, Profile, SimStore};
use readahead_table_writer::{
    DeltaWriter, Files, IcebergWriter, delta_fields, iceberg_fields, parquet,
};
use serde_json::json;

pub(crate) const ROOT: &str = "s3://bucket/t";
pub(crate) const COUNT_AND_SUM: &str = "SELECT count(*), sum(id) FROM {t}";

pub(crate) struct Lake {
    pub(crate) ctx: SessionContext,
    pub(crate) store: Arc<SimStore>,
}

impl Lake {
    pub(crate) async fn with(files: Files) -> Self {
        let profile = Profile::Fixed(Duration::from_millis(1));
        let store = Arc::new(SimStore::new(Arc::new(InMemory::new()), profile));
        let read_ahead = ReadAhead::new().with_min_latency(Duration::ZERO).unwrap();
        let state = SessionStateBuilder::new()
            .with_config(SessionConfig::new().with_target_partitions(1))
            .with_default_features()
            .with_object_store(&"s3://bucket".parse().unwrap(), Arc::clone(&store) as _)
            .with_read_ahead(read_ahead.with_formats());
        let ctx = SessionContext::new_with_state(state.build()).enable_url_table();
        let lake = Self { ctx, store };
        lake.put(files).await;
        lake
    }

    pub(crate) async fn put(&self, files: Files) {
        for (name, file) in files {
            self.store.put(&key(&name), file.into()).await.unwrap();
        }
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.store.delete(&key(name)).await.unwrap();
    }

    /// `{t}` is the table's URL. Commas part the values, and semicolons the rows.
    pub(crate) async fn try_run(&self, sql: &str) -> Result<String> {
        self.store.reset();
        let sql = sql.replace("{t}", &format!("'{ROOT}/'"));
        let (format, mut rows) = (FormatOptions::new().with_null("NULL"), vec![]);
        for batch in ReadAhead::sql(&self.ctx, &sql).await?.collect().await? {
            let columns = batch.columns().iter();
            let columns = columns.map(|array| ArrayFormatter::try_new(array, &format).unwrap());
            let columns = Vec::from_iter(columns);
            for row in 0..batch.num_rows() {
                let values = columns.iter().map(|column| column.value(row).to_string());
                rows.push(Vec::from_iter(values).join(","));
            }
        }
        Ok(rows.join("; "))
    }

    pub(crate) async fn run(&self, sql: &str) -> String {
        let rows = self.try_run(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub(crate) async fn assert_refused(&self, sql: &str, words: &[&str]) {
        let error = self.try_run(sql).await.expect_err(sql).to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }

    /// The names with `part` in them that the last statement has asked for.
    pub(crate) fn read(&self, part: &str) -> Vec<String> {
        let requests = self.store.requests().into_iter();
        let gets = requests.filter(|request| request.kind == Kind::Get);
        let names = gets.map(|get| get.path.as_ref()["t/".len()..].to_owned());
        Vec::from_iter(BTreeSet::from_iter(
            names.filter(|name| name.contains(part)),
        ))
    }
}

fn key(name: &str) -> Path {
    Path::parse(format!("t/{name}")).unwrap()
}

pub(crate) fn count_and_sum(ids: impl Iterator<Item = i64> + Clone) -> String {
    format!("{},{}", ids.clone().count(), ids.sum::<i64>())
}

/// A file with the column `id`, whose field id is 1.
pub(crate) fn ids(ids: Range<i64>) -> Bytes {
    parquet("optional int64 id = 1;", ids.map(|id| json!({"id": id})))
}

pub(crate) fn delta_table(features: &[&str]) -> DeltaWriter {
    DeltaWriter::new(delta_fields(&[("id", "long")]), &[], features)
}

/// Adds `data-N.parquet`, named for its first id, with its bounds.
pub(crate) fn add_to_delta(table: &mut DeltaWriter, range: Range<i64>) {
    let stats = json!({
        "numRecords": range.end - range.start, "nullCount": {"id": 0},
        "minValues": {"id": range.start}, "maxValues": {"id": range.end - 1},
    });
    let name = format!("data-{}.parquet", range.start);
    table.add(&name, ids(range), json!({}), stats);
}

pub(crate) fn iceberg_table(version: u8) -> IcebergWriter {
    IcebergWriter::new(ROOT, version, iceberg_fields(&[(1, "id", "long")]))
}

/// Stores `data-N.parquet`, and returns its entry with its bounds.
pub(crate) fn iceberg_entry(table: &mut IcebergWriter, range: Range<i64>) -> DataFileBuilder {
    let (name, rows) = (
        format!("data-{}.parquet", range.start),
        range.end - range.start,
    );
    let mut entry = table.store(&name, ids(range.clone()), rows as u64);
    entry
        .null_value_counts([(1, 0)].into())
        .lower_bounds([(1, Datum::long(range.start))].into())
        .upper_bounds([(1, Datum::long(range.end - 1))].into());
    entry
}

pub(crate) fn add_to_iceberg(table: &mut IcebergWriter, range: Range<i64>) {
    let entry = iceberg_entry(table, range);
    table.add(&entry);
}
