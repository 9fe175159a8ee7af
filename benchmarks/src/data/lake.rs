//! A web server's log in Hive's folders: a file for each hour, most of them small.

use std::iter;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::error::ArrowError;
use arrow::temporal_conversions::timestamp_s_to_datetime;
use parquet::basic::{Compression, ZstdLevel};

use super::file::{DataFile, layout};
use super::random;

pub(super) const PARTITION_COLUMNS: [&str; 3] = ["year", "month", "day"];

const HOURS: u64 = 4800;
/// The first of January 2025, in hours since 1970.
const FIRST_HOUR: u64 = 482_136;
const MICROS_PER_HOUR: u64 = 3_600_000_000;
const MOST_ROWS: u64 = 40_000;
const METHODS: [&str; 4] = ["GET", "HEAD", "POST", "PUT"];

pub(super) fn files() -> Vec<DataFile> {
    (FIRST_HOUR..FIRST_HOUR + HOURS).map(file).collect()
}

fn file(hour: u64) -> DataFile {
    let is_busy = random(0, hour).is_multiple_of(20);
    let most = if is_busy { MOST_ROWS } else { MOST_ROWS / 20 };
    let rows = most / 8 + random(1, hour) % (most - most / 8);
    let start = timestamp_s_to_datetime(hour as i64 * 3600).expect("the date is in range");
    let stem = start.format("year=%Y/month=%m/day=%d/%H");
    // Writers add a unique suffix, so that only a listing tells a file's name.
    let stem = format!("{stem}-{:08x}", random(2, hour) as u32);
    let layout =
        layout(MOST_ROWS as usize, false).set_compression(Compression::ZSTD(ZstdLevel::default()));
    DataFile::generated(stem, rows as usize, layout, move || {
        Box::new(iter::once(batch(hour, rows)))
    })
}

fn batch(hour: u64, rows: u64) -> Result<RecordBatch, ArrowError> {
    let ids = || (0..rows).map(|row| hour * MOST_ROWS + row);
    let numbers = |of_id: &dyn Fn(u64) -> u64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(
            ids().map(|id| of_id(id) as i64),
        ))
    };
    // No two rows have the same time, so the newest rows are one answer.
    let step = MICROS_PER_HOUR / rows;
    let times = (0..rows).zip(ids());
    let times = times.map(|(row, id)| hour * MICROS_PER_HOUR + row * step + random(3, id) % step);
    let times = TimestampMicrosecondArray::from_iter_values(times.map(|time| time as i64));
    let methods = ids().map(|id| METHODS[random(4, id) as usize % METHODS.len()]);
    let pages = ids().map(|id| format!("/pages/{:x}", random(5, id) >> 24));
    let columns: [(_, ArrayRef); 6] = [
        ("id", numbers(&|id| id)),
        ("received", Arc::new(times)),
        ("client", numbers(&|id| random(6, id) % 250_000)),
        ("method", Arc::new(StringArray::from_iter_values(methods))),
        ("page", Arc::new(StringArray::from_iter_values(pages))),
        ("bytes", numbers(&|id| random(7, id) % 65_536)),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
}
