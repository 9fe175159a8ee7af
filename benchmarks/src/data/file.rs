//! One Parquet file, which appears under its name only when it is whole.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use indicatif::ProgressBar;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

pub(super) struct DataFile {
    pub(super) stem: String,
    pub(super) source: Source,
}

pub(super) enum Source {
    Download(String),
    Generate {
        /// An estimate will do: it is for the progress bar.
        rows: usize,
        properties: Box<WriterProperties>,
        batches: Box<dyn FnOnce() -> Batches + Send>,
    },
}

pub(super) fn layout(group_rows: usize, indexed: bool) -> WriterPropertiesBuilder {
    let statistics = if indexed {
        EnabledStatistics::Page
    } else {
        EnabledStatistics::Chunk
    };
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_statistics_enabled(statistics)
        .set_offset_index_disabled(!indexed)
}

/// Whether `path` ends as a Parquet file does. Other tools may have left a part of one.
pub(super) fn is_whole(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::End(-8))?;
        file.seek_relative(4)?;
        file.read_exact(&mut magic)
    });
    read.is_ok() && &magic == b"PAR1"
}

impl DataFile {
    pub(super) fn generated(
        stem: impl ToString,
        rows: usize,
        layout: WriterPropertiesBuilder,
        batches: impl FnOnce() -> Batches + Send + 'static,
    ) -> Self {
        let source = Source::Generate {
            rows,
            properties: Box::new(layout.build()),
            batches: Box::new(batches),
        };
        Self {
            stem: stem.to_string(),
            source,
        }
    }

    pub(super) fn name(&self) -> String {
        format!("{}.parquet", self.stem)
    }

    /// By how much `write` advances its progress bar.
    pub(super) fn work(&self) -> usize {
        match self.source {
            Source::Download(_) => 1,
            Source::Generate { rows, .. } => rows,
        }
    }

    pub(super) fn write(self, scratch: &Path, path: &Path, bar: &ProgressBar) -> Result<()> {
        bar.set_message(self.name());
        match self.source {
            Source::Download(url) => {
                let mut curl = Command::new("curl");
                curl.args([
                    "--fail",
                    "--silent",
                    "--show-error",
                    "--location",
                    "--output",
                ]);
                let status = curl
                    .arg(scratch)
                    .arg(&url)
                    .status()
                    .context("cannot run curl")?;
                ensure!(
                    status.success() && is_whole(scratch),
                    "cannot download a Parquet file from {url}"
                );
                bar.inc(1);
            }
            Source::Generate {
                properties,
                batches,
                ..
            } => {
                let mut batches = batches();
                let first = batches.next().context("the table has no rows")??;
                // Plain Parquet types, which every peer reads.
                let options = ArrowWriterOptions::new()
                    .with_properties(*properties)
                    .with_skip_arrow_metadata(true);
                let mut writer = ArrowWriter::try_new_with_options(
                    File::create(scratch)?,
                    first.schema(),
                    options,
                )?;
                for batch in [Ok(first)].into_iter().chain(batches) {
                    let batch = batch?;
                    writer.write(&batch)?;
                    bar.inc(batch.num_rows() as u64);
                }
                // Also keeps the kernel's write-back out of the first measurement.
                writer.into_inner()?.sync_all()?;
            }
        }
        Ok(fs::rename(scratch, path)?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    fn write(folder: &Path, last: Option<ArrowError>) -> Result<()> {
        let batch =
            RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2])) as _)]);
        let batches = || Box::new([batch].into_iter().chain(last.map(Err))) as Batches;
        let file = DataFile::generated("t", 2, layout(1, true), batches);
        file.write(
            &folder.join("scratch"),
            &folder.join("t.parquet"),
            &ProgressBar::hidden(),
        )
    }

    #[test]
    fn an_interrupted_file_never_gets_its_name() {
        let folder = tempfile::tempdir().unwrap();
        write(
            folder.path(),
            Some(ArrowError::ComputeError("interrupted".into())),
        )
        .unwrap_err();
        assert!(!folder.path().join("t.parquet").exists());

        write(folder.path(), None).unwrap();
        assert!(is_whole(&folder.path().join("t.parquet")));
    }

    #[test]
    fn no_part_of_a_file_is_taken_for_whole() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), None).unwrap();
        let path = folder.path().join("t.parquet");
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert!(!is_whole(&path), "{length} bytes");
        }
    }
}
