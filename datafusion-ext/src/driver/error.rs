//! A failed read, with the file and range that stock's errors often lack.

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::parquet::errors::ParquetError;
use object_store::path::Path;

use crate::store::is_stale;

#[derive(Debug, Clone)]
pub(super) struct FetchError {
    path: Path,
    range: Range<u64>,
    cause: Arc<ParquetError>,
}

impl FetchError {
    pub(super) fn new(path: &Path, ranges: &[Range<u64>], cause: ParquetError) -> Self {
        let start = ranges.iter().map(|range| range.start).min().unwrap_or(0);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        Self {
            path: path.clone(),
            range: start..end,
            cause: Arc::new(cause),
        }
    }

    /// Whether the file is no longer the one that was listed, so no retry can help.
    pub(super) fn is_file_changed(&self) -> bool {
        is_stale(self)
    }
}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, range, cause } = self;
        write!(f, "Failed to read bytes {range:?} of {path}: {cause}")
    }
}

impl Error for FetchError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause.as_ref())
    }
}

impl From<FetchError> for ParquetError {
    fn from(error: FetchError) -> Self {
        Self::External(Box::new(error))
    }
}
