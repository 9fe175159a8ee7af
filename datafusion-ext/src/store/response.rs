//! Takes a store's response only if it holds what was asked for.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{
    Error, GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, Result, collect_bytes,
};

use super::{Transfer, Version, VersionCheck};
use crate::layout::length_of;

/// One GET or HEAD, of a version that `check` accepts. Returns the bytes with their place in the object.
pub(crate) async fn checked_get(
    objects: &dyn ObjectStore,
    path: &Path,
    options: GetOptions,
    progress: Option<&Transfer>,
    check: Option<&VersionCheck>,
) -> Result<(ObjectMeta, Range<u64>, Bytes)> {
    let result = loop {
        let result = objects.get_opts(path, options.clone()).await?;
        progress.inspect(|progress| progress.answered());
        // Dropping a body closes its connection, so the pool keeps those to the right mirror.
        if check.map_or(Ok(true), |check| check.accepts(Version::of(&result.meta)))? {
            break result;
        }
    };
    let (meta, range) = (result.meta.clone(), result.range.clone());
    if options.head {
        return Ok((meta, 0..0, Bytes::new()));
    }
    let asked = match &options.range {
        Some(asked) => asked.as_range(meta.size).map_err(wrong_answer)?,
        None => 0..meta.size,
    };
    if range != asked {
        let problem = format!("the store returned bytes {range:?} of {path} for {asked:?}");
        return Err(wrong_answer(problem));
    }
    Ok((meta, range, body(result, path, progress).await?))
}

async fn body(result: GetResult, path: &Path, progress: Option<&Transfer>) -> Result<Bytes> {
    let expected = length_of([&result.range]);
    let wrong_length = |length| {
        wrong_answer(format!(
            "the store returned {length} bytes of {path} in place of {expected}"
        ))
    };
    let mut length = 0;
    let mut count = |chunk: Bytes| {
        progress.inspect(|progress| progress.received(chunk.len() as u64));
        length += chunk.len() as u64;
        match length > expected {
            true => Err(wrong_length(length)),
            false => Ok(chunk),
        }
    };
    let bytes = match result.payload {
        GetResultPayload::Stream(body) => {
            let counted = body.and_then(|chunk| std::future::ready(count(chunk)));
            collect_bytes(counted, Some(expected)).await?
        }
        #[allow(unreachable_patterns, reason = "files need a feature of object_store")]
        _ => count(result.bytes().await?)?,
    };
    match bytes.len() as u64 {
        length if length == expected => Ok(bytes),
        length => Err(wrong_length(length)),
    }
}

fn wrong_answer(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let (store, source) = ("read-ahead", problem.into());
    Error::Generic { store, source }
}
