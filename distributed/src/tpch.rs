//! TPC-H's tables and queries.

use std::fs;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use tpchgen::generators;

use crate::Options;

/// Writes the tables to the bucket, and opens them in each of `sessions`.
pub(crate) async fn create_tables(options: &Options, sessions: [&SessionContext; 2]) -> Result<()> {
    macro_rules! table {
        ($name:literal, $generator:ident, $arrow:ident) => {{
            let rows = generators::$generator::new(options.scale, 1, 1);
            (
                $name,
                write(tpchgen_arrow::$arrow::new(rows), options.scale)?,
            )
        }};
    }
    let tables = [
        table!("customer", CustomerGenerator, CustomerArrow),
        table!("lineitem", LineItemGenerator, LineItemArrow),
        table!("nation", NationGenerator, NationArrow),
        table!("orders", OrderGenerator, OrderArrow),
        table!("part", PartGenerator, PartArrow),
        table!("partsupp", PartSuppGenerator, PartSuppArrow),
        table!("region", RegionGenerator, RegionArrow),
        table!("supplier", SupplierGenerator, SupplierArrow),
    ];
    let store = options.store()?;
    for (name, file) in tables {
        let path = format!("tpch/{name}.parquet");
        store.put(&path.as_str().into(), file.into()).await?;
        let url = options.bucket.join(&path)?;
        for session in sessions {
            session
                .register_parquet(name, &url, Default::default())
                .await?;
        }
    }
    Ok(())
}

/// Up to scale factor 1, a table has as many row groups at any scale.
fn write<E>(batches: impl Iterator<Item = Result<RecordBatch, E>>, scale: f64) -> Result<Vec<u8>>
where
    anyhow::Error: From<E>,
{
    let batches = batches.collect::<Result<Vec<_>, _>>()?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some((131_072.0 * scale.min(1.0)) as usize + 1));
    let schema = batches.first().context("the scale is too small")?.schema();
    let mut writer = ArrowWriter::try_new(vec![], schema, Some(properties.build()))?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?)
}

/// The statements of a query: number 15 makes and drops a view.
pub(crate) fn statements(number: u32) -> Result<Vec<String>> {
    let text = fs::read_to_string(format!("{}/q{number}.sql", env!("TPCH_QUERIES")))?;
    let statements = text.split(';').filter(|sql| !sql.trim().is_empty());
    Ok(statements.map(str::to_owned).collect())
}
