//! Finds and parses a table's current metadata file.

use std::io::Read;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use flate2::read::MultiGzDecoder;
use iceberg::spec::{TableMetadata, Type};
use serde_json::{Value, json};

use crate::storage::{Address, Storage, external, unblock};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// `place` is a metadata file, or the folder of a table that has a version hint.
pub(super) async fn read(storage: &Storage, place: &Address) -> Result<TableMetadata> {
    let bytes = match place.path.filename().is_some_and(is_metadata_file) {
        true => storage.read(place).await?,
        false => follow_hint(storage, &place.join("metadata")).await?,
    };
    unblock(move || {
        let mut json = vec![];
        if bytes.starts_with(&GZIP_MAGIC) {
            MultiGzDecoder::new(&*bytes).read_to_end(&mut json)?;
        }
        parse(if json.is_empty() { &bytes } else { &json })
    })
    .await
}

fn is_metadata_file(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

async fn follow_hint(storage: &Storage, folder: &Address) -> Result<Bytes> {
    let Some(hint) = read_if_there(storage, &folder.join("version-hint.text")).await? else {
        return plan_err!(
            "It has no metadata/version-hint.text, so only its catalog knows which version is current. \
             Name the catalog, or one of the .metadata.json files in {folder}/"
        );
    };
    let hint = String::from_utf8_lossy(&hint);
    let hint = hint.trim();
    let Ok(mut version) = hint.parse::<u32>().map(u64::from) else {
        return match is_metadata_file(hint) {
            true => storage.read(&folder.join(hint)).await,
            false => {
                storage
                    .read(&folder.join(&format!("{hint}.metadata.json")))
                    .await
            }
        };
    };
    // A writer commits the next version before it updates the hint, and may fail in between.
    let read = |version| read_version(storage, folder, version);
    let (current, mut next) = futures::try_join!(read(version), read(version + 1))?;
    let Some(mut current) = current else {
        return plan_err!(
            "Its version hint names {folder}/v{version}.metadata.json, which is missing"
        );
    };
    while let Some(newer) = next {
        (current, version) = (newer, version + 1);
        next = read(version + 1).await?;
    }
    Ok(current)
}

async fn read_version(storage: &Storage, folder: &Address, version: u64) -> Result<Option<Bytes>> {
    let [plain, gzip] =
        ["", ".gz"].map(|codec| folder.join(&format!("v{version}{codec}.metadata.json")));
    let (plain, gzip) = futures::try_join!(
        read_if_there(storage, &plain),
        read_if_there(storage, &gzip)
    )?;
    Ok(plain.or(gzip))
}

async fn read_if_there(storage: &Storage, file: &Address) -> Result<Option<Bytes>> {
    let is_missing = |error: &DataFusionError| {
        matches!(error.find_root(), DataFusionError::ObjectStore(cause)
            if matches!(**cause, object_store::Error::NotFound { .. }))
    };
    match storage.read(file).await {
        Err(error) if is_missing(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) fn parse(json: &[u8]) -> Result<TableMetadata> {
    if let Ok(metadata) = serde_json::from_slice(json) {
        return Ok(metadata);
    }
    let metadata = for_reading(serde_json::from_slice(json).map_err(external)?);
    let error = match serde_json::from_value(metadata.clone()) {
        Ok(metadata) => return Ok(metadata),
        Err(error) => error,
    };
    // The library's error names no cause.
    if let Some(version @ 4..) = metadata["format-version"].as_u64() {
        return not_impl_err!("Iceberg's format version {version} cannot be read");
    }
    match unknown_type(&metadata["schemas"]) {
        Some(name) => not_impl_err!("It has a column of the type {name}, which cannot be read"),
        None => plan_err!("Its metadata is invalid: {error}"),
    }
}

/// The library holds metadata to all that a writer must. This drops or mends what no row depends on.
fn for_reading(mut metadata: Value) -> Value {
    let has_defaults = metadata["schemas"].to_string().contains("-default\":");
    let Some(table) = metadata.as_object_mut() else {
        return metadata;
    };
    let unused = [
        "refs",
        "snapshot-log",
        "metadata-log",
        "statistics",
        "partition-statistics",
    ];
    table.retain(|name, _| !unused.contains(&name.as_str()));
    table.insert("sort-orders".into(), json!([{"order-id": 0, "fields": []}]));
    table.insert("default-sort-order-id".into(), 0.into());
    // The default spec is for writers, and the library rejects one that names a dropped column.
    let only = table.remove("partition-spec").unwrap_or_else(|| json!([]));
    let specs = table.entry("partition-specs");
    if let Value::Array(specs) = specs.or_insert(json!([{"spec-id": 0, "fields": only}])) {
        specs.push(json!({"spec-id": -1, "fields": []}));
    }
    table.insert("default-spec-id".into(), json!(-1));
    // Spark wrote default values before version 3 made them official.
    if has_defaults && table.get("format-version") == Some(&2.into()) {
        table.insert("format-version".into(), 3.into());
        table.insert("next-row-id".into(), 0.into());
    }
    with_signed_ids(&mut metadata);
    metadata
}

/// Some writers print a snapshot's id without its sign.
fn with_signed_ids(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(with_signed_ids),
        Value::Object(fields) => {
            for (name, value) in fields {
                match value.as_u64() {
                    Some(id) if name.ends_with("snapshot-id") => *value = id.cast_signed().into(),
                    _ => with_signed_ids(value),
                }
            }
        }
        _ => {}
    }
}

fn unknown_type(schema: &Value) -> Option<&str> {
    match schema {
        Value::Array(items) => items.iter().find_map(unknown_type),
        Value::Object(nested) => {
            let parts = ["fields", "type", "element", "key", "value"].into_iter();
            parts
                .filter_map(|part| nested.get(part))
                .find_map(unknown_type)
        }
        Value::String(name) if !["struct", "list", "map"].contains(&name.as_str()) => {
            serde_json::from_value::<Type>(schema.clone())
                .is_err()
                .then_some(name)
        }
        _ => None,
    }
}
