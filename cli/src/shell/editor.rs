//! `datafusion-cli`'s line editing, with our idea of where a statement ends.

use std::borrow::Cow;

use datafusion_cli::helper::CliHelper;
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Result};

use super::script::Splitter;
use crate::Session;

pub(super) struct Editing {
    upstream: CliHelper,
    session: Session,
}

impl Editing {
    pub(super) fn new(session: &Session, color: bool) -> Self {
        Self {
            upstream: CliHelper::new(&session.options().sql_parser.dialect, color),
            session: session.clone(),
        }
    }
}

impl Validator for Editing {
    fn validate(&self, input: &mut ValidationContext<'_>) -> Result<ValidationResult> {
        let mut splitter = Splitter::default();
        if let Ok(dialect) = self.session.dialect() {
            for line in input.input().split('\n') {
                splitter.push(line, &*dialect);
            }
        }
        Ok(match splitter.is_idle() {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

impl Completer for Editing {
    type Candidate = Pair;

    fn complete(&self, line: &str, at: usize, context: &Context<'_>) -> Result<(usize, Vec<Pair>)> {
        self.upstream.complete(line, at, context)
    }
}

impl Hinter for Editing {
    type Hint = String;

    fn hint(&self, line: &str, at: usize, context: &Context<'_>) -> Option<String> {
        self.upstream.hint(line, at, context)
    }
}

impl Highlighter for Editing {
    fn highlight<'l>(&self, line: &'l str, at: usize) -> Cow<'l, str> {
        self.upstream.highlight(line, at)
    }

    fn highlight_char(&self, line: &str, at: usize, kind: CmdKind) -> bool {
        self.upstream.highlight_char(line, at, kind)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.upstream.highlight_hint(hint)
    }
}

impl Helper for Editing {}
