//! Walks the SQL within a statement.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{VisitMut, VisitorMut};

pub(super) fn visit(statement: &mut Statement, visitor: &mut impl VisitorMut<Break = Infallible>) {
    let ControlFlow::Continue(()) = match statement {
        Statement::Statement(statement) => statement.visit(visitor),
        Statement::Explain(explain) => return visit(&mut explain.statement, visitor),
        Statement::CopyTo(CopyToStatement {
            source: CopyToSource::Query(query),
            ..
        }) => query.visit(visitor),
        _ => return,
    };
}
