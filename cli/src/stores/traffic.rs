//! Counts requests where they leave the process, so that retries and pages count too.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::Method;
use object_store::client::HttpRequest;

/// HTTP requests, as a store would bill them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Pages of listings.
    pub lists: u64,
    /// GETs of data, footers and logs.
    pub gets: u64,
    /// HEADs.
    pub heads: u64,
    /// All other requests: uploads, their parts, and deletes.
    pub writes: u64,
    /// The bytes of the responses' bodies.
    pub bytes: u64,
}

impl Traffic {
    fn zip(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            lists: with(self.lists, other.lists),
            gets: with(self.gets, other.gets),
            heads: with(self.heads, other.heads),
            writes: with(self.writes, other.writes),
            bytes: with(self.bytes, other.bytes),
        }
    }
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    lists: AtomicU64,
    gets: AtomicU64,
    heads: AtomicU64,
    writes: AtomicU64,
    pub(super) bytes: AtomicU64,
}

impl Counters {
    pub(crate) fn read(&self) -> Traffic {
        Traffic {
            lists: self.lists.load(Relaxed),
            gets: self.gets.load(Relaxed),
            heads: self.heads.load(Relaxed),
            writes: self.writes.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
        }
    }

    /// The counter that `request` belongs to.
    pub(super) fn of(&self, request: &HttpRequest) -> &AtomicU64 {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let is_listing = parameters.any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        match *request.method() {
            Method::GET if is_listing => &self.lists,
            Method::GET => &self.gets,
            Method::HEAD => &self.heads,
            _ if request.method() == "PROPFIND" => &self.lists,
            _ => &self.writes,
        }
    }
}
