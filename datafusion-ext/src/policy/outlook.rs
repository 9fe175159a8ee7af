//! How much of a scan the plan above it will read.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Outlook {
    /// All of it: a sort, an aggregate or a join's build side is waiting.
    Whole,
    /// All that a `TopK`'s filter leaves of it, which may be one file.
    Top,
    /// All that a join's filter leaves of it.
    Probe,
    /// A limit or a dynamic filter may end it at any time.
    Partial,
    /// It streams to the caller, or the plan did not come from our planner.
    #[default]
    Unknown,
}

impl Outlook {
    /// Whether nothing above the scan stops early, or waits for its first batch.
    pub(crate) fn is_drained(self) -> bool {
        matches!(self, Self::Whole | Self::Top | Self::Probe)
    }
}
