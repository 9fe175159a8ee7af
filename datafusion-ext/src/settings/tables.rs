//! The values of `readahead.tables`.

use std::fmt;
use std::str::FromStr;

use datafusion::common::{DataFusionError, Result, config_err};

/// How tables are opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tables {
    /// Each statement sees the files that are there when it starts, by the manual's rules.
    #[default]
    Lake,
    /// By DataFusion's own code, untouched.
    Stock,
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lake => "lake",
            Self::Stock => "stock",
        })
    }
}

impl FromStr for Tables {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "lake" => Ok(Self::Lake),
            "stock" => Ok(Self::Stock),
            _ => config_err!("Invalid readahead.tables '{text}': expected lake or stock"),
        }
    }
}
