//! Runs SQL as one statement, from its text to its last row.

use std::sync::Arc;

use datafusion::common::{ParamValues, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser;

use super::names::Names;
use super::narrow;
use crate::ReadAhead;
use crate::tables::Statement;

/// A statement for [`ReadAhead::sql`]: its text, or what DataFusion's parser has made of that.
#[derive(Debug, Clone)]
pub struct Sql {
    form: Form,
    params: Option<ParamValues>,
}

#[derive(Debug, Clone)]
enum Form {
    Text(String),
    Parsed(Box<parser::Statement>),
}

impl Sql {
    /// Binds `$1` or `$name`. Bound here, a partition's value spares the footers of the others.
    pub fn with_params(mut self, params: impl Into<ParamValues>) -> Self {
        self.params = Some(params.into());
        self
    }
}

impl From<&str> for Sql {
    fn from(text: &str) -> Self {
        let (form, params) = (Form::Text(text.into()), None);
        Self { form, params }
    }
}

impl From<&String> for Sql {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<parser::Statement> for Sql {
    fn from(statement: parser::Statement) -> Self {
        let (form, params) = (Form::Parsed(statement.into()), None);
        Self { form, params }
    }
}

impl ReadAhead {
    /// Does what [`SessionContext::sql`] does, but opens the statement's tables together, and
    /// lists each only once. With `enable_url_table`, a URL may name a table of any format.
    ///
    /// The frame keeps the files that it first saw, however often it is run.
    ///
    /// ```
    /// # use datafusion::prelude::SessionContext;
    /// # use datafusion_readahead::ReadAhead;
    /// # async fn query(ctx: &SessionContext) -> datafusion::common::Result<()> {
    /// let sql = "SELECT count(*) FROM 's3://b/a/' JOIN 's3://b/c/' USING (id)";
    /// ReadAhead::sql(ctx, sql).await?.show().await
    /// # }
    /// ```
    pub async fn sql(ctx: &SessionContext, sql: impl Into<Sql>) -> Result<DataFrame> {
        let (Sql { form, params }, state) = (sql.into(), ctx.state());
        let parsed = match form {
            Form::Parsed(parsed) => *parsed,
            Form::Text(text) => {
                state.sql_to_statement(&text, &state.config_options().sql_parser.dialect)?
            }
        };
        let Some(statement) = Statement::begin(&state) else {
            let plan = bind(state.statement_to_plan(parsed).await?, params.as_ref())?;
            return ctx.execute_logical_plan(plan).await;
        };
        let state = statement.enter(&state);
        match Box::pin(plan(&state, &statement, parsed, params.as_ref())).await? {
            // These read as they are executed, and change only the catalog, which the copy shares.
            plan @ LogicalPlan::Ddl(
                DdlStatement::CreateMemoryTable(_) | DdlStatement::CreateExternalTable(_),
            ) => (SessionContext::new_with_state(state).execute_logical_plan(plan)).await,
            plan @ (LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) => {
                let (state, plan) = ctx.execute_logical_plan(plan).await?.into_parts();
                Ok(match Statement::begin(&state) {
                    Some(statement) => DataFrame::new(statement.enter(&state), plan),
                    None => DataFrame::new(state, plan),
                })
            }
            plan => Ok(DataFrame::new(state, plan)),
        }
    }
}

/// Does what [`SessionState::statement_to_plan`] does, but opens the statement's tables together.
///
/// The plan is a statement of its own, and lists them again. [`ReadAhead::sql`] saves that.
pub async fn statement_to_plan(
    state: &SessionState,
    statement: parser::Statement,
) -> Result<LogicalPlan> {
    match Statement::begin(state) {
        Some(opening) => Box::pin(plan(state, &opening, statement, None)).await,
        None => state.statement_to_plan(statement).await,
    }
}

pub(super) fn bind(plan: LogicalPlan, params: Option<&ParamValues>) -> Result<LogicalPlan> {
    match params {
        Some(params) => plan.with_param_values(params.clone()),
        None => Ok(plan),
    }
}

async fn plan(
    state: &SessionState,
    statement: &Arc<Statement>,
    parsed: parser::Statement,
    params: Option<&ParamValues>,
) -> Result<LogicalPlan> {
    let Some(names) = Names::open(state, statement, &parsed, params).await? else {
        return bind(state.statement_to_plan(parsed).await?, params);
    };
    if let Some(plan) = narrow::plan(&names).await? {
        return Ok(plan);
    }
    names
        .plan(
            &names
                .with_whole_schemas(vec![None; names.folders.len()])
                .await?,
        )
        .await
}
