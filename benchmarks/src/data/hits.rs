//! Invented rows in the shape of ClickBench's `hits`: 105 columns, 450,000 rows a group.
//!
//! The columns that its queries name are here, with values that their filters
//! match. The others only take up room between them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Date32, Int16, Int32, Int64};
use arrow::error::ArrowError;
use parquet::basic::Compression;

use super::file::{DataFile, layout};
use super::random;

const FILES: u64 = 6;
const GROUP_ROWS: u64 = 450_000;
const FILE_ROWS: u64 = 2 * GROUP_ROWS;
const BATCH_ROWS: u64 = 10_000;
const COLUMNS: usize = 105;
/// Consecutive rows of one user, which agree in many columns.
const VISIT: u64 = 6;
/// 2013-07-01, in days since 1970.
const JULY: u64 = 15_887;
const DAY: u64 = 86_400;

enum Values {
    /// A function of the row, and of a random number that holds for a run of rows.
    Number(DataType, u64, fn(u64, u64) -> u64),
    /// A function of a random number that holds for a run of rows.
    Text(u64, fn(u64) -> String),
}
use Values::{Number, Text};

/// The queried columns, each at its position in the real table.
const QUERIED: [(usize, &str, Values); 25] = [
    (0, "WatchID", Number(Int64, 1, |_, r| r >> 1)),
    (2, "Title", Text(2, |r| words(r, 4, "Google", ' '))),
    (
        4,
        "EventTime",
        Number(Int64, 1, |row, r| day(row) * DAY + r % DAY),
    ),
    (5, "EventDate", Number(Date32, 1, |row, _| day(row))),
    // The real table is sorted by this, so that the queries on counter 62 prune most of it.
    (
        6,
        "CounterID",
        Number(Int32, 1, |row, _| 50 + row / 150_000),
    ),
    (7, "ClientIP", Number(Int32, VISIT, |_, r| r >> 33)),
    (8, "RegionID", Number(Int32, VISIT, |_, r| skewed(r, 9000))),
    (
        9,
        "UserID",
        Number(Int64, VISIT, |_, r| {
            one_in(1 << 17, r, 435_090_932_899_640_449)
        }),
    ),
    (13, "URL", Text(2, |r| url(r, 4))),
    (14, "Referer", Text(2, |r| unless_blank(r, 20, url(r, 3)))),
    (15, "IsRefresh", Number(Int16, 1, |_, r| rare(r, 10, 1))),
    (
        20,
        "ResolutionWidth",
        Number(Int16, VISIT, |_, r| 1024 + 16 * skewed(r, 100)),
    ),
    (
        33,
        "MobilePhone",
        Number(Int16, VISIT, |_, r| rare(r, 16, 100)),
    ),
    (
        34,
        "MobilePhoneModel",
        Text(VISIT, |r| {
            unless_blank(r, 94, format!("Phone {}", skewed(r, 150)))
        }),
    ),
    (37, "TraficSourceID", Number(Int16, VISIT, |_, r| r % 10)),
    (
        38,
        "SearchEngineID",
        Number(Int16, VISIT, |_, r| rare(r, 7, 90)),
    ),
    (
        39,
        "SearchPhrase",
        Text(2, |r| unless_blank(r, 87, words(r, 4, "google", ' '))),
    ),
    (40, "AdvEngineID", Number(Int16, 1, |_, r| rare(r, 160, 18))),
    (
        42,
        "WindowClientWidth",
        Number(Int16, VISIT, |_, r| 800 + skewed(r, 1200)),
    ),
    (
        43,
        "WindowClientHeight",
        Number(Int16, VISIT, |_, r| 500 + skewed(r, 700)),
    ),
    (52, "IsLink", Number(Int16, 1, |_, r| rare(r, 14, 1))),
    (53, "IsDownload", Number(Int16, 1, |_, r| rare(r, 150, 1))),
    (61, "DontCountHits", Number(Int16, 1, |_, r| rare(r, 12, 1))),
    (
        102,
        "RefererHash",
        Number(Int64, 2, |_, r| one_in(8, r, 3_594_120_000_172_545_465)),
    ),
    (
        103,
        "URLHash",
        Number(Int64, 2, |_, r| one_in(8, r, 2_868_770_270_353_813_622)),
    ),
];

