//! Refuses a log that spells one absolute path in two ways, such as `/a` and `file:/a`.
//!
//! The kernel compares paths as text, so it would keep a file that such a commit has removed.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot};
use url::Url;

/// In this order, a commit may add a file in one spelling and remove it in the other.
const ACTIONS: [&str; 2] = ["add", "remove"];

/// Reads the commits since the checkpoint again, but only if one of `files` has an absolute path.
pub(super) fn check(
    snapshot: &Snapshot,
    files: &[RecordBatch],
    engine: &dyn Engine,
) -> KernelResult<()> {
    let absolute = |path: &str| match path.starts_with('/') {
        true => snapshot.table_root().join(path).ok(),
        false => path.contains(":/").then(|| Url::parse(path).ok())?,
    };
    let live = files
        .iter()
        .flat_map(|files| paths(files.column_by_name("path")));
    let mut older = HashMap::<_, Vec<_>>::new();
    for (url, path) in live.filter_map(|path| Some((absolute(path)?, path))) {
        older.entry(url).or_default().push(path);
    }
    if older.is_empty() {
        return Ok(());
    }

    let path = StructType::try_new([StructField::nullable("path", DataType::STRING)])?;
    let schema =
        StructType::try_new(ACTIONS.map(|name| StructField::nullable(name, path.clone())))?;
    // The newest come first.
    for batch in snapshot
        .log_segment()
        .read_actions(engine, Arc::new(schema))?
    {
        let batch = batch?;
        if !batch.is_log_batch {
            break;
        }
        let batch = batch.actions.try_into_record_batch()?;
        for name in ACTIONS {
            let actions = batch.column_by_name(name).and_then(|a| a.as_struct_opt());
            for path in paths(actions.and_then(|actions| actions.column_by_name("path"))) {
                let Some(spellings) = absolute(path).and_then(|url| older.get_mut(&url)) else {
                    continue;
                };
                spellings.retain(|spelling| *spelling != path);
                if let Some(other) = spellings.first() {
                    return Err(KernelError::generic(format!(
                        "Its log names one file both as '{other}' and as '{path}'"
                    )));
                }
            }
        }
    }
    Ok(())
}

fn paths(column: Option<&Arc<dyn Array>>) -> impl Iterator<Item = &str> {
    let paths = column.and_then(|column| column.as_string_opt::<i32>());
    paths.into_iter().flatten().flatten()
}
