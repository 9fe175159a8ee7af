//! Cuts lines of text into statements, where the SQL tokenizer finds a semicolon.

use std::mem;

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Sql(String),
    /// What follows a backslash that begins a line.
    Command(String),
}

#[derive(Default)]
pub(super) struct Splitter {
    /// The finished tokens of the statement so far, from its first that is no space or comment.
    statement: String,
    /// A string or comment that is still open.
    open: String,
    lines: usize,
    first_line: usize,
}

impl Splitter {
    /// Takes a line without its final `\n`. Returns the steps that it ends, each with the line where it began.
    pub(super) fn push(&mut self, mut line: &str, dialect: &dyn Dialect) -> Vec<(usize, Step)> {
        self.lines += 1;
        if self.lines == 1 {
            line = line.trim_start_matches('\u{feff}');
            if line.starts_with("#!") {
                return vec![];
            }
        }
        if let Some(command) = line.trim().strip_prefix('\\').filter(|_| self.is_idle()) {
            return vec![(self.lines, Step::Command(command.to_owned()))];
        }
        if self.is_idle() {
            self.first_line = self.lines;
        }
        let (text, mut steps) = (mem::take(&mut self.open) + line + "\n", vec![]);
        let mut rest = text.as_str();
        while !rest.is_empty() {
            rest = self.scan(rest, dialect, &mut steps);
        }
        steps
    }

    /// Whether no statement, string or comment has begun.
    pub(super) fn is_idle(&self) -> bool {
        self.statement.is_empty() && self.open.is_empty()
    }

    /// The last statement, if it has no semicolon.
    pub(super) fn finish(self) -> Option<(usize, Step)> {
        (!self.is_idle()).then(|| (self.first_line, Step::Sql(self.statement + &self.open)))
    }

    /// Consumes `text` up to and with a character that is no SQL, and returns what is left.
    fn scan<'a>(
        &mut self,
        text: &'a str,
        dialect: &dyn Dialect,
        steps: &mut Vec<(usize, Step)>,
    ) -> &'a str {
        let mut tokens = vec![];
        let outcome = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens);
        let mut cursor = Cursor::new(text);
        for token in tokens {
            let source = cursor.advance_to(token.span.end);
            match token.token {
                Token::Whitespace(_) | Token::SemiColon if self.statement.is_empty() => {
                    self.first_line = self.lines
                }
                Token::SemiColon => {
                    let line = mem::replace(&mut self.first_line, self.lines);
                    steps.push((line, Step::Sql(mem::take(&mut self.statement))));
                }
                _ => self.statement += source,
            }
        }
        let rest = cursor.rest;
        match outcome {
            Ok(()) => self.statement += if self.statement.is_empty() { "" } else { rest },
            Err(error)
                if error.message.contains("Unterminated") || error.message.contains("EOF") =>
            {
                self.open = rest.to_owned();
            }
            // The parser will report it. Later statements are not to be lost.
            Err(_) => {
                let (bad, rest) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));
                self.statement += bad;
                return rest;
            }
        }
        ""
    }
}

/// Turns the tokenizer's lines and columns into slices.
struct Cursor<'a> {
    rest: &'a str,
    at: Location,
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            rest: text,
            at: Location::new(1, 1),
        }
    }

    fn advance_to(&mut self, end: Location) -> &'a str {
        let mut characters = self.rest.chars();
        while self.at < end {
            self.at = match characters.next() {
                Some('\n') => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => break,
            };
        }
        let passed;
        (passed, self.rest) = self
            .rest
            .split_at(self.rest.len() - characters.as_str().len());
        passed
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::sqlparser::dialect::GenericDialect;

    use super::*;

    fn split(script: &str) -> Vec<String> {
        let mut splitter = Splitter::default();
        let lines = script.split('\n');
        let mut steps = Vec::from_iter(lines.flat_map(|line| splitter.push(line, &GenericDialect)));
        steps.extend(splitter.finish());
        let show = |(line, step)| match step {
            Step::Sql(text) => format!("{line}:{text}"),
            Step::Command(text) => format!("{line}\\{text}"),
        };
        steps.into_iter().map(show).collect()
    }

    #[test]
    fn only_a_semicolon_that_is_a_token_ends_a_statement() {
        for (script, steps) in [
            ("a; b;;\nc", &["1:a", "1:b", "2:c\n"][..]),
            (
                "a 'é;\n-- x;\n\\q' é; b;",
                &["1:a 'é;\n-- x;\n\\q' é", "3:b"],
            ),
            ("a \"x;\ny\" $$;\n;$$;", &["1:a \"x;\ny\" $$;\n;$$"]),
            ("-- it's;\n/* x;\n; */ a -- b;\n;\n-- end", &["3:a -- b;\n"]),
            (
                "\u{feff}#!/bin/sh\r\na\r\nb;\r\n\\d t\r\n",
                &["2:a\r\nb", "4\\d t"],
            ),
            ("a ._x; b;", &["1:a ._x", "1:b"]),
            ("a /*! b */ c; d;", &["1:a /*! b */ c", "1:d"]),
            ("a; 'open;\nb;", &["1:a", "1:'open;\nb;\n"]),
        ] {
            assert_eq!(split(script), steps, "{script:?}");
        }
    }
}
