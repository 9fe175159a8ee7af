//! Shows on a terminal what a slow statement is doing.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};

use indicatif::{ProgressBar, ProgressStyle};

use crate::Watch;

/// One line on stderr, which is gone when this has been dropped.
pub(super) struct Display(Option<(Sender<()>, JoinHandle<()>)>);

impl Display {
    pub(super) fn start(watch: Watch) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (stop, stopped) = mpsc::channel();
        // A thread, because the statement may keep every task busy.
        let drawing = thread::spawn(move || {
            let style = ProgressStyle::with_template("{wide_msg}").expect("a valid template");
            let mut bar = None;
            while stopped.recv_timeout(Watch::REFRESH) == Err(RecvTimeoutError::Timeout) {
                if let Some(line) = watch.line() {
                    let new = || ProgressBar::no_length().with_style(style.clone());
                    bar.get_or_insert_with(new).set_message(line);
                }
            }
            if let Some(bar) = bar {
                bar.finish_and_clear();
            }
        });
        Self(Some((stop, drawing)))
    }

    pub(super) fn clear(&mut self) {
        if let Some((stop, drawing)) = self.0.take() {
            drop(stop);
            let _ = drawing.join();
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.clear();
    }
}
