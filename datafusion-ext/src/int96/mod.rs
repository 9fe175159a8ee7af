//! Reads the `INT96` timestamps of Spark, Hive and Impala without overflow.
//!
//! `parquet` turns them into nanoseconds, and a year before 1677 or after 2262 silently into
//! another. So a scan's footer calls them 12 plain bytes, and an expression converts those.
//! A table whose first rows show such a year gets microseconds.

mod adapter;
mod convert;
mod dictionary;
mod footer;
mod scan;

use datafusion::arrow::datatypes::DataType;

pub(crate) use adapter::Int96Adapters;
pub(crate) use dictionary::{Dictionary, columns};
pub(crate) use footer::as_bytes;
pub(crate) use scan::guard;

const WIDTH: i32 = 12;
const BYTES: DataType = DataType::FixedSizeBinary(WIDTH);

/// Lists the file's leaves that were `INT96`, as in `0,3`. It is in the metadata of the first
/// such column, since a scan with virtual columns drops the schema's own.
const LEAVES: &str = "readahead.int96";
