//! A page header or offset index that lies gives `off`'s rows, or an error that names
//! the file, row group and column. Never a panic, a hang or a huge allocation.

use std::ops::Range;

use bytes::Bytes;
use datafusion_readahead::Policy;
use parquet::basic::Compression;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::properties::WriterVersion;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::fixtures::{events, layout, metadata, pages, with_offset_index, write};
use crate::properties::cases;
use crate::shared::setup::Setup;
use crate::table::{Failure, Table};

/// The files have 30 kB.
const MAX_ALLOCATED: u64 = 64 << 20;
const QUERIES: [&str; 3] = [
    "SELECT * FROM t",
    "SELECT * FROM t WHERE v % 2 = 1",
    "SELECT * FROM t WHERE id BETWEEN 90 AND 470",
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Rows,
    NamedError,
    /// DataFusion refused the file before any scan, as it does without the extension.
    RefusedInPlanning,
}

/// Runs `sql` on a file that is damaged in one row group and column. `truth` is the answer
/// that the file had before; where `off` trips on a lie that we never consult, it is right too.
pub(crate) fn judge(
    table: &Table,
    setup: Setup,
    sql: &str,
    truth: &[String],
    (group, column): (usize, &str),
) -> Result<Verdict, String> {
    let mut result = None;
    let allocated = allocation_counter::measure(|| result = Some(table.try_query(setup, sql)));
    if allocated.bytes_max > MAX_ALLOCATED {
        return Err(format!("{} bytes were allocated", allocated.bytes_max));
    }
    let off = || (table.try_query(Setup::new(Policy::Off), sql)).map(|scan| scan.rows());
    let is_pruned_by_stock =
        || column == "id" && sql.contains("id BETWEEN") && matches!(off(), Err(Failure::Panic(_)));
    match result.unwrap().map(|scan| scan.rows()) {
        Ok(rows) if rows == truth || off().is_ok_and(|off| off == rows) => Ok(Verdict::Rows),
        Ok(rows) => Err(format!(
            "{} rows that are neither the {} true ones nor off's ({:?})",
            rows.len(),
            truth.len(),
            off().map(|rows| rows.len())
        )),
        Err(Failure::Execution(error)) => {
            let names = [&Table::path(0), &format!("row group {group}"), column];
            match names.iter().find(|name| !error.contains(**name)) {
                None => Ok(Verdict::NamedError),
                Some(name) => Err(format!("the error doesn't name {name}: {error}")),
            }
        }
        Err(ours @ Failure::Planning(_)) if off().as_ref() == Err(&ours) => {
            Ok(Verdict::RefusedInPlanning)
        }
        // Stock's page pruning subtracts first rows before any policy sees the plan, and
        // a debug build checks that for overflow.
        Err(Failure::Panic(panic)) if panic.contains("overflow") && is_pruned_by_stock() => {
            Ok(Verdict::RefusedInPlanning)
        }
        Err(failure) => Err(format!("{failure:?}")),
    }
}

/// A valid file with a page index, and the page in it that is to be damaged.
struct Victim {
    file: Bytes,
    group: usize,
    column: usize,
    page: usize,
}

impl Victim {
    fn new(rng: &mut StdRng) -> Self {
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY];
        let layout = layout(300, 50, true)
            .set_writer_version(*versions.choose(rng).unwrap())
            .set_compression(*codecs.choose(rng).unwrap())
            .set_dictionary_enabled(rng.random());
        let rows = events(0..600).project(&[0, 2, 3, 5]).unwrap();
        let file = write(&rows, layout);
        let (group, column) = (
            rng.random_range(0..2),
            rng.random_range(0..rows.num_columns()),
        );
        let page = rng.random_range(0..pages(&metadata(&file), group, column).len());
        Self {
            file,
            group,
            column,
            page,
        }
    }

    /// The file, with `change` applied to the pages that the chunk's offset index lists.
    fn with_pages(&self, mut change: impl FnMut(&mut Vec<PageLocation>)) -> Bytes {
        with_offset_index(&self.file, |group, column, mut pages| {
            if (group, column) == (self.group, self.column) {
                change(&mut pages);
            }
            Some(pages)
        })
    }
}

/// A wrong value for a size, count or offset that is truly `value`.
fn lie(rng: &mut StdRng, value: i64) -> i64 {
    let small = rng.random_range(1..10);
    let lies = [
        0,
        -1,
        value - small,
        value + small,
        value * 2,
        value + 100_000,
        i32::MAX.into(),
    ];
    *lies.choose(rng).unwrap()
}

