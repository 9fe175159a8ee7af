//! Reads a query that begins with `FROM` as `SELECT * FROM`.
//!
//! This works on tokens, because the parser takes no `WHERE` or `GROUP BY` after such a `FROM`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Select, SelectFlavor, SelectItem, VisitorMut};
use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// The text within one pair of parentheses, or outside of all.
#[derive(Default)]
struct Scope {
    /// Its keywords so far, with `NoKeyword` for any other token.
    words: Vec<Keyword>,
    /// The word before its parenthesis.
    opener: Option<Keyword>,
    /// The position of a `FROM` that began a query, until a `SELECT` follows it.
    bare_from: Option<usize>,
}

impl Scope {
    /// Whether a query would begin at a `FROM` that came next.
    fn awaits_query(&self) -> bool {
        let mut before = self.words.iter().rev();
        let operator = before.find(|word| !matches!(word, ALL | DISTINCT | BY | NAME));
        if matches!(operator, Some(UNION | INTERSECT | EXCEPT)) {
            return true;
        }
        let has_prelude = match self.words.first() {
            None => return self.opener != Some(TRIM),
            Some(WITH) => true,
            Some(CREATE | DESC | DESCRIBE | EXPLAIN | INSERT | PREPARE) => self.opener.is_none(),
            Some(_) => false,
        };
        let takes_from =
            |word| matches!(word, &(SELECT | FROM | DELETE | UPDATE | SHOW | DISTINCT));
        has_prelude && !self.words.iter().any(takes_from)
    }
}

pub(super) fn expand(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut positions = bare_froms(&tokens);
    positions.sort_unstable();
    for position in positions.into_iter().rev() {
        let span = tokens[position].span;
        let select = [Token::make_keyword("SELECT"), Token::Mul];
        tokens.splice(
            position..position,
            select.map(|token| TokenWithSpan::new(token, span)),
        );
    }
    tokens
}

/// Completes the queries that the tokens don't give away, as behind a table that is named `update`.
pub(super) struct Completion;

impl VisitorMut for Completion {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        ControlFlow::Continue(())
    }
}

fn bare_froms(tokens: &[TokenWithSpan]) -> Vec<usize> {
    let (mut found, mut outer, mut scope) = (vec![], vec![], Scope::default());
    let mut previous = &Token::EOF;
    for (position, TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let is_alias = |word: Keyword| {
            scope.words.last() == Some(&AS) && matches!(word, UNION | INTERSECT | EXCEPT)
        };
        let word = match token {
            Token::Whitespace(_) => continue,
            Token::Word(word) if *previous != Token::Period && !is_alias(word.keyword) => {
                word.keyword
            }
            _ => NoKeyword,
        };
        previous = token;
        match (token, word) {
            (Token::LParen, _) => {
                let opener = Some(scope.words.last().copied().unwrap_or(NoKeyword));
                let inner = Scope {
                    opener,
                    ..Scope::default()
                };
                outer.push(std::mem::replace(&mut scope, inner));
                continue;
            }
            (Token::RParen, _) => {
                found.extend(scope.bare_from);
                scope = outer.pop().unwrap_or_default();
            }
            (Token::VerticalBarRightAngleBracket, _) | (_, UNION | INTERSECT | EXCEPT) => {
                found.extend(scope.bare_from.take());
            }
            (_, SELECT) => scope.bare_from = None,
            (_, FROM) if scope.awaits_query() => scope.bare_from = Some(position),
            _ => {}
        }
        scope.words.push(word);
    }
    found.extend(scope.bare_from);
    found
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::tokenizer::Tokenizer;

    /// `^` marks each place where `SELECT *` belongs.
    #[test]
    fn only_a_from_that_begins_a_query_gets_a_select() {
        for marked in [
            "^FROM t",
            "/* c */ ^from t WHERE a IS DISTINCT FROM b ORDER BY 1",
            "^FROM t WHERE a IN (SELECT b FROM u) AND t.select",
            "^FROM t UNION ALL BY NAME ^FROM u EXCEPT SELECT * FROM v",
            "^FROM (^FROM t) |> SELECT a",
            "WITH c AS (^FROM t) ^FROM c",
            "COPY (^FROM t) TO 'x.csv'",
            "CREATE TABLE u AS ^FROM t",
            "INSERT INTO u (a) ^FROM t",
            "EXPLAIN ANALYZE ^FROM t",
            "FROM t SELECT a",
            "SELECT * EXCEPT (a) FROM t",
            "SELECT f(a) FROM t",
            "SELECT a AS union FROM t",
            "SELECT extract(year FROM d), trim(FROM s), substring(desc FROM 2), 'FROM'",
            "WITH c AS (SELECT 1) SELECT * FROM c",
            "EXPLAIN DELETE FROM t",
            "SHOW COLUMNS FROM t",
            "CREATE FUNCTION f(INT) RETURNS BOOLEAN RETURN $1 IS DISTINCT FROM 1",
        ] {
            let sql = marked.replace('^', "");
            let tokens = Tokenizer::new(&GenericDialect, &sql).tokenize_with_location();
            let expanded = super::expand(tokens.unwrap());
            let text: String = expanded
                .iter()
                .map(|token| token.token.to_string())
                .collect();
            assert_eq!(text, marked.replace('^', "SELECT*"));
        }
    }
}
