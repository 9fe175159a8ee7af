//! A list column whose V1 pages end in the middle of a record, as older writers left them.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::Int64Type;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnDescPtr;

use crate::bad_files::judge;
use crate::fixtures::layout;
use crate::shared::setup::Setup;
use crate::table::{Table, assert_same_rows};

const ROWS: i64 = 600;
const VALUES_PER_PAGE: usize = 23;

/// Most lists are shorter than a page; every fiftieth covers some pages whole.
fn items(id: i64) -> Vec<i64> {
    let length = if id % 50 == 49 { 80 } else { 1 + id % 7 };
    (id * 100..id * 100 + length).collect()
}

fn expected(ids: impl Iterator<Item = i64>) -> Vec<String> {
    ids.map(|id| format!("{id} {:?}", items(id))).collect()
}

/// With `indexed`, the offset index claims that each page starts a record.
fn file(indexed: bool) -> Bytes {
    let schema = "message m { required int64 id; repeated int64 items; }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let properties = layout(ROWS as usize, 50, indexed).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, properties.into()).unwrap();
    let (chunk, mut close) = list_chunk(writer.schema_descr().column(1));
    close.offset_index = close.offset_index.filter(|_| indexed);

    let mut group = writer.next_row_group().unwrap();
    let mut ids = group.next_column().unwrap().unwrap();
    let values: Vec<_> = (0..ROWS).collect();
    (ids.typed::<Int64Type>().write_batch(&values, None, None)).unwrap();
    ids.close().unwrap();
    group.append_column(&chunk, close).unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap().into()
}

fn list_chunk(column: ColumnDescPtr) -> (Bytes, ColumnCloseResult) {
    let with_repetition = |id| {
        (0..)
            .zip(items(id))
            .map(|(at, item)| (u8::from(at > 0), item))
    };
    let values: Vec<_> = (0..ROWS).flat_map(with_repetition).collect();
    let mut sink = TrackedWrite::new(Vec::new());
    let mut writer = SerializedPageWriter::new(&mut sink);
    let mut index = OffsetIndexBuilder::new();
    for values in values.chunks(VALUES_PER_PAGE) {
        let written = writer.write_page(page(values)).unwrap();
        index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        index.append_row_count(values.iter().filter(|(level, _)| *level == 0).count() as i64);
    }
    let chunk = Bytes::from(sink.into_inner().unwrap());
    let metadata = ColumnChunkMetaData::builder(column)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
        .set_num_values(values.len() as i64)
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(chunk.len() as i64);
    let close = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: ROWS as u64,
        metadata: metadata.build().unwrap(),
        bloom_filter: None,
        column_index: None,
        offset_index: Some(index.build()),
    };
    (chunk, close)
}

fn page(values: &[(u8, i64)]) -> CompressedPage {
    const RUN_OF_ONE: u8 = 1 << 1;
    let mut body = Vec::new();
    let repetition: Vec<_> = values.iter().map(|(level, _)| *level).collect();
    for levels in [repetition, vec![1; values.len()]] {
        body.extend((2 * levels.len() as u32).to_le_bytes());
        body.extend(levels.into_iter().flat_map(|level| [RUN_OF_ONE, level]));
    }
    body.extend(values.iter().flat_map(|(_, item)| item.to_le_bytes()));
    let size = body.len();
    let page = Page::DataPage {
        buf: body.into(),
        num_values: values.len() as u32,
        encoding: Encoding::PLAIN,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    CompressedPage::new(page, size)
}

#[test]
fn split_records_are_read_whole() {
    for batch_size in [1, 64] {
        let table = Table::new([file(false)]).with("execution.batch_size", batch_size);
        for scan in table.query_all("SELECT * FROM t") {
            assert_same_rows(&scan.rows(), &expected(0..ROWS), &scan.setup.to_string());
            assert!(scan.metrics.streamed_row_groups > 0 || !scan.setup.must_stream());
        }
        let filtered = table.with_pushdown(true);
        let scans = filtered.query_all("SELECT * FROM t WHERE id % 100 > 40");
        let passing = (0..ROWS).filter(|id| id % 100 > 40);
        assert_same_rows(&scans[0].rows(), &expected(passing), "off");
    }
}

#[test]
fn an_index_that_denies_split_records_changes_no_answer() {
    type Filter = fn(&i64) -> bool;
    let queries: [(_, Filter); 3] = [
        ("SELECT * FROM t", |_| true),
        ("SELECT * FROM t WHERE id % 100 > 40", |id| id % 100 > 40),
        ("SELECT * FROM t WHERE id >= 260", |id| *id >= 260),
    ];
    for batch_size in [1, 64] {
        let table = Table::new([file(true)]).with("execution.batch_size", batch_size);
        let table = table.with_pushdown(true);
        for (sql, passes) in queries {
            let truth = expected((0..ROWS).filter(passes));
            for setup in Setup::all().filter(|setup| setup.must_stream()) {
                if let Err(fault) = judge(&table, setup, sql, &truth, (0, "items")) {
                    panic!("{setup}: {sql}, in batches of {batch_size}: {fault}");
                }
            }
        }
    }
}
