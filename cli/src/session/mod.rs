//! A context with the defaults of the shell, and one statement's way through it.

mod arrow_copy;
mod commit;
mod explain;
mod file_names;
mod from_first;
mod locations;
mod parameters;
mod parquet_metadata;
mod positions;
mod query;
mod summary;
mod syntax;
mod url_tables;

use std::env::{self, VarError};
use std::sync::Arc;

use datafusion::common::{
    ParamValues, Result, TableReference, config_err, plan_datafusion_err, plan_err,
};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{self, LogicalPlan, SetVariable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::{CreateExternalTable, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Set, Value};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::Tokenizer;
use datafusion_cli::functions::{ListFilesCacheFunc, MetadataCacheFunc, StatisticsCacheFunc};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_readahead::{ReadAhead, ReadAheadExt, Sql, guard_memory_pool, parse_size};
use datafusion_readahead_formats::FormatsExt;
use url::Url;

use crate::stores::{Service, StoreOptions, Stores};
pub use query::{Query, Rows};
use summary::Meter;
pub use summary::{Summary, Watch};

/// Where we differ from DataFusion's library, unless the setting's variable says otherwise.
const DEFAULTS: [(&str, &str); 4] = [
    ("datafusion.catalog.information_schema", "true"),
    (
        "datafusion.execution.listing_table_ignore_subdirectory",
        "false",
    ),
    ("datafusion.explain.format", "tree"),
    ("datafusion.format.null", "NULL"),
];

/// DataFusion's settings that take a size, in units of its own.
const SIZES: [&str; 5] = [
    "datafusion.runtime.file_statistics_cache_limit",
    "datafusion.runtime.list_files_cache_limit",
    "datafusion.runtime.max_temp_directory_size",
    "datafusion.runtime.memory_limit",
    "datafusion.runtime.metadata_cache_limit",
];

/// Settings, tables, stores and caches. Clones share them, and may run statements at once.
#[derive(Clone)]
pub struct Session {
    ctx: SessionContext,
    stores: Arc<Stores>,
    meter: Arc<Meter>,
}

impl Session {
    /// A session that is configured by the `DATAFUSION_*` and `DF_FETCH_*` variables.
    pub fn new() -> Result<Self> {
        Self::with_runtime(RuntimeEnvBuilder::new())
    }

    pub(crate) fn with_runtime(runtime: RuntimeEnvBuilder) -> Result<Self> {
        let (stores, read_ahead) = (Arc::new(Stores::default()), read_ahead_from_env()?);
        let runtime = runtime
            .with_object_store_registry(Arc::clone(&stores) as _)
            .build_arc()?;
        let caches = || Arc::clone(&runtime.cache_manager);
        let state = SessionStateBuilder::new()
            .with_config(config_from_env()?)
            .with_runtime_env(Arc::clone(&runtime))
            .with_default_features()
            .with_read_ahead(read_ahead.clone())
            .build();
        let ctx = SessionContext::new_with_state(state);
        url_tables::enable(&ctx);
        ctx.register_udtf(parquet_metadata::NAME, Arc::new(parquet_metadata::Function));
        ctx.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
        ctx.register_udtf(
            "statistics_cache",
            Arc::new(StatisticsCacheFunc::new(caches())),
        );
        ctx.register_udtf(
            "list_files_cache",
            Arc::new(ListFilesCacheFunc::new(caches())),
        );
        let meter = Arc::new(Meter::new(read_ahead, Arc::clone(&stores.counters)));
        Ok(Self { ctx, stores, meter })
    }

    /// The context, to register tables and read settings.
    pub fn context(&self) -> &SessionContext {
        &self.ctx
    }

    /// Begins to watch what the session does, for a display of progress.
    pub fn watch(&self) -> Watch {
        Watch::new(&self.meter)
    }

    /// Opens the tables of one statement and plans it. `CREATE`, `DROP` and `SET` are done when this returns.
    pub async fn sql(&self, text: &str, params: Option<ParamValues>) -> Result<Query> {
        self.plan(self.parse(text)?, params).await
    }

    /// Does what `SET` does.
    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        let set = SetVariable {
            variable: name.to_owned(),
            value: in_datafusions_units(name, value)?.unwrap_or_else(|| value.to_owned()),
        };
        let plan = LogicalPlan::Statement(logical_expr::Statement::SetVariable(set));
        self.ctx.execute_logical_plan(plan).await?;
        guard_memory_pool(&self.ctx);
        Ok(())
    }

    /// Sets the endpoint, credentials and so on of the bucket at `url`. Existing tables keep their store.
    pub fn configure_store(&self, url: &str, options: &[(String, String)]) -> Result<()> {
        let Some(parsed) = Url::parse(url)
            .ok()
            .filter(|url| Service::of(url).is_some())
        else {
            return plan_err!("'{url}' is not the URL of a bucket, such as s3://bucket");
        };
        if !matches!(parsed.path(), "" | "/") {
            return plan_err!("Options apply to a whole bucket, but '{url}' has a path");
        }
        self.stores
            .configure(&parsed, StoreOptions::parse(&parsed, options)?);
        Ok(())
    }

    /// Does what `CREATE OR REPLACE EXTERNAL TABLE` does.
    pub async fn create_table(
        &self,
        name: &str,
        format: &str,
        location: &str,
        options: Vec<(String, String)>,
    ) -> Result<()> {
        let name = TableReference::from(name).to_vec().into_iter();
        let options = options.into_iter();
        let create = CreateExternalTable {
            name: Vec::from_iter(name.map(|part| Ident::with_quote('"', part))).into(),
            columns: vec![],
            file_type: format.to_uppercase(),
            locations: vec![location.to_owned()],
            table_partition_cols: vec![],
            order_exprs: vec![],
            if_not_exists: false,
            or_replace: true,
            temporary: false,
            unbounded: false,
            options: options
                .map(|(key, value)| (key, Value::SingleQuotedString(value)))
                .collect(),
            constraints: vec![],
        };
        self.plan(Statement::CreateExternalTable(create), None)
            .await
            .map(drop)
    }

    pub(crate) fn profiler(&self) -> &Arc<InstrumentedObjectStoreRegistry> {
        &self.stores.profiler
    }

    pub(crate) fn options(&self) -> Arc<ConfigOptions> {
        Arc::clone(self.ctx.state_ref().read().config().options())
    }

    pub(crate) fn dialect(&self) -> Result<Box<dyn Dialect>> {
        let name = self.options().sql_parser.dialect;
        dialect_from_str(name)
            .ok_or_else(|| plan_datafusion_err!("Unsupported SQL dialect: {name}"))
    }

    fn parse(&self, text: &str) -> Result<Statement> {
        let dialect = self.dialect()?;
        let tokens = Tokenizer::new(&*dialect, text).tokenize_with_location();
        let mut statements =
            DFParserBuilder::new(from_first::expand(tokens.map_err(ParserError::from)?))
                .with_dialect(&*dialect)
                .with_recursion_limit(self.options().sql_parser.recursion_limit.get())
                .build()?
                .parse_statements()?;
        match (statements.len(), statements.pop_front()) {
            (1, Some(mut statement)) => {
                syntax::visit(&mut statement, &mut from_first::Completion);
                Ok(statement)
            }
            (count, _) => plan_err!("Expected one statement, but found {count}"),
        }
    }

    async fn plan(&self, mut statement: Statement, params: Option<ParamValues>) -> Result<Query> {
        let span = self.meter.begin();
        convert_size(&mut statement)?;
        file_names::add_format(&mut statement);
        let ctx = locations::prepare(&mut statement, &self.ctx, &self.stores).await?;
        if let Some(values) = &params {
            parameters::add_types(&mut statement, values);
        }
        let plan = |statement: Statement| {
            let sql = match params.clone() {
                Some(params) => Sql::from(statement).with_params(params),
                None => Sql::from(statement),
            };
            Box::pin(ReadAhead::sql(&ctx, sql))
        };
        let mut frame = plan(statement.clone()).await;
        if let Err(error) = &frame
            && let Some(aliased) = positions::with_aliases(statement, error)
        {
            frame = plan(aliased).await;
        }
        guard_memory_pool(&self.ctx);
        Ok(Query::new(arrow_copy::without_dictionaries(frame?)?, &span))
    }
}

