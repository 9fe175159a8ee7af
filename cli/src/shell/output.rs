//! Writes a result to stdout as it arrives.

use std::io::{self, IsTerminal, Write};
use std::mem;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::{ArrayWriter, LineDelimitedWriter};
use datafusion::common::Result;
use datafusion::config::FormatOptions;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

use super::progress;

/// A table is held until its columns' widths are known, so a longer result becomes several tables.
const TABLE_ROWS: usize = 100_000;

pub(super) struct Output {
    layout: Layout,
    schema: SchemaRef,
    progress: progress::Display,
    pub(super) rows: usize,
}

enum Layout {
    Table(Table),
    Delimited(u8),
    Json(ArrayWriter<Vec<u8>>),
    JsonLines,
}

struct Table {
    held: Vec<RecordBatch>,
    rows: usize,
    limit: MaxRows,
    options: FormatOptions,
}

impl Table {
    fn add(&mut self, batch: RecordBatch) {
        if !matches!(self.limit, MaxRows::Limited(limit) if self.rows > limit) {
            self.rows += batch.num_rows();
            self.held.push(batch);
        }
    }

    fn print(&mut self, schema: &SchemaRef, text: &mut Vec<u8>) -> Result<()> {
        self.rows = 0;
        let (held, schema) = (mem::take(&mut self.held), SchemaRef::clone(schema));
        PrintFormat::Table.print_batches(text, schema, &held, self.limit, true, &self.options)
    }
}

impl Output {
    pub(super) fn new(
        format: PrintFormat,
        limit: MaxRows,
        schema: SchemaRef,
        options: &FormatOptions,
        progress: progress::Display,
    ) -> Self {
        let layout = match format {
            PrintFormat::Csv => Layout::Delimited(b','),
            PrintFormat::Tsv => Layout::Delimited(b'\t'),
            PrintFormat::Json => Layout::Json(ArrayWriter::new(vec![])),
            PrintFormat::NdJson => Layout::JsonLines,
            PrintFormat::Table | PrintFormat::Automatic => Layout::Table(Table {
                held: vec![],
                rows: 0,
                limit,
                options: options.clone(),
            }),
        };
        Self {
            layout,
            schema,
            progress,
            rows: 0,
        }
    }

    pub(super) fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let (is_first, mut text) = (self.rows == 0, vec![]);
        self.rows += batch.num_rows();
        if batch.num_rows() == 0 || self.schema.fields().is_empty() {
            return Ok(());
        }
        match &mut self.layout {
            Layout::Table(table) => {
                if table.limit == MaxRows::Unlimited && table.rows >= TABLE_ROWS {
                    table.print(&self.schema, &mut text)?;
                }
                table.add(batch);
            }
            Layout::Delimited(delimiter) => delimited(&batch, *delimiter, is_first, &mut text)?,
            Layout::Json(writer) => {
                writer.write(&batch)?;
                text = mem::take(writer.get_mut());
            }
            Layout::JsonLines => LineDelimitedWriter::new(&mut text).write(&batch)?,
        }
        self.emit(&text)
    }

    /// Ends the result. Returns how many rows were shown, if not all were.
    pub(super) fn finish(&mut self) -> Result<Option<usize>> {
        self.progress.clear();
        let (mut text, mut shown) = (vec![], None);
        match &mut self.layout {
            _ if self.schema.fields().is_empty() => {}
            Layout::Table(table) => {
                table.print(&self.schema, &mut text)?;
                if let MaxRows::Limited(limit) = table.limit {
                    shown = Some(limit).filter(|limit| *limit < self.rows);
                }
            }
            Layout::Delimited(delimiter) if self.rows == 0 => {
                let empty = RecordBatch::new_empty(SchemaRef::clone(&self.schema));
                delimited(&empty, *delimiter, true, &mut text)?;
            }
            Layout::Json(writer) => {
                writer.finish()?;
                text = mem::take(writer.get_mut());
                text.push(b'\n');
            }
            Layout::Delimited(_) | Layout::JsonLines => {}
        }
        self.emit(&text)?;
        Ok(shown)
    }

    /// Arrow's writers don't get stdout itself, because they would hide that a pipe has closed.
    fn emit(&mut self, text: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        if !text.is_empty() && stdout.is_terminal() {
            self.progress.clear();
        }
        stdout.write_all(text)?;
        Ok(stdout.flush()?)
    }
}

fn delimited(
    batch: &RecordBatch,
    delimiter: u8,
    has_header: bool,
    text: &mut Vec<u8>,
) -> Result<()> {
    let writer = WriterBuilder::new()
        .with_delimiter(delimiter)
        .with_header(has_header);
    Ok(writer.build(text).write(batch)?)
}
