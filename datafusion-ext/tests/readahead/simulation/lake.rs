//! The files of every world. They are tiny, so that a seed is cheap.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::file::properties::EnabledStatistics;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Table {
    /// A single file.
    One,
    /// A folder.
    Many,
    /// A folder that is partitioned by `day`.
    Days,
}

impl Table {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::One => "one",
            Self::Many => "many",
            Self::Days => "days",
        }
    }

    /// No message contains one of these by chance.
    pub(super) fn location(self) -> &'static str {
        match self {
            Self::One => "the-one.parquet",
            Self::Many => "the-many/",
            Self::Days => "the-days/",
        }
    }
}

/// Path, row groups and first id.
const FILES: [(&str, usize, i64); 7] = [
    ("the-one.parquet", 4, 0),
    ("the-many/a.parquet", 2, 0),
    ("the-many/b.parquet", 1, 12),
    ("the-many/c.parquet", 2, 18),
    ("the-days/day=1/a.parquet", 1, 0),
    ("the-days/day=2/a.parquet", 2, 6),
    ("the-days/day=2/b.parquet", 1, 18),
];
const WITHOUT_PAGE_INDEX: &str = "the-many/b.parquet";

pub(super) struct File {
    pub(super) path: &'static str,
    pub(super) bytes: Bytes,
    pub(super) row_groups: Vec<Range<u64>>,
    pub(super) replacements: HashMap<Difference, Bytes>,
}

pub(super) struct Lake {
    files: Vec<File>,
}

impl Lake {
    pub(super) fn new() -> Self {
        let file = |(path, row_groups, first_id)| {
            let layout = Layout {
                row_groups,
                group_rows: 6,
                page_rows: 3,
                payload_bytes: 160,
                first_id,
            };
            let mut properties = layout.properties();
            if path == WITHOUT_PAGE_INDEX {
                properties = properties
                    .set_statistics_enabled(EnabledStatistics::Chunk)
                    .set_offset_index_disabled(true);
            }
            let bytes = write(&layout.rows(), properties.clone());
            let replacement = |d| (d, layout.replacement_with(d, properties.clone()));
            File {
                path,
                row_groups: (0..row_groups).map(|n| row_group(&bytes, n)).collect(),
                bytes,
                replacements: Difference::ALL.map(replacement).into(),
            }
        };
        Self {
            files: FILES.map(file).into(),
        }
    }

    pub(super) fn files_of(&self, tables: &[Table]) -> Vec<&File> {
        let is_in = |file: &&File| {
            tables
                .iter()
                .any(|table| file.path.starts_with(table.location()))
        };
        self.files.iter().filter(is_in).collect()
    }

    pub(super) async fn objects(&self) -> InMemory {
        let objects = InMemory::new();
        self.upload(&objects).await;
        objects
    }

    pub(super) async fn upload(&self, store: &dyn ObjectStore) {
        for file in &self.files {
            store
                .put(&file.path.into(), file.bytes.clone().into())
                .await
                .unwrap();
        }
    }

    pub(super) async fn replace(&self, store: &dyn ObjectStore, (path, difference): Replacement) {
        let file = self.files.iter().find(|file| file.path == path).unwrap();
        let bytes = file.replacements[&difference].clone();
        store.put(&path.into(), bytes.into()).await.unwrap();
    }
}

pub(super) type Replacement = (&'static str, Difference);
