//! What the scheduler is told, and what it asks for.

use std::ops::Range;
use std::time::Instant;

use crate::layout::{Group, Sequence};
use crate::memory::{Grant, Refusal};
use crate::policy::Situation;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileId(pub(crate) usize);

/// One range of one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PieceId {
    pub(crate) start: u64,
    /// Tells it from an earlier request for the same bytes.
    pub(super) number: u64,
}

/// The world outside the scan, as it is when an event comes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Conditions {
    pub(crate) now: Instant,
    pub(crate) situation: Situation,
    pub(crate) grant: Grant,
    /// Bytes per second on all connections together.
    pub(crate) link: f64,
    /// A request for fewer bytes is best left whole.
    pub(crate) worth_splitting: u64,
    /// This partition's share of the store's requests.
    pub(crate) requests: usize,
    /// The files that this partition could still claim.
    pub(crate) unclaimed_files: usize,
    /// Whether the reader factory gives more than one reader for a file.
    pub(crate) has_many_readers: bool,
}

/// What the scan will decode of one file.
pub(crate) struct Plan {
    /// Empty if the footer is damaged: the file is then read as stock reads it.
    pub(crate) groups: Vec<(Group, Vec<Sequence>)>,
    pub(crate) footer_bytes: u64,
    /// What its row groups take in the file, with all their columns.
    pub(crate) stored_bytes: u64,
    pub(crate) has_limit: bool,
    pub(crate) has_row_filter: bool,
    pub(crate) has_dynamic_filter: bool,
}

/// Something that happened to one file.
pub(crate) enum Event {
    /// The answer to [`Action::OpenNext`], with the file's size. Its preview runs.
    Claimed(u64),
    /// A preview needs these bytes, and the scan will too.
    Peek(Vec<Range<u64>>),
    /// A preview has its plan. The scan prunes the file again in its turn.
    Previewed(Plan),
    PreviewEnded,
    /// Its turn has come. With its size.
    Opened(u64),
    BloomFilters(Vec<Range<u64>>),
    Planned(Plan),
    RowGroupStarted(usize),
    RowGroupPruned(usize),
    /// The stock decoder needs these now. It asks once for each stage of a row group.
    Demand(Vec<Range<u64>>),
    /// A streaming decoder needs these now, and could use the bytes up to the offset beside each.
    PageDemand(Vec<(Range<u64>, u64)>),
    /// The decoder has got this many bytes of data.
    Served(u64),
    /// A streaming decoder will not read these bytes.
    Skipped(Range<u64>),
    /// A stage of the streamed row group may be fetched up to this fraction of its rows.
    FetchLimit(usize, f64),
    Arrived(Vec<PieceId>),
    /// There was no memory for these after all.
    Refused(Vec<PieceId>, Refusal),
    Closed,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Start one call of the file's reader.
    Send(FileId, Call),
    /// Answer the event: each range with the consecutive pieces that cover it.
    Deliver(Vec<Vec<(PieceId, Range<u64>)>>),
    /// Answer the event by reading these ranges as stock does.
    ReadDirectly(Vec<Range<u64>>),
    /// Decode this row group while its pages arrive.
    Stream(Group),
    /// Forget a piece, and abort its request if it was the last. With its unused bytes.
    Cancel(PieceId, u64),
    /// Claim the next file, and preview it.
    OpenNext,
    /// Preview a claimed file again, since a dynamic filter may prune it by now.
    PreviewAgain(FileId),
    /// More would have been read ahead with more memory.
    ShortOfMemory,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// Sorted and disjoint.
    pub(crate) pieces: Vec<Piece>,
    /// When to send it, unless a decoder waits sooner. `None` if one waits already.
    pub(crate) start: Option<Instant>,
    /// The GETs that stock would have in flight for the decoder's latest demand.
    pub(crate) floor: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) id: PieceId,
    pub(crate) range: Range<u64>,
    /// The bytes to reserve. 0 for what the decoder asked for: stock charges nothing for that.
    pub(crate) held: u64,
}
