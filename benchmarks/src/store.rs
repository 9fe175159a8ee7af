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
    delay), s3, s3-express, aws (s3+connection=60+list=120+rtt=2), upstream (or true), fixed:MS. \
    Modifiers: +unlimited (bandwidth), +connection=MBPS, +link=MBPS, +slow=N (every Nth request \
    waits ten times as long), +list=MS (more for a full page of a listing)";

pub(crate) const SOCKET_HELP: &str = "The socket's delays: a store of `run` but local or \
    upstream. Further modifiers: +tls, +rtt=MS (a new connection waits one, and two with +tls)";

/// A round trip within a region, in ms.
const NEARBY_RTT: NonZero<u32> = NonZero::new(2).unwrap();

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
    /// In ms.
    list: Option<NonZero<u32>>,
    rtt: Option<NonZero<u32>>,
    pub(crate) tls: bool,
}

impl Network {
    pub(crate) const INSTANT: Self = Self::latency_alone(0);

    /// S3 from within its region.
    const AWS: Self = Self {
        connection: NonZero::new(60),
        list: NonZero::new(120),
        rtt: Some(NEARBY_RTT),
        ..Self::of(Profile::S3)
    };

    const fn of(profile: Profile) -> Self {
        Self {
            profile,
            unlimited: false,
            connection: None,
            link: None,
            slow_every: None,
            list: None,
            rtt: None,
            tls: false,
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

    /// What a full page of a listing takes, beyond the time to its first byte.
    pub(crate) fn listing_time(&self) -> Duration {
        millis(self.list)
    }

    /// What a new connection takes before its first request: TCP's round trip, and TLS 1.3's.
    pub(crate) fn set_up_time(&self) -> Duration {
        match self.tls {
            true => 2 * millis(self.rtt.or(Some(NEARBY_RTT))),
            false => millis(self.rtt),
        }
    }

    pub(crate) fn simulate(&self, files: Arc<dyn ObjectStore>) -> SimStore {
        let [connection, link] = self.bandwidths();
        let store = SimStore::new(files, self.profile)
            .with_connection_bandwidth(connection)
            .with_link_bandwidth(link)
            .with_listing_time(self.listing_time());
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
            ("list", self.list),
            ("rtt", self.rtt),
        ];
        for (name, number) in numbers {
            text.extend(number.map(|number| format!("+{name}={number}")));
        }
        text + if self.tls { "+tls" } else { "" }
    }
}

fn millis(ms: Option<NonZero<u32>>) -> Duration {
    Duration::from_millis(ms.map_or(0, NonZero::get).into())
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
            "aws" => Network::AWS,
            "true" => Network::of(Profile::Upstream),
            name => match name.parse() {
                Ok(profile) => Network::of(profile),
                Err(error) => bail!("{error}, or else aws, local or none"),
            },
        };
        for modifier in parts {
            let number = |text: &str| {
                let number = text.parse().map(Some);
                number.with_context(|| format!("+{modifier} needs a positive whole number"))
            };
            match modifier.split_once('=') {
                None if modifier == "unlimited" => network.unlimited = true,
                None if modifier == "tls" => network.tls = true,
                Some(("list", text)) => network.list = number(text)?,
                Some(("rtt", text)) => network.rtt = number(text)?,
                Some(("connection", text)) => network.connection = number(text)?,
                Some(("link", text)) => network.link = number(text)?,
                Some(("slow", text)) => network.slow_every = number(text)?,
                _ => bail!(
                    "unknown modifier +{modifier}: expected unlimited, connection=MBPS, link=MBPS, slow=N, list=MS, rtt=MS or tls"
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
        let Self::Simulated(network) = *self else {
            return f.write_str("local");
        };
        let tls = if network.tls { "+tls" } else { "" };
        match (Network {
            tls: false,
            ..network
        }) {
            Network::INSTANT => write!(f, "none{tls}"),
            Network::AWS => write!(f, "aws{tls}"),
            _ => write!(f, "{}{}", network.profile, network.modifiers()),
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
            ("s3+tls+rtt=2+list=120+connection=60", "aws+tls"),
            ("aws+list=300", "s3+connection=60+list=300+rtt=2"),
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
