//! Decides what one partition of a scan fetches, and when.
//!
//! The [`Scheduler`] is handed an event and the conditions of the moment, and
//! returns actions. It has no lock, clock, task, pool or reader.
//!
//! A file's [`schedule`] says which ranges come next, the [`window`] how many may
//! be held, and [`cut`] how they become requests. The [`buffer`] keeps track of
//! those until the decoder's [`demand`].

mod buffer;
mod claims;
mod cut;
mod demand;
mod event;
mod pace;
mod plans;
mod refill;
mod schedule;
#[cfg(test)]
mod tests;
mod whole_groups;
mod window;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use datafusion_datasource_parquet::fetch::ReadHint;

use crate::memory::Refusal;
use crate::policy::{Pattern, Strategy};
use buffer::Buffer;
use claims::Claims;
use cut::Shape;
pub(crate) use event::{Action, Call, Conditions, Event, FileId, Piece, PieceId, Plan};
use pace::Pace;
use schedule::Schedule;
use window::Window;

/// What is known of a partition before it runs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) read_hint: ReadHint,
    pub(crate) has_limit: bool,
    /// The partitions of the scan, this one included.
    pub(crate) siblings: usize,
    /// The files that planning gave to this one.
    pub(crate) files: usize,
    /// Their bytes, or those of its ranges of them.
    pub(crate) bytes: u64,
}

pub(crate) struct Scheduler {
    strategy: Arc<dyn Strategy>,
    read_hint: ReadHint,
    /// [`Partition::bytes`].
    assigned: u64,
    /// The file being decoded, then those claimed to come after it.
    files: VecDeque<ScheduledFile>,
    window: Window,
    claims: Claims,
    pace: Pace,
    /// Whether the scan has been polled as far as its first plan.
    is_active: bool,
    pieces_made: u64,
    floor: usize,
    actions: Vec<Action>,
}

struct ScheduledFile {
    id: FileId,
    size: u64,
    buffer: Buffer,
    schedule: Schedule,
    /// Whether its turn has come.
    is_open: bool,
    is_planned: bool,
    is_previewing: bool,
    /// Its preview was made before a join's filter was known.
    is_premature: bool,
}

impl ScheduledFile {
    fn new(id: FileId, size: u64) -> Self {
        Self {
            id,
            size,
            buffer: Buffer::default(),
            schedule: Schedule::default(),
            is_open: false,
            is_planned: false,
            is_previewing: false,
            is_premature: false,
        }
    }
}

impl Scheduler {
    pub(crate) fn new(strategy: Arc<dyn Strategy>, partition: Partition) -> Self {
        Self {
            read_hint: partition.read_hint,
            assigned: partition.bytes,
            files: VecDeque::new(),
            window: Window::new(partition.siblings),
            claims: Claims::new(partition),
            pace: Pace::default(),
            is_active: false,
            pieces_made: 0,
            floor: 1,
            actions: vec![],
            strategy,
        }
    }

    /// The scan is executed, though perhaps not polled for long: a join's probe
    /// side gets its first window while the build side runs.
    pub(crate) fn start(&mut self, conditions: &Conditions) -> Vec<Action> {
        self.refill(conditions);
        self.take_actions()
    }

    pub(crate) fn handle(
        &mut self,
        file: FileId,
        event: Event,
        conditions: &Conditions,
    ) -> Vec<Action> {
        match (event, self.files.iter().position(|known| known.id == file)) {
            (Event::Claimed(size), _) => self.claimed(ScheduledFile::new(file, size), conditions),
            (Event::Opened(size), at) => self.opened(ScheduledFile::new(file, size), at),
            (event, Some(at)) => self.handle_known(at, event, conditions),
            (_, None) => {}
        }
        self.take_actions()
    }