fn damage_header(rng: &mut StdRng, victim: &Victim) -> (Bytes, String) {
    let metadata = metadata(&victim.file);
    let pages = pages(&metadata, victim.group, victim.column);
    let chunk = metadata.row_group(victim.group).column(victim.column);
    let page = &pages[victim.page];
    let (which, range) = match chunk.dictionary_page_offset() {
        Some(start) if rng.random_ratio(1, 4) => ("dictionary page", start..pages[0].offset),
        _ => (
            "data page",
            page.offset..page.offset + page.compressed_page_size as i64,
        ),
    };
    // The copy has its pages where the original has.
    let indexed = rng.random();
    let mut file =
        with_offset_index(&victim.file, |_, _, pages| Some(pages).filter(|_| indexed)).to_vec();
    let page = &mut file[range.start as usize..range.end as usize];
    let change = match rng.random_range(0..6) {
        0 => {
            let (at, bit) = (rng.random_range(0..16), rng.random_range(0..8));
            page[at] ^= 1 << bit;
            format!("bit {bit} of byte {at} flipped")
        }
        1 => {
            let (at, filler) = (rng.random_range(0..16), *[0, 0xff].choose(rng).unwrap());
            page[at..].fill(filler);
            format!("filled with {filler} from byte {at}")
        }
        field => {
            let (name, position) = header_field(page, field - 2);
            let value = lie(rng, read_varint(&page[position.clone()]));
            let mut changed = page.to_vec();
            changed.splice(position, varint(value));
            changed.resize(page.len(), 0);
            page.copy_from_slice(&changed);
            format!("{name} set to {value}")
        }
    };
    (file.into(), format!("{which}, index: {indexed}, {change}"))
}

/// Every page header starts with these integers, each after a byte that tags it.
/// One more byte opens the struct that holds the last.
fn header_field(page: &[u8], wanted: usize) -> (&'static str, Range<usize>) {
    let fields = [
        ("type", 1),
        ("uncompressed size", 1),
        ("compressed size", 1),
        ("value count", 2),
    ];
    let mut position = 0..0;
    for (_, tag_bytes) in &fields[..=wanted] {
        let start = position.end + tag_bytes;
        let length = 1 + page[start..]
            .iter()
            .take_while(|byte| **byte >= 0x80)
            .count();
        position = start..start + length;
    }
    (fields[wanted].0, position)
}

fn read_varint(bytes: &[u8]) -> i64 {
    let zigzag = (bytes.iter().rev()).fold(0, |sum, byte| sum << 7 | i64::from(byte & 0x7f));
    (zigzag >> 1) ^ -(zigzag & 1)
}

fn varint(value: i64) -> Vec<u8> {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    let mut bytes = Vec::new();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

fn damage_offset_index(rng: &mut StdRng, victim: &Victim) -> (Bytes, String) {
    let mut change = String::new();
    let file = victim.with_pages(|pages| {
        let (at, other) = (victim.page, (victim.page + 1) % pages.len());
        let before = pages[at].clone();
        let page = &mut pages[at];
        let name = match rng.random_range(0..9) {
            0 | 1 => {
                page.offset = lie(rng, page.offset);
                "a wrong offset"
            }
            2 | 3 => {
                page.compressed_page_size = lie(rng, page.compressed_page_size.into()) as i32;
                "a wrong size"
            }
            4 => {
                page.first_row_index = lie(rng, page.first_row_index);
                "a wrong first row"
            }
            5 => {
                pages[at].offset = pages[other].offset;
                "two pages that overlap"
            }
            6 => {
                pages.swap(at, other);
                "pages out of order"
            }
            7 => {
                pages.remove(at);
                "a page left out"
            }
            _ => {
                pages.truncate(at);
                "truncated"
            }
        };
        change = format!("{name}: {before:?} became {:?}", pages.get(at));
    });
    (file, change)
}

fn check(damage: fn(&mut StdRng, &Victim) -> (Bytes, String)) {
    let (mut faults, mut verdicts) = (Vec::new(), Vec::new());
    for seed in 0..u64::from(cases(80)) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let victim = Victim::new(rng);
        let (damaged, change) = damage(rng, &victim);
        let (sql, pushdown) = (*QUERIES.choose(rng).unwrap(), rng.random());
        let table =
            |file| (Table::new([file]).with_pushdown(pushdown)).with("execution.batch_size", 64);
        let valid = table(victim.file.clone()).query(Setup::new(Policy::Off), sql);
        let (damaged, truth) = (table(damaged), valid.rows());
        let column = ["id", "v", "name", "tags"][victim.column];
        for setup in Setup::all().filter(|setup| setup.must_stream()) {
            match judge(&damaged, setup, sql, &truth, (victim.group, column)) {
                Ok(verdict) => verdicts.push(verdict),
                Err(fault) => faults.push(format!(
                    "seed {seed}, {setup}, pushdown: {pushdown}, {sql}\n  row group {}, \
                     column {column}, page {}: {change}\n  {fault}",
                    victim.group, victim.page
                )),
            }
        }
    }
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults.join("\n")
    );
    let scanned = verdicts
        .iter()
        .filter(|v| **v != Verdict::RefusedInPlanning);
    assert!(
        scanned.count() > verdicts.len() / 2,
        "few damaged files reach a scan"
    );
    assert!(
        verdicts.contains(&Verdict::NamedError),
        "no damage was noticed"
    );
}

#[test]
fn page_headers_that_lie() {
    check(damage_header);
}

#[test]
fn offset_indexes_that_lie() {
    check(damage_offset_index);
}
