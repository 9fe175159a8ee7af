//! The policies: their names, the [`Strategy`] behind each, and the engine's [`TUNING`].

mod adaptive;
mod batched;
mod pipelined;
mod strategy;
mod streaming;
mod tuning;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::common::{DataFusionError, config_datafusion_err};

pub use strategy::{Pattern, Situation, Strategy};
pub(crate) use tuning::{MIB, TUNING};

/// When a scan fetches its bytes. No policy changes an answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Stock DataFusion: fetch what the decoder asks for, when it asks.
    Off,
    /// The decoder's fetch also takes the next row groups, up to the budget.
    Batched,
    /// One background fetch takes the next row groups while this one decodes.
    Pipelined,
    /// Every batch is decoded as soon as its own pages are in.
    Streaming,
    /// Many requests in flight, across files, sized by what the store is seen
    /// to cost. Streams the row groups that are large against the budget.
    #[default]
    Adaptive,
    /// The [`Strategy`] given to [`ReadAhead::with_strategy`](crate::ReadAhead::with_strategy).
    Custom,
}

impl Policy {
    /// Every built-in policy, `Off` first.
    pub const ALL: &[Self] = &[
        Self::Off,
        Self::Batched,
        Self::Pipelined,
        Self::Streaming,
        Self::Adaptive,
    ];

    /// `None` for those that have no built-in strategy.
    pub(crate) fn strategy(self) -> Option<Arc<dyn Strategy>> {
        match self {
            Self::Off | Self::Custom => None,
            Self::Batched => Some(Arc::new(batched::Batched)),
            Self::Pipelined => Some(Arc::new(pipelined::Pipelined)),
            Self::Streaming => Some(Arc::new(streaming::Streaming)),
            Self::Adaptive => Some(Arc::new(adaptive::Adaptive)),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Off => "off",
            Self::Batched => "batched",
            Self::Pipelined => "pipelined",
            Self::Streaming => "streaming",
            Self::Adaptive => "adaptive",
            Self::Custom => "custom",
        })
    }
}

impl FromStr for Policy {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = [Self::ALL, &[Self::Custom]].concat();
        let names: Vec<_> = all.iter().map(Self::to_string).collect();
        match names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text.trim()))
        {
            Some(position) => Ok(all[position]),
            None => Err(config_datafusion_err!(
                "Invalid readahead.policy '{text}': expected one of {}",
                names.join(", ")
            )),
        }
    }
}