fn filler(position: usize) -> Values {
    match position {
        56 => Text(2, |r| unless_blank(r, 70, url(r, 4))),
        45 | 57 | 64 => Number(Int32, 1, |_, r| r >> 33),
        _ if position.is_multiple_of(5) => Text(VISIT, |r| {
            unless_blank(r, 97, format!("tag{}", skewed(r, 50)))
        }),
        _ if position.is_multiple_of(7) => Number(Int32, VISIT, |_, r| skewed(r, 1000)),
        _ => Number(Int16, 4 * VISIT, |_, r| rare(r, 8, 15)),
    }
}

pub(super) fn files(indexed: bool) -> Vec<DataFile> {
    let file = |number: u64| {
        let layout = layout(GROUP_ROWS as usize, indexed).set_compression(Compression::SNAPPY);
        DataFile::generated(
            format!("hits_{number}"),
            FILE_ROWS as usize,
            layout,
            move || {
                let starts =
                    (number * FILE_ROWS..(number + 1) * FILE_ROWS).step_by(BATCH_ROWS as usize);
                Box::new(starts.map(|start| batch(start..start + BATCH_ROWS)))
            },
        )
    };
    (0..FILES).map(file).collect()
}

fn batch(rows: Range<u64>) -> Result<RecordBatch, ArrowError> {
    let column = |position: usize| {
        let (name, values) = match QUERIED.into_iter().find(|column| column.0 == position) {
            Some((_, name, values)) => (name.to_owned(), values),
            None => (format!("Filler{position}"), filler(position)),
        };
        Ok((name, values.array(position as u64, rows.clone())?))
    };
    RecordBatch::try_from_iter(
        (0..COLUMNS)
            .map(column)
            .collect::<Result<Vec<_>, ArrowError>>()?,
    )
}

impl Values {
    fn array(&self, column: u64, rows: Range<u64>) -> Result<ArrayRef, ArrowError> {
        match self {
            Number(data_type, run, value) => {
                let values = rows.map(|row| value(row, random(column, row / run)) as i64);
                cast(&Int64Array::from_iter_values(values), data_type)
            }
            Text(run, value) => {
                let values = rows.map(|row| value(random(column, row / run)));
                Ok(Arc::new(StringArray::from_iter_values(values)))
            }
        }
    }
}

fn day(row: u64) -> u64 {
    JULY + row / 5000 % 30
}

/// Below `limit`, and mostly far below.
fn skewed(r: u64, limit: u64) -> u64 {
    let uniform = (r >> 11) as f64 / (1u64 << 53) as f64;
    (uniform.powi(4) * limit as f64) as u64
}

/// Zero, but for one row in `period`, which gets a value up to `limit`.
fn rare(r: u64, period: u64, limit: u64) -> u64 {
    if r.is_multiple_of(period) {
        1 + skewed(r, limit)
    } else {
        0
    }
}

/// Random, but for one row in `period`, which gets the value that a query seeks.
fn one_in(period: u64, r: u64, sought: u64) -> u64 {
    if r.is_multiple_of(period) {
        sought
    } else {
        r >> 1
    }
}

fn unless_blank(r: u64, percent: u64, text: String) -> String {
    if r % 100 < percent {
        String::new()
    } else {
        text
    }
}

fn words(r: u64, count: u64, sought: &str, separator: char) -> String {
    // Popular texts recur.
    let identity = skewed(r, 3_000_000);
    let word = |position| match random(position, identity) % 20_000 {
        1..=4 => sought.to_owned(),
        number => format!("{:x}page", random(0, number) >> 32),
    };
    (0..count)
        .map(word)
        .collect::<Vec<_>>()
        .join(&separator.to_string())
}

fn url(r: u64, depth: u64) -> String {
    format!(
        "http://site{}.example/{}",
        skewed(r, 300),
        words(r, depth, "google", '/')
    )
}
