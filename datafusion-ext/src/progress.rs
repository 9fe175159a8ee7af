//! Counts for a progress display.

/// What all sessions of one [`ReadAhead`](crate::ReadAhead) and its clones have done so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Files found by listing a store. A cached listing adds none.
    pub files_listed: u64,
    /// Footers read from a store.
    pub files_opened: u64,
    /// Bytes received, of footers and of data.
    pub bytes: u64,
}
