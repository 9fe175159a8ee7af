//! The queries, and the ways to name their tables.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::prelude::{ParquetReadOptions, SessionContext};

use super::lake::Table::{self, Days, Many, One};
use crate::support::STORE;

/// None reads a file twice, so a replacement leaves two right answers and no more.
pub(super) const QUERIES: [Query; 16] = [
    scan("SELECT id, key, payload FROM {one}", &[One]),
    scan("SELECT id, payload FROM {many}", &[Many]),
    scan(
        "SELECT payload FROM {one} WHERE id BETWEEN 7 AND 16",
        &[One],
    )
    .sparing("the-one.parquet", 3),
    scan("SELECT id, payload FROM {many} WHERE key % 3 = 0", &[Many]),
    scan("SELECT id, payload FROM {many} LIMIT 11", &[Many]).sparing("the-many/c.parquet", 0),
    scan(
        "SELECT id, payload FROM {one} WHERE key % 3 = 0 LIMIT 3",
        &[One],
    )
    .sparing("the-one.parquet", 3),
    scan(
        "SELECT id FROM {one} UNION ALL SELECT key FROM {many}",
        &[One, Many],
    ),
    scan("SELECT id, payload FROM {days}", &[Days]),
    scan("SELECT id, payload FROM {days} WHERE day = '2'", &[Days])
        .sparing("the-days/day=1/a.parquet", 0),
    operator("SELECT min(payload), max(payload) FROM {many}", &[Many]),
    operator("SELECT count(id), max(id) FROM {days}", &[Days]),
    operator(
        "SELECT id, payload FROM {one} ORDER BY id DESC LIMIT 9",
        &[One],
    )
    .sparing("the-one.parquet", 1),
    operator(
        "SELECT b.payload FROM {one} a JOIN {many} b ON a.id = b.id WHERE a.id > 18",
        &[One, Many],
    )
    .sparing("the-many/b.parquet", 0),
    // Dynamic filters that tighten within a row group, and drop rows that have been returned.
    operator(
        "SELECT id, payload FROM {one} WHERE id <> 1 ORDER BY id DESC LIMIT 1",
        &[One],
    ),
    operator(
        "SELECT key, payload FROM {many} WHERE id % 7 > 0 ORDER BY key DESC LIMIT 2",
        &[Many],
    ),
    operator(
        "SELECT b.id, b.payload FROM {one} a JOIN {many} b ON a.id = b.id WHERE a.id > 2 ORDER BY b.id DESC LIMIT 2",
        &[One, Many],
    ),
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Query {
    pub(super) template: &'static str,
    pub(super) tables: &'static [Table],
    pub(super) needs_memory: bool,
    /// A file and row group that `off` may never read. Damage there tells the most.
    pub(super) spared: Option<(&'static str, usize)>,
}

const fn scan(template: &'static str, tables: &'static [Table]) -> Query {
    Query {
        template,
        tables,
        needs_memory: false,
        spared: None,
    }
}

const fn operator(template: &'static str, tables: &'static [Table]) -> Query {
    Query {
        needs_memory: true,
        ..scan(template, tables)
    }
}

impl Query {
    const fn sparing(self, path: &'static str, row_group: usize) -> Self {
        Self {
            spared: Some((path, row_group)),
            ..self
        }
    }

    pub(super) fn without_limit(self) -> Option<Self> {
        let (template, _) = self.template.split_once(" LIMIT")?;
        Some(Self { template, ..self })
    }

    pub(super) fn sql(self, entry: Entry) -> String {
        self.tables.iter().fold(self.template.into(), |sql, table| {
            let source = match entry {
                Entry::Url => format!("'{STORE}/{}'", table.location()),
                _ => table.name().into(),
            };
            sql.replace(&format!("{{{}}}", table.name()), &source)
        })
    }
}

/// How a session comes to know a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    Create,
    CreateWithSchema,
    RegisterParquet,
    Url,
}

impl Entry {
    pub(super) async fn open(self, ctx: &SessionContext, table: Table) -> Result<()> {
        let (name, url) = (table.name(), format!("{STORE}/{}", table.location()));
        let schema = match (self, table) {
            (Self::Url, _) => return Ok(()),
            (Self::RegisterParquet, _) => {
                let day = (table == Days).then(|| ("day".into(), DataType::Utf8));
                let options = ParquetReadOptions::new().table_partition_cols(Vec::from_iter(day));
                return ctx.register_parquet(name, url, options).await;
            }
            (Self::Create, _) => "",
            (Self::CreateWithSchema, Days) => {
                "(id BIGINT, `key` BIGINT, payload BYTEA, day VARCHAR) PARTITIONED BY (day)"
            }
            (Self::CreateWithSchema, _) => "(id BIGINT, `key` BIGINT, payload BYTEA)",
        };
        let sql =
            format!("CREATE EXTERNAL TABLE {name} {schema} STORED AS PARQUET LOCATION '{url}'");
        ctx.sql(&sql).await.map(drop)
    }
}
