//! Where a run reads its files from, by name.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use object_store::ObjectStore;
use readahead_sim::{Fault, Profile, SimStore};
use serde::{Deserialize, Serialize};

pub(crate) const HELP: &str = "Stores to run on: local (no simulation), none (a store without \
    delay), s3, s3-express, upstream (or true), fixed:MS. Modifiers: +unlimited (bandwidth), \
    +connection=MBPS, +link=MBPS, +slow=N (every Nth request waits ten times as long)";

/// How many times the usual latency a slow request waits.
pub(crate) const SLOW_FACTOR: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Store {
    /// The files as they are, on disk or in S3.
    Real,
    Simulated(Network),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Network {
    pub(crate) profile: Profile,
    unlimited: bool,
    /// In MB/s.
    connection: Option<NonZero<u32>>,
    link: Option<NonZero<u32>>,
    pub(crate) slow_every: Option<NonZero<u32>>,
}

impl Network {
    pub(crate) const INSTANT: Self = Self::latency_alone(0);

    const fn of(profile: Profile) -> Self {
        Self {
            profile,
            unlimited: false,
            connection: None,
            link: None,
            slow_every: None,
        }
    }

    pub(crate) const fn fixed(ms: u64) -> Self {
        Self::of(Profile::Fixed(Duration::from_millis(ms)))
    }

    pub(crate) const fn latency_alone(ms: u64) -> Self {
        Self {
            unlimited: true,
            ..Self::fixed(ms)
        }
    }

    pub(crate) fn fixed_latency(&self) -> Option<Duration> {
        match self.profile {
            Profile::Fixed(latency) => Some(latency),
            _ => None,
        }
    }

    /// The bytes per second of a connection, and of the link. `None` is unlimited.
    pub(crate) fn bandwidths(&self) -> [Option<u64>; 2] {
        [
            (self.connection, self.profile.connection_bandwidth()),
            (self.link, self.profile.link_bandwidth()),
        ]
        .map(|(chosen, usual)| {
            let chosen = chosen.map(|megabytes| u64::from(megabytes.get()) * 1_000_000);
            chosen.or(usual.filter(|_| !self.unlimited))
        })
    }

    pub(crate) fn simulate(&self, files: Arc<dyn ObjectStore>) -> SimStore {
        let [connection, link] = self.bandwidths();
        let store = SimStore::new(files, self.profile)
            .with_connection_bandwidth(connection)
            .with_link_bandwidth(link);
        if let (Some(period), Some(latency)) = (self.slow_every, self.fixed_latency()) {
            store.set_faults(move |request| {
                let is_slow = (request.index + 1).is_multiple_of(period.get() as usize);
                is_slow.then_some(Fault::Delay(latency * (SLOW_FACTOR - 1)))
            });
        }
        store
    }

    /// All of its name but the profile.
    pub(crate) fn modifiers(&self) -> String {
        let mut text = if self.unlimited { "+unlimited" } else { "" }.to_owned();
        let numbers = [
            ("connection", self.connection),
            ("link", self.link),
            ("slow", self.slow_every),
        ];
        for (name, number) in numbers {
            text.extend(number.map(|number| format!("+{name}={number}")));
        }
        text
    }
}

impl FromStr for Store {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if matches!(text, "local" | "false") {
            return Ok(Self::Real);
        }
        let mut parts = text.split('+');
        let mut network = match parts.next().unwrap_or_default() {
            "none" => Network::INSTANT,
            "true" => Network::of(Profile::Upstream),
            name => match name.parse() {
                Ok(profile) => Network::of(profile),
                Err(error) => bail!("{error}, or else local or none"),
            },
        };
        for modifier in parts {
            let number = |text: &str| {
                let number = text.parse().map(Some);
                number.with_context(|| format!("+{modifier} needs a positive whole number"))
            };
            match modifier.split_once('=') {
                None if modifier == "unlimited" => network.unlimited = true,
                Some(("connection", text)) => network.connection = number(text)?,
                Some(("link", text)) => network.link = number(text)?,
                Some(("slow", text)) => network.slow_every = number(text)?,
                _ => bail!(
                    "unknown modifier +{modifier}: expected unlimited, connection=MBPS, link=MBPS or slow=N"
                ),
            }
        }
        if network.slow_every.is_some() && network.fixed_latency().is_none() {
            bail!("+slow needs a fixed:MS profile");
        }
        Ok(Self::Simulated(network))
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Real => f.write_str("local"),
            Self::Simulated(Network::INSTANT) => f.write_str("none"),
            Self::Simulated(network) => write!(f, "{}{}", network.profile, network.modifiers()),
        }
    }
}

impl From<Store> for String {
    fn from(store: Store) -> Self {
        store.to_string()
    }
}

impl TryFrom<String> for Store {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalised() {
        for (given, name) in [
            ("false", "local"),
            ("true", "upstream"),
            ("fixed:0+unlimited", "none"),
            ("fixed:50+slow=25+link=100", "fixed:50+link=100+slow=25"),
        ] {
            assert_eq!(given.parse::<Store>().unwrap().to_string(), name);
        }
    }

    #[test]
    fn a_chosen_bandwidth_outranks_unlimited() {
        let Ok(Store::Simulated(network)) = "s3+unlimited+link=10".parse() else {
            panic!("not a simulated store");
        };
        assert_eq!(network.bandwidths(), [None, Some(10_000_000)]);
    }

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        for (given, cause) in [
            ("gcs", "unknown profile 'gcs'"),
            ("s3+fast", "unknown modifier +fast"),
            ("s3+link=0", "positive whole number"),
            ("s3+slow=25", "needs a fixed:MS profile"),
        ] {
            let error = given.parse::<Store>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
