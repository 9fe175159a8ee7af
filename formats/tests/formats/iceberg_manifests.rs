//! Manifests as other writers leave them.

use iceberg::spec::{Datum, Literal, Struct};
use readahead_table_writer::{Files, IcebergWriter, iceberg_fields};

use crate::lake::*;

const MANIFEST: &str = "metadata/1-data.avro";
const QUERY: &str = "SELECT part, sum(id) FROM {t} WHERE id > 7 GROUP BY part";
const ROWS: &str = "x,17";

/// Only the manifest has the value of `part`. Its partition field is `p1010`.
fn partitioned_table() -> Files {
    let fields = iceberg_fields(&[(1, "id", "long"), (2, "part", "string")]);
    let mut table = IcebergWriter::new(ROOT, 2, fields);
    table.set_partitions(&[(2, "identity")]);
    let mut entry = iceberg_entry(&mut table, 0..10);
    table.add(entry.partition(Struct::from_iter([Some(Literal::string("x"))])));
    table.commit()
}

async fn with_manifest(edit: impl FnOnce(&mut Vec<u8>)) -> Lake {
    let mut files = partitioned_table();
    let (_, manifest) = files.iter_mut().find(|(name, _)| name == MANIFEST).unwrap();
    let mut bytes = manifest.to_vec();
    edit(&mut bytes);
    *manifest = bytes.into();
    Lake::with(files).await
}

fn find(bytes: &[u8], part: &[u8]) -> usize {
    let mut windows = bytes.windows(part.len());
    windows.position(|window| window == part).unwrap()
}

fn replace(bytes: &mut [u8], old: &str, new: &str) {
    let start = find(bytes, old.as_bytes());
    bytes[start..start + old.len()].copy_from_slice(new.as_bytes());
}

/// Writers escape a name such as `a b`, and leave one such as `höhe`.
#[tokio::test]
async fn a_partition_is_found_whatever_avro_calls_it() {
    for name in ["a_x20", "höhe"] {
        let new = format!(r#"{name}","type"#);
        let lake = with_manifest(|bytes| replace(bytes, r#"p1010","type"#, &new)).await;
        assert_eq!(lake.run(QUERY).await, ROWS, "{name}");
    }
}

#[tokio::test]
async fn a_header_need_not_repeat_the_tables_metadata() {
    // Each key follows its length.
    for key in ["\x0cschema", "\x1cpartition-spec", "\x1cformat-version"] {
        let lake = with_manifest(|bytes| replace(bytes, key, &key.to_uppercase())).await;
        assert_eq!(lake.run(QUERY).await, ROWS, "{key}");
    }
}

#[tokio::test]
async fn a_bound_that_is_no_value_is_unknown() {
    let fields = iceberg_fields(&[(1, "id", "long"), (2, "s", "string"), (3, "v", "variant")]);
    let mut table = IcebergWriter::new(ROOT, 3, fields);
    let mut entry = iceberg_entry(&mut table, 0..10);
    let cut = [1, 2, 3].map(|id| (id, Datum::binary([b'a', 0xE2])));
    table.add(entry.upper_bounds(cut.into()));
    let lake = Lake::with(table.commit()).await;
    assert_eq!(lake.run("SELECT max(id), max(s) FROM {t}").await, "9,NULL");
}

#[tokio::test]
async fn a_manifest_that_was_cut_short_is_named() {
    let within_block = with_manifest(|bytes| bytes.truncate(bytes.len() - 20)).await;
    let after_header = with_manifest(|bytes| {
        // The header and each block end with the same 16 bytes.
        let end = find(bytes, &bytes[bytes.len() - 16..]) + 16;
        bytes.truncate(end);
    });
    for lake in [within_block, after_header.await] {
        lake.assert_refused(QUERY, &[MANIFEST, "short"]).await;
    }
}
