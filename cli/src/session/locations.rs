//! Gets the stores ready that a statement names, and takes secrets out of the statement.

use std::convert::Infallible;
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigFileType;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{CopyToSource, CreateExternalTable, Statement};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, ObjectNamePart, TableFactor, Value,
    VisitMut, VisitorMut,
};
use datafusion_cli::catalog::substitute_tilde;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::object_storage::stdin::StdinUtils;
use url::Url;

use super::{parquet_metadata, url_tables};
use crate::stores::{Overlay, Service, StoreOptions, Stores};

/// Returns the context to run `statement` in: `ctx`, or a copy with the stores of its `OPTIONS`.
pub(super) async fn prepare(
    statement: &mut Statement,
    ctx: &SessionContext,
    stores: &Arc<Stores>,
) -> Result<SessionContext> {
    if let Statement::CreateExternalTable(create) = statement {
        buffer_stdin(create, ctx).await?;
    }
    let mut named = Named {
        stores,
        sources: vec![],
        targets: vec![],
        options: vec![],
    };
    named.statement(statement);
    let mut own = vec![];
    if named.options.is_empty() {
        named.sources.append(&mut named.targets);
    }
    for target in &named.targets {
        let url = Url::clone(ListingTableUrl::parse(target)?.as_ref());
        let options = StoreOptions::parse(&url, &named.options)?;
        own.push((url.clone(), stores.connect(&url, &options).await?));
        // DataFusion's own tables look their store up in every statement.
        if matches!(statement, Statement::CreateExternalTable(_))
            && url_tables::open_as_stock(ctx.copied_config().options())
        {
            stores.configure(&url, options);
        }
    }
    if own.is_empty() {
        let urls = named
            .sources
            .iter()
            .filter_map(|source| Url::parse(source).ok());
        for url in Vec::from_iter(urls.filter(|url| Service::of(url).is_some())) {
            stores.connect(&url, &StoreOptions::default()).await?;
        }
        return Ok(ctx.clone());
    }
    let state = ctx.state();
    let session = Arc::clone(stores);
    let runtime = RuntimeEnv {
        object_store_registry: Arc::new(Overlay { own, session }),
        ..RuntimeEnv::clone(state.runtime_env())
    };
    let state = SessionStateBuilder::new_from_existing(state).with_runtime_env(Arc::new(runtime));
    Ok(SessionContext::new_with_state(state.build()))
}

async fn buffer_stdin(create: &mut CreateExternalTable, ctx: &SessionContext) -> Result<()> {
    let format = match create.file_type.to_uppercase().as_str() {
        "CSV" => Some(ConfigFileType::CSV),
        "JSON" => Some(ConfigFileType::JSON),
        "PARQUET" => Some(ConfigFileType::PARQUET),
        _ => None,
    };
    for location in create
        .locations
        .iter_mut()
        .filter(|path| is_stdin_location(path))
    {
        *location = StdinUtils::rewrite_location(location, format.as_ref());
        let Ok(url) = Url::parse(location) else {
            return plan_err!("'{location}' is not a URL");
        };
        ctx.register_object_store(&url, StdinUtils::get_or_create(&ctx.state(), &url).await?);
    }
    Ok(())
}

/// The locations in a statement.
struct Named<'a> {
    stores: &'a Stores,
    sources: Vec<String>,
    /// Those that `options` are for.
    targets: Vec<String>,
    options: Vec<(String, String)>,
}

impl Named<'_> {
    fn statement(&mut self, statement: &mut Statement) {
        match statement {
            Statement::Statement(statement) => self.sources_of(statement),
            Statement::Explain(explain) => self.statement(&mut explain.statement),
            Statement::CreateExternalTable(create) => {
                create
                    .locations
                    .iter_mut()
                    .for_each(|location| self.target(location));
                self.take_options(&mut create.options);
            }
            Statement::CopyTo(copy) => {
                match &mut copy.source {
                    CopyToSource::Relation(name) => self.relation(name),
                    CopyToSource::Query(query) => self.sources_of(query),
                }
                self.target(&mut copy.target);
                self.take_options(&mut copy.options);
            }
            Statement::CreateExternalCatalog(_) | Statement::Reset(_) => {}
        }
    }

    fn sources_of(&mut self, node: &mut impl VisitMut) {
        let ControlFlow::Continue(()) = node.visit(self);
    }

    fn relation(&mut self, name: &mut ObjectName) {
        if let [ObjectNamePart::Identifier(Ident { value, .. })] = name.0.as_mut_slice() {
            self.source(value);
        }
    }

    fn source(&mut self, location: &mut String) {
        self.rewrite(location);
        self.sources.push(location.clone());
    }

    fn target(&mut self, location: &mut String) {
        self.rewrite(location);
        self.targets.push(location.clone());
    }

    fn rewrite(&self, location: &mut String) {
        if let Some(alias) = self.stores.conceal(location) {
            *location = alias;
        } else if location.starts_with("~/") {
            *location = substitute_tilde(mem::take(location));
        }
    }

    fn take_options(&mut self, options: &mut Vec<(String, Value)>) {
        let taken = options.extract_if(.., |(name, _)| StoreOptions::claims(name));
        self.options.extend(taken.map(|(name, value)| {
            let text = value.clone().into_string();
            (name, text.unwrap_or_else(|| value.to_string()))
        }));
    }
}

impl VisitorMut for Named<'_> {
    type Break = Infallible;

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Infallible> {
        self.relation(name);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table {
            name,
            args: Some(call),
            ..
        } = table
            && name
                .to_string()
                .eq_ignore_ascii_case(parquet_metadata::NAME)
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] =
                call.args.as_mut_slice()
        {
            match argument {
                Expr::Identifier(name) => self.source(&mut name.value),
                Expr::Value(literal) => {
                    if let Value::SingleQuotedString(location) = &mut literal.value {
                        self.source(location);
                    }
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}
