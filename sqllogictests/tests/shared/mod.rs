//! What both test binaries use.

pub(crate) mod engine;
pub(crate) mod setup;

use std::any::Any;
use std::env;
use std::path::{Path, PathBuf};

/// The folder that `variable` names, else `../shared/test-data/<project>/data` if it exists.
pub(crate) fn test_data(variable: &str, project: &str) -> Option<PathBuf> {
    if let Some(named) = env::var_os(variable).filter(|named| !named.is_empty()) {
        let named = PathBuf::from(named);
        assert!(named.is_dir(), "{variable} is not a folder: {named:?}");
        return Some(named);
    }
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/test-data");
    Some(shared.join(project).join("data")).filter(|folder| folder.is_dir())
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned
        .or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
