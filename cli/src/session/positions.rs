//! Lets `ORDER BY 1` stand for a computed column of a grouped query.
//!
//! DataFusion 56 refuses `SELECT day + 1 FROM t GROUP BY day ORDER BY 1` unless the column has an alias.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderByKind, Query, SelectItem, SetExpr, VisitorMut,
};

use super::syntax;

/// If that may be why `statement` failed with `error`, the same with such columns named by their text.
pub(super) fn with_aliases(mut statement: Statement, error: &DataFusionError) -> Option<Statement> {
    let mut aliases = Aliases { are_added: false };
    if (error.message()).contains("Column in ORDER BY must be in GROUP BY") {
        syntax::visit(&mut statement, &mut aliases);
    }
    aliases.are_added.then_some(statement)
}

struct Aliases {
    are_added: bool,
}

impl VisitorMut for Aliases {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let (SetExpr::Select(select), Some(order)) = (&mut *query.body, &query.order_by)
            && let OrderByKind::Expressions(keys) = &order.kind
        {
            for (position, item) in (1..).zip(&mut select.projection) {
                let is_key = |position: usize| {
                    (keys.iter()).any(|key| key.expr.to_string() == position.to_string())
                };
                if let SelectItem::UnnamedExpr(expr) = item
                    && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                    && is_key(position)
                {
                    let (alias, expr) = (Ident::with_quote('"', expr.to_string()), expr.clone());
                    *item = SelectItem::ExprWithAlias { expr, alias };
                    self.are_added = true;
                }
            }
        }
        ControlFlow::Continue(())
    }
}
