//! The shell: where its statements come from, and what an error does to it.

mod args;
mod editor;
mod output;
mod progress;
mod script;
mod steps;

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion_cli::object_storage::{StdinCarriesCommands, is_stdin_location};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use rustyline::Editor;
use rustyline::error::ReadlineError;

use crate::{Session, without_signatures};
use args::Args;
use script::Splitter;

const TERMINAL_ROWS: usize = 40;
const HISTORY: &str = ".history";
/// A file that includes itself must not overflow the stack.
const DEEPEST_INCLUDE: usize = 16;
/// What a shell reports for a program that `SIGPIPE` has ended.
const CLOSED_PIPE: u8 = 141;

/// Runs the shell with a program's arguments, the first being its name. Returns its exit status.
pub fn run_shell(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let args = match Args::read(arguments) {
        Ok(args) => args,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    readahead_allocator::make_room_for_sockets();
    let _ = env_logger::try_init();
    let outcome = match tokio::runtime::Runtime::new() {
        Ok(runtime) => runtime.block_on(run(args)),
        Err(error) => Err(DataFusionError::from(error).into()),
    };
    match outcome {
        Ok(()) | Err(Stop::Quit) => 0,
        Err(Stop::ClosedPipe) => CLOSED_PIPE,
        Err(Stop::Reported) => 1,
        Err(Stop::Error(error)) => {
            report(&error, "");
            1
        }
    }
}

async fn run(args: Args) -> Result<(), Stop> {
    let mut shell = Shell::new(&args).await?;
    let outcome = shell.run(&args).await;
    match outcome {
        Ok(()) | Err(Stop::Quit) if shell.has_failed => Err(Stop::Reported),
        outcome => outcome,
    }
}

/// Why no more statements are run.
enum Stop {
    Quit,
    ClosedPipe,
    Error(DataFusionError),
    /// An error that the user has been told of.
    Reported,
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        match &error {
            DataFusionError::IoError(io) if io.kind() == io::ErrorKind::BrokenPipe => {
                Self::ClosedPipe
            }
            _ => Self::Error(error),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OnError {
    Stop,
    Continue,
}

struct Shell {
    session: Session,
    format: PrintFormat,
    maxrows: MaxRows,
    quiet: bool,
    has_failed: bool,
    open_files: usize,
}

impl Shell {
    async fn new(args: &Args) -> Result<Self> {
        if let Some(folder) = &args.data_path {
            env::set_current_dir(folder).map_err(|error| unreadable(folder, &error))?;
        }
        let session = Session::with_runtime(args.runtime())?;
        session.context().refresh_catalogs().await?;
        (session.profiler()).set_instrument_mode(args.object_store_profiling);
        if let Some(rows) = args.batch_size {
            session
                .set("datafusion.execution.batch_size", &rows.to_string())
                .await?;
        }
        let is_stdin = |path: &PathBuf| path.to_str().is_some_and(is_stdin_location);
        if (args.command.is_empty() && args.file.is_empty()) || args.file.iter().any(is_stdin) {
            let state = session.context().state_ref();
            (state.write().config_mut()).set_extension(Arc::new(StdinCarriesCommands));
        }
        Ok(Self {
            session,
            format: args.format,
            maxrows: args.maxrows.unwrap_or(match io::stdout().is_terminal() {
                true => MaxRows::Limited(TERMINAL_ROWS),
                false => MaxRows::Unlimited,
            }),
            quiet: args.quiet,
            has_failed: false,
            open_files: 0,
        })
    }

    async fn run(&mut self, args: &Args) -> Result<(), Stop> {
        if !self.quiet {
            note(format_args!("{} {}", args::NAME, args::version()));
        }
        // Before anything has run.
        for path in &args.file {
            path.metadata().map_err(|error| unreadable(path, &error))?;
        }
        for path in &args.file {
            self.file(path, OnError::Stop).await?;
        }
        for command in &args.command {
            self.script(command.as_bytes(), None, OnError::Stop).await?;
        }
        if !args.file.is_empty() || !args.command.is_empty() {
            return Ok(());
        }
        let usual = env::home_dir().map(|home| home.join(".datafusionrc"));
        let usual = Vec::from_iter(usual.filter(|path| path.exists()));
        for path in args.rc.as_ref().unwrap_or(&usual) {
            self.file(path, OnError::Continue).await?;
        }
        if !io::stdin().is_terminal() {
            return self
                .script(BufReader::new(io::stdin()), None, OnError::Continue)
                .await;
        }
        let outcome = self.converse(args.color).await;
        // Whoever typed has seen the errors.
        self.has_failed = false;
        outcome
    }

    async fn file(&mut self, path: &Path, on_error: OnError) -> Result<(), Stop> {
        if self.open_files == DEEPEST_INCLUDE {
            return Err(unreadable(path, &"files include each other too deeply").into());
        }
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        self.open_files += 1;
        let outcome = self
            .script(BufReader::new(file), Some(path), on_error)
            .await;
        self.open_files -= 1;
        outcome
    }

    /// Runs each statement as soon as its line is read, so that another program can converse with us.
    async fn script(
        &mut self,
        text: impl BufRead,
        path: Option<&Path>,
        on_error: OnError,
    ) -> Result<(), Stop> {
        let (mut lines, mut splitter) = (text.split(b'\n'), Some(Splitter::default()));
        while let Some(open) = &mut splitter {
            let steps = match lines.next() {
                Some(line) => {
                    let line =
                        line.and_then(|line| String::from_utf8(line).map_err(io::Error::other));
                    let line =
                        line.map_err(|error| unreadable(path.unwrap_or("stdin".as_ref()), &error))?;
                    open.push(&line, &*self.session.dialect()?)
                }
                None => Vec::from_iter(splitter.take().and_then(Splitter::finish)),
            };
            for (line, step) in steps {
                match self.step(step).await {
                    Ok(()) => continue,
                    Err(Stop::Error(error)) => {
                        let place = path.map(|path| format!(" at {}:{line}", path.display()));
                        report(&error, &place.unwrap_or_default());
                    }
                    Err(Stop::Reported) => {}
                    Err(stop) => return Err(stop),
                }
                self.has_failed = true;
                if on_error == OnError::Stop {
                    return Err(Stop::Reported);
                }
            }
        }
        Ok(())
    }

    async fn converse(&mut self, color: bool) -> Result<(), Stop> {
        let failure = |error| exec_datafusion_err!("Cannot read the terminal: {error}");
        let mut editor = Editor::new().map_err(failure)?;
        editor.set_helper(Some(editor::Editing::new(&self.session, color)));
        // A folder that is read-only has no history.
        let _ = editor.load_history(HISTORY);
        let outcome = loop {
            let entry = match editor.readline("> ") {
                Ok(entry) => entry,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break Ok(()),
                Err(error) => break Err(failure(error).into()),
            };
            let _ = editor.add_history_entry(entry.trim_end());
            let open_files = self.open_files;
            let outcome = tokio::select! {
                outcome = self.script(entry.as_bytes(), None, OnError::Continue) => Some(outcome),
                _ = tokio::signal::ctrl_c() => None,
            };
            self.open_files = open_files;
            match outcome {
                Some(Ok(())) => {}
                Some(stop) => break stop,
                None => note("Cancelled."),
            }
        };
        let _ = editor.save_history(HISTORY);
        outcome
    }
}

fn unreadable(path: &Path, cause: &dyn Display) -> DataFusionError {
    exec_datafusion_err!("Cannot read {}: {cause}", path.display())
}

fn report(error: &DataFusionError, place: &str) {
    note(format_args!(
        "Error{place}: {}",
        without_signatures(&error.to_string())
    ));
}

/// Writes a line to stderr. Unlike `eprintln!`, it doesn't panic if that is closed.
fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
