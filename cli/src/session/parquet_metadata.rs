//! `datafusion-cli`'s `parquet_metadata`, for a file on any store.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::Expr;
use datafusion_cli::functions::ParquetMetadataFunc;
use object_store::ObjectStoreExt;

pub(super) const NAME: &str = "parquet_metadata";

#[derive(Debug)]
pub(super) struct Function;

impl TableFunctionImpl for Function {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let location = match args.exprs() {
            [Expr::Literal(ScalarValue::Utf8(Some(location)), _)] => location.clone(),
            [Expr::Column(column)] => column.name.clone(),
            _ => return plan_err!("{NAME} takes the path or URL of one file, as a string"),
        };
        // A table function can't wait for a store, so the columns come from an empty footer.
        let columns = SchemaDescriptor::new(Arc::new(Type::group_type_builder("").build()?));
        let empty = FileMetaData::new(1, 0, None, None, Arc::new(columns), None);
        let empty =
            ParquetMetadataFunc::table(String::new(), &ParquetMetaData::new(empty, vec![]))?;
        let schema = empty.schema();
        Ok(Arc::new(Footer { location, schema }))
    }
}

#[derive(Debug)]
struct Footer {
    location: String,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Footer {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let url = ListingTableUrl::parse(&self.location)?;
        if url.is_collection() {
            return plan_err!(
                "{NAME} takes one file, but '{}' is a folder or a glob",
                self.location
            );
        }
        let store = session.runtime_env().object_store(&url)?;
        let file = store.head(url.prefix()).await?;
        let footer = DFParquetMetadata::new(&*store, &file)
            .fetch_metadata()
            .await;
        let footer = footer.map_err(|error| error.context(&self.location))?;
        let table = ParquetMetadataFunc::table(self.location.clone(), &footer)?;
        table.scan(session, projection, filters, limit).await
    }
}