fn config_from_env() -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    for (name, value) in DEFAULTS {
        if env::var_os(name.to_uppercase().replace('.', "_")).is_none() {
            options.set(name, value)?;
        }
    }
    Ok(options.into())
}

fn read_ahead_from_env() -> Result<ReadAhead> {
    let mut read_ahead = ReadAhead::new()
        .with_formats()
        .with_optimistic_planning()
        .with_setting("cache", "auto")?;
    for (variable, setting) in [("DF_FETCH_POLICY", "policy"), ("DF_FETCH_BUDGET", "budget")] {
        match env::var(variable) {
            Ok(value) if !value.is_empty() => {
                read_ahead = read_ahead
                    .with_setting(setting, &value)
                    .map_err(|error| error.context(variable))?;
            }
            Ok(_) | Err(VarError::NotPresent) => {}
            Err(error) => return config_err!("{variable}: {error}"),
        }
    }
    Ok(read_ahead)
}

/// Lets a `SET` of one of DataFusion's sizes take the units that ours take.
fn convert_size(statement: &mut Statement) -> Result<()> {
    if let Statement::Statement(statement) = statement
        && let ast::Statement::Set(Set::SingleAssignment {
            variable, values, ..
        }) = &mut **statement
        && let [Expr::Value(literal)] = values.as_mut_slice()
        && let Value::SingleQuotedString(text) | Value::Number(text, _) = &literal.value
        && let Some(size) = in_datafusions_units(&variable.to_string(), text)?
    {
        literal.value = Value::SingleQuotedString(size);
    }
    Ok(())
}

fn in_datafusions_units(name: &str, value: &str) -> Result<Option<String>> {
    if !SIZES.contains(&name.to_lowercase().as_str()) {
        return Ok(None);
    }
    let bytes = parse_size(value).map_err(|error| error.context(name))?;
    Ok(Some(format!("{}K", bytes as f64 / 1024.0)))
}
