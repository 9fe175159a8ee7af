//! The engine that all policies share. There is one [`Scan`] per partition.
//!
//! A file's plan becomes a [`layout`] of byte ranges. Its [`schedule`] says which
//! come next, the [`window`] how many may be held, and [`cut`] how they become
//! [`request`]s. The [`buffer`] keeps those until the decoder's [`demand`].

mod buffer;
mod cut;
mod demand;
mod error;
mod file;
mod hooks;
pub(crate) mod layout;
mod lookahead;
mod pace;
mod refill;
mod request;
mod schedule;
mod source;
mod whole_groups;
mod window;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use datafusion_datasource::file_stream::FileQueue;
use parking_lot::Mutex;

use crate::Policy;
use crate::memory::{Account, Active, Evict};
use crate::planning::Outlook;
use crate::settings::Settings;
use buffer::Buffer;
pub(crate) use demand::join;
pub(crate) use file::OpenFile;
use lookahead::{Claims, Preview};
use schedule::Schedule;
use source::{Io, Source};
use window::Window;

struct Scan {
    settings: Settings,
    outlook: Outlook,
    io: Arc<Io>,
    account: Arc<Account>,
    queue: FileQueue,
    /// Whether the reader factory gives more than one reader for a file.
    has_many_readers: OnceLock<bool>,
    state: Mutex<State>,
}

struct State {
    /// The file being decoded, then those claimed to come after it.
    files: VecDeque<File>,
    window: Window,
    claims: Claims,
    /// Set once the scan has been polled as far as its first plan.
    active: Option<Active>,
    is_closed: bool,
}

struct File {
    source: Arc<Source>,
    buffer: Buffer,
    schedule: Schedule,
    /// Whether its turn has come.
    is_open: bool,
    is_planned: bool,
    preview: Preview,
}

impl File {
    fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            buffer: Buffer::default(),
            schedule: Schedule::default(),
            is_open: false,
            is_planned: false,
            preview: Preview::default(),
        }
    }
}

impl State {
    fn position(&self, source: &Arc<Source>) -> Option<usize> {
        self.files
            .iter()
            .position(|file| Arc::ptr_eq(&file.source, source))
    }

    /// `None` once the file or the scan is closed.
    fn file(&mut self, source: &Arc<Source>) -> Option<(&mut File, &mut Window)> {
        let position = self.position(source)?;
        Some((&mut self.files[position], &mut self.window))
    }
}

impl Scan {
    /// Whether the store answers so fast that `adaptive` has nothing to hide.
    fn is_store_fast(&self) -> bool {
        self.settings.policy == Policy::Adaptive
            && self.io.store.answers_within(self.settings.min_latency)
    }

    /// Whether to read ahead. If not, `EXPLAIN ANALYZE` learns why.
    fn reads_ahead(&self, source: &Source) -> bool {
        let reason = if self.is_store_fast() {
            "the store answers within readahead.min_latency"
        } else if !self
            .has_many_readers
            .get_or_init(|| source.has_second_reader())
        {
            "the reader factory refuses a second reader"
        } else {
            return true;
        };
        self.io.metrics.fallback.add(reason);
        false
    }

    /// Aborts every request and preview, and returns every byte.
    fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.active = None;
        state.files.clear();
    }
}

impl Evict for Scan {
    fn evict(&self) -> bool {
        let mut state = self.state.lock();
        let held_any = self.account.staged() > 0;
        if held_any {
            for file in &mut state.files {
                file.buffer.evict();
                file.schedule.rewind();
            }
            state.window.restart();
        }
        held_any
    }
}
