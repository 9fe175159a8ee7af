//! Runs one statement or backslash command, and prints what it gives.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion_cli::command::Command;
use datafusion_cli::object_storage::instrumented::{InstrumentedObjectStoreMode, RequestSummaries};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use super::output::Output;
use super::script::Step;
use super::{OnError, Shell, Stop, note, progress};
use crate::Summary;

impl Shell {
    pub(super) async fn step(&mut self, step: Step) -> Result<(), Stop> {
        let text = match step {
            Step::Sql(sql) => return Ok(self.statement(&sql).await?),
            Step::Command(text) => text,
        };
        let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        let Ok(command) = format!("{name} {}", argument.trim()).trim_end().parse() else {
            return Err(exec_datafusion_err!("'\\{text}' is not a command: \\? lists them").into());
        };
        match command {
            Command::Quit => Err(Stop::Quit),
            Command::Include(Some(path)) => Box::pin(self.file(path.as_ref(), OnError::Stop)).await,
            command => Ok(self.command(command).await?),
        }
    }

    async fn command(&mut self, command: Command) -> Result<()> {
        match command {
            Command::ListTables => self.statement("SHOW TABLES").await?,
            Command::DescribeTableStmt(name) => {
                self.statement(&format!("SHOW COLUMNS FROM {name}")).await?
            }
            Command::QuietMode(quiet) => {
                self.quiet = quiet.unwrap_or(self.quiet);
                note(format_args!("Quiet mode is {}.", self.quiet));
            }
            Command::OutputFormat(setting) => {
                if let Some(setting) = setting {
                    let format = setting
                        .strip_prefix("format")
                        .map(|name| name.trim().parse());
                    let Some(Ok(format)) = format else {
                        return exec_err!(
                            "Expected \\pset format csv, tsv, table, json, nd-json or automatic"
                        );
                    };
                    self.format = format;
                }
                note(format_args!("Output format is {:?}.", self.format));
            }
            Command::ObjectStoreProfileMode(mode) => {
                let profiler = self.session.profiler();
                if let Some(mode) = mode {
                    profiler.set_instrument_mode(mode.parse()?);
                }
                note(format_args!(
                    "Object store profiling is {}.",
                    profiler.instrument_mode()
                ));
            }
            help => {
                let mut options = PrintOptions {
                    format: PrintFormat::Table,
                    quiet: true,
                    maxrows: MaxRows::Unlimited,
                    color: false,
                    instrumented_registry: Arc::clone(self.session.profiler()),
                };
                help.execute(self.session.context(), &mut options).await?;
            }
        }
        Ok(())
    }

    async fn statement(&self, sql: &str) -> Result<()> {
        let (began, progress) = (
            Instant::now(),
            progress::Display::start(self.session.watch()),
        );
        let query = self.session.sql(sql, None).await?;
        let mut rows = query.run().await?;
        let format = match self.format {
            PrintFormat::Table if rows.is_unbounded() => {
                return exec_err!(
                    "A result with no end can't be printed as a table: choose another format"
                );
            }
            PrintFormat::Automatic if rows.is_unbounded() => PrintFormat::Csv,
            format => format,
        };
        let limit = if query.is_report() {
            MaxRows::Unlimited
        } else {
            self.maxrows
        };
        let options = self.session.options();
        let mut output = Output::new(format, limit, rows.schema(), &options.format, progress);
        while let Some(batch) = rows.next().await? {
            output.write(batch)?;
        }
        let shown = output.finish()?;
        if self.quiet {
            return Ok(());
        }
        let cut = shown.map(|shown| format!(" The first {shown} are shown: see --maxrows."));
        note(format_args!(
            "{} row(s) fetched.{}",
            output.rows,
            cut.unwrap_or_default()
        ));
        note(format_args!(
            "Elapsed {:.3} seconds.",
            began.elapsed().as_secs_f64()
        ));
        let summary = rows.summary();
        if summary != Summary::default() && !query.is_report() {
            note(summary);
        }
        self.report_profile();
        note("");
        Ok(())
    }

    fn report_profile(&self) {
        let profiler = self.session.profiler();
        let mode = profiler.instrument_mode();
        if mode == InstrumentedObjectStoreMode::Disabled {
            return;
        }
        note("Object Store Profiling");
        for store in profiler.stores() {
            let calls = store.take_requests();
            if calls.is_empty() {
                continue;
            }
            note(store);
            if mode == InstrumentedObjectStoreMode::Trace {
                calls.iter().for_each(note);
            }
            note(RequestSummaries::new(&calls));
        }
    }
}