    fn handle_known(&mut self, at: usize, event: Event, conditions: &Conditions) {
        let (file, window) = (&mut self.files[at], &mut self.window);
        match event {
            Event::Claimed(_) | Event::Opened(_) => unreachable!("these add a file"),
            Event::Peek(ranges) => self.peek(at, &ranges, conditions),
            Event::Previewed(plan) => self.previewed(at, plan, conditions),
            Event::PreviewEnded => {
                file.is_previewing = false;
                self.refill(conditions);
            }
            Event::BloomFilters(ranges) => self.bloom_filters(at, ranges, conditions),
            Event::Planned(plan) => self.planned(at, plan, conditions),
            Event::RowGroupStarted(index) => {
                let group = file.schedule.start(index, &mut file.buffer, window);
                // Page by page through one reader would be slower than stock.
                let streamed = group.filter(|g| g.is_streamed && conditions.has_many_readers);
                self.actions.extend(streamed.cloned().map(Action::Stream));
            }
            Event::RowGroupPruned(index) => file.schedule.prune(index, &mut file.buffer, window),
            Event::Demand(ranges) => self.demand(at, ranges, false, conditions),
            Event::PageDemand(needs) => self.page_demand(at, &needs, conditions),
            Event::Served(bytes) => self.send_in_background(at, bytes, conditions),
            Event::Skipped(range) => window.record_abandoned(file.buffer.abandon(&range)),
            Event::FetchLimit(stage, fetch_limit) => {
                file.schedule.set_fetch_limit(stage, fetch_limit)
            }
            Event::Arrived(pieces) => {
                let bytes = file.buffer.record_arrival(&pieces);
                if !self.is_active && bytes > 0 {
                    window.record_early_arrival(bytes);
                    self.refill(conditions);
                }
            }
            Event::Refused(pieces, refusal) => {
                file.buffer.evict(|piece| pieces.contains(&piece.id));
                file.schedule.rewind();
                if refusal == Refusal::Pool {
                    self.window.limit_to(self.held());
                }
            }
            Event::Closed => self.closed(at),
        }
    }

    /// Gives back everything that was read ahead. It is fetched again when it is needed.
    pub(crate) fn evict(&mut self) -> Vec<Action> {
        if let held @ 1.. = self.held() {
            for file in &mut self.files {
                file.buffer.evict(|_| true);
                file.schedule.rewind();
            }
            self.window.limit_to(held / 2);
        }
        self.take_actions()
    }

    fn take_actions(&mut self) -> Vec<Action> {
        for file in &mut self.files {
            self.actions.append(&mut file.buffer.cancelled);
        }
        std::mem::take(&mut self.actions)
    }

    fn is_concurrent(&self) -> bool {
        self.strategy.pattern() == Pattern::Concurrent
    }

    fn reads_ahead(&self, conditions: &Conditions) -> bool {
        conditions.has_many_readers && self.strategy.reads_ahead(&conditions.situation)
    }

    /// The bytes reserved for read-ahead.
    fn held(&self) -> u64 {
        self.files.iter().map(|file| file.buffer.held()).sum()
    }

    /// The strategy's window, for the row group being decoded or for those beyond it.
    fn window_size(&self, is_current_group: bool, conditions: &Conditions) -> u64 {
        let situation = &conditions.situation;
        let advised = self.window.size(is_current_group, conditions);
        let size = self
            .strategy
            .window(situation, advised.min(situation.budget));
        size.min(situation.budget).min(self.window.ceiling())
    }

    /// Starts one call for `ranges`, each with the bytes to reserve for it.
    fn send(&mut self, at: usize, ranges: Vec<(Range<u64>, u64)>, start: Option<Instant>) {
        let file = &mut self.files[at];
        let pieces = ranges.into_iter().map(|(range, held)| {
            self.pieces_made += 1;
            let (start, number) = (range.start, self.pieces_made);
            let id = PieceId { start, number };
            let piece = Piece { id, range, held };
            file.buffer.insert(piece.clone());
            piece
        });
        let (pieces, floor) = (pieces.collect(), self.floor);
        self.actions.push(Action::Send(
            file.id,
            Call {
                pieces,
                start,
                floor,
            },
        ));
    }
}

/// Whether nothing above the scan stops early, or waits for its first batch.
fn is_drained(hint: ReadHint) -> bool {
    matches!(hint, ReadHint::All | ReadHint::TopK | ReadHint::JoinProbe)
}

fn shape(window: u64, conditions: &Conditions) -> Shape {
    Shape::new(window, &conditions.situation)
}
