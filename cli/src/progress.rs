//! Shows on a terminal what a slow statement is doing.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use datafusion_readahead::{Progress, ReadAhead};
use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressStyle};

/// A statement that is done by then shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(200);

/// One line on stderr, which is gone when this has been dropped.
pub(crate) struct Display(Option<(Sender<()>, JoinHandle<()>)>);

impl Display {
    pub(crate) fn start(read_ahead: &ReadAhead) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (read_ahead, (stop, stopped)) = (read_ahead.clone(), mpsc::channel());
        let (before, began) = (read_ahead.progress(), Instant::now());
        // A thread, because the statement may keep every task busy.
        let drawing = thread::spawn(move || {
            let style = ProgressStyle::with_template("{wide_msg}").expect("a valid template");
            let (bar, mut wait) = (ProgressBar::no_length().with_style(style), PATIENCE);
            while stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let now = read_ahead.progress();
                if now != before {
                    bar.set_message(line(before, now, began.elapsed()));
                }
                wait = REFRESH;
            }
            if wait == REFRESH {
                bar.finish_and_clear();
            }
        });
        Self(Some((stop, drawing)))
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Some((stop, drawing)) = self.0.take() {
            drop(stop);
            let _ = drawing.join();
        }
    }
}

fn line(before: Progress, now: Progress, elapsed: Duration) -> String {
    let bytes = now.bytes - before.bytes;
    format!(
        "{} files listed, {} opened, {} at {}/s",
        HumanCount(now.files_listed - before.files_listed),
        HumanCount(now.files_opened - before.files_opened),
        DecimalBytes(bytes),
        DecimalBytes((bytes as f64 / elapsed.as_secs_f64()) as u64),
    )
}
