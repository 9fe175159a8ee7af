//! Gives each placeholder the type of its value, before the statement is planned.
//!
//! DataFusion plans a named one as a null, and chooses its casts by that. So `VALUES ($x), (1)`
//! would cut 2.5 to 2, and `INSERT … SELECT n * $x` would store a float's bits as an integer.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::ParamValues;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, Select,
    SelectItem, Value, VisitorMut, visit_expressions,
};

use super::syntax;

pub(super) fn add_types(statement: &mut Statement, values: &ParamValues) {
    syntax::visit(statement, &mut Types(values));
}

struct Types<'a>(&'a ParamValues);

impl Types<'_> {
    /// The name of its type, if `expr` is a placeholder that has a value.
    fn of(&self, expr: &Expr) -> Option<String> {
        if let Expr::Value(literal) = expr
            && let Value::Placeholder(id) = &literal.value
        {
            let bound = self.0.get_placeholders_with_values(id).ok()?;
            return Some(bound.value.data_type().to_string());
        }
        None
    }
}

impl VisitorMut for Types<'_> {
    type Break = Infallible;

    /// Keeps the casts out of the columns' names.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            let find = |expr: &Expr| match self.of(expr) {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            };
            if let SelectItem::UnnamedExpr(expr) = item
                && visit_expressions(&*expr, find).is_break()
            {
                let (alias, expr) = (Ident::with_quote('"', expr.to_string()), expr.clone());
                *item = SelectItem::ExprWithAlias { expr, alias };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Some(kind) = self.of(expr) {
            *expr = arrow_cast(expr.clone(), kind);
        }
        ControlFlow::Continue(())
    }
}

fn arrow_cast(value: Expr, kind: String) -> Expr {
    let args = [value, Expr::value(Value::SingleQuotedString(kind))];
    Expr::Function(Function {
        name: vec![Ident::new("arrow_cast")].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.map(|arg| FunctionArg::Unnamed(arg.into())).into(),
            clauses: vec![],
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}
