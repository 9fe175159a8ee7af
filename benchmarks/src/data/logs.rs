//! The lake's files again, as a Delta table and as an Iceberg table.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use arrow::temporal_conversions::timestamp_us_to_datetime;
use iceberg::spec::{Datum, Literal, Struct};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::statistics::Statistics;
use readahead_table_writer::{
    Checkpoint, DeltaWriter, Files, IcebergWriter, delta_fields, iceberg_fields,
};
use serde_json::{Map, Value, json};

use super::lake;
use crate::protocol::Format;
use crate::socket::BUCKET;

const COLUMNS: [(&str, &str); 6] = [
    ("id", "long"),
    ("received", "timestamp"),
    ("client", "long"),
    ("method", "string"),
    ("page", "string"),
    ("bytes", "long"),
];
const RECEIVED: usize = 1;
/// Ten days.
const FILES_PER_COMMIT: usize = 240;
const MICROS_PER_DAY: i64 = 86_400_000_000;

struct LakeFile {
    name: String,
    size: u64,
    rows: u64,
    /// The least and greatest value of each column of numbers.
    bounds: Vec<Option<[i64; 2]>>,
}

impl LakeFile {
    /// Its least and its greatest values, each as the `entry` of a column's position and a value.
    fn bounds_as<T, C: FromIterator<T>>(&self, entry: impl Fn(usize, i64) -> Option<T>) -> [C; 2] {
        [0, 1].map(|end| {
            let columns = self.bounds.iter().enumerate();
            C::from_iter(columns.filter_map(|(column, bounds)| entry(column, (*bounds)?[end])))
        })
    }
}

/// Where the table is in the data folder.
pub(super) fn location(format: Format) -> String {
    let commits = lake::files().len().div_ceil(FILES_PER_COMMIT);
    match format {
        Format::Parquet => "lake/".to_owned(),
        Format::Delta => "delta/".to_owned(),
        Format::Iceberg => format!("iceberg/metadata/v{commits}.metadata.json"),
    }
}

/// Writes those that are missing. The lake must be there.
pub(super) fn create(root: &Path) -> Result<()> {
    let tables = [
        ("delta", delta as fn(&[LakeFile]) -> Files),
        ("iceberg", iceberg),
    ];
    let mut missing = tables.to_vec();
    missing.retain(|(name, _)| !root.join(name).exists());
    if missing.is_empty() {
        return Ok(());
    }
    let files = lake::files().into_iter();
    let files = files.map(|file| describe(&root.join("lake"), file.name()));
    let files: Vec<_> = files.collect::<Result<_>>()?;
    for (name, write) in missing {
        let scratch = tempfile::tempdir_in(root.join(".partial"))?;
        let place = |name: &str| {
            let path = scratch.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(&path)).map(|()| path)
        };
        for (name, bytes) in write(files.as_slice()) {
            fs::write(place(&name)?, bytes)?;
        }
        // Not every peer reads a Delta table whose files are outside its folder.
        for LakeFile { name, .. } in files.iter().filter(|_| name == "delta") {
            fs::hard_link(root.join("lake").join(name), place(name)?)?;
        }
        fs::rename(scratch.keep(), root.join(name))?;
    }
    Ok(())
}

fn describe(folder: &Path, name: String) -> Result<LakeFile> {
    let file = File::open(folder.join(&name))?;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file)?;
    let group = footer.row_groups().first().context("a file has no rows")?;
    let bounds = group
        .columns()
        .iter()
        .map(|chunk| match chunk.statistics()? {
            Statistics::Int64(values) => Some([*values.min_opt()?, *values.max_opt()?]),
            _ => None,
        });
    Ok(LakeFile {
        size: file.metadata()?.len(),
        rows: group.num_rows() as u64,
        bounds: bounds.collect(),
        name,
    })
}

fn delta(files: &[LakeFile]) -> Files {
    let partitions = lake::PARTITION_COLUMNS.map(|name| (name, "string"));
    let mut fields = delta_fields(&[COLUMNS.as_slice(), &partitions].concat());
    fields[RECEIVED]["type"] = "timestamp_ntz".into();
    let mut table = DeltaWriter::new(fields, &lake::PARTITION_COLUMNS, &["timestampNtz"]);
    let mut log = Files::new();
    for commit in files.chunks(FILES_PER_COMMIT) {
        for file in commit {
            let folders = file.name.split('/').filter_map(|part| part.split_once('='));
            let [min, max]: [Map<String, Value>; 2] = file.bounds_as(|column, value| {
                let value = match column {
                    RECEIVED => json!(
                        timestamp_us_to_datetime(value)?
                            .format("%FT%T%.3f")
                            .to_string()
                    ),
                    _ => json!(value),
                };
                Some((COLUMNS[column].0.to_owned(), value))
            });
            let nulls = Value::from_iter(COLUMNS.map(|(name, _)| (name, 0)));
            let stats = json!({
                "numRecords": file.rows, "minValues": min, "maxValues": max, "nullCount": nulls,
            });
            table.name(&file.name, file.size, folders.collect(), stats);
        }
        log.extend(table.commit());
    }
    [log, table.checkpoint(Checkpoint::Classic)].concat()
}

fn iceberg(files: &[LakeFile]) -> Files {
    let columns = Vec::from_iter(
        (1..)
            .zip(COLUMNS)
            .map(|(id, (name, kind))| (id, name, kind)),
    );
    let mut table = IcebergWriter::new(
        &format!("s3://{BUCKET}/iceberg"),
        2,
        iceberg_fields(&columns),
    );
    let names = columns
        .iter()
        .map(|(id, name, _)| json!({"field-id": id, "names": [name]}));
    table.set_property(
        "schema.name-mapping.default",
        &Value::from_iter(names).to_string(),
    );
    table.set_partitions(&[(columns[RECEIVED].0, "day")]);
    let mut log = Files::new();
    for commit in files.chunks(FILES_PER_COMMIT) {
        for file in commit {
            let [min, max]: [HashMap<i32, Datum>; 2] = file.bounds_as(|column, value| {
                let value = match column {
                    RECEIVED => Datum::timestamp_micros(value),
                    _ => Datum::long(value),
                };
                Some((columns[column].0, value))
            });
            let day = file.bounds[RECEIVED]
                .map(|[time, _]| Literal::date((time / MICROS_PER_DAY) as i32));
            let url = format!("s3://{BUCKET}/lake/{}", file.name);
            let mut entry = table.entry(url, file.size, file.rows);
            entry
                .partition(Struct::from_iter([day]))
                .null_value_counts(columns.iter().map(|(id, ..)| (*id, 0)).collect())
                .lower_bounds(min)
                .upper_bounds(max);
            table.add(&entry);
        }
        log.extend(table.commit());
    }
    log
}
