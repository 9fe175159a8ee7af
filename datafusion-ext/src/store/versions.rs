//! Keeps a query on one version of a file.
//!
//! The first response pins its version. An answer of another version is dropped and asked for
//! again, since it may be a mirror's. If the pinned version stays away, the pin moves, and every
//! range that the query has read is read again and compared before another byte is used.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::errors::ParquetError;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::store_error;
use crate::policy::TUNING;

/// What a listing or a response says of an object's version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    pub(crate) size: u64,
    name: u64,
    /// Whether it has an ETag or a version id, and not just a time.
    pub(crate) is_named: bool,
}

impl Version {
    pub(crate) fn of(meta: &ObjectMeta) -> Self {
        // Listings and headers differ in how they quote an ETag.
        let e_tag = meta.e_tag.as_deref();
        let e_tag = e_tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let name = e_tag.or(meta.version.as_deref());
        let time = meta.last_modified.timestamp_micros().cast_unsigned();
        Self {
            size: meta.size,
            name: name.map_or(time, |name| xxh3_64(name.as_bytes())),
            is_named: name.is_some(),
        }
    }
}

/// Enough of a response to tell whether its range still holds the same bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) range: Range<u64>,
    pub(crate) version: Version,
    pub(crate) digest: u64,
}

/// Bytes of one version of a file.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) bytes: Bytes,
}

impl Segment {
    pub(crate) fn new(start: u64, bytes: Bytes, version: Version) -> Self {
        let fingerprint = Fingerprint {
            range: start..start + bytes.len() as u64,
            version,
            digest: xxh3_64(&bytes),
        };
        Self { fingerprint, bytes }
    }

    pub(crate) fn range(&self) -> &Range<u64> {
        &self.fingerprint.range
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Replaced;

impl fmt::Display for Replaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the file was replaced after it was listed; run the query again")
    }
}

impl Error for Replaced {}

impl From<Replaced> for ParquetError {
    fn from(replaced: Replaced) -> Self {
        Self::External(Box::new(replaced))
    }
}

impl From<Replaced> for object_store::Error {
    fn from(replaced: Replaced) -> Self {
        let (store, source) = ("read-ahead", Box::new(replaced));
        Self::Generic { store, source }
    }
}

/// Whether `error` says that a file is no longer as it was listed.
pub(crate) fn is_stale(error: &(dyn Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    causes.any(|cause| cause.is::<Replaced>())
        || matches!(
            store_error(error),
            Some(object_store::Error::NotFound { .. })
        )
}

/// What one query has read of one file.
#[derive(Debug, Default)]
pub(crate) struct VersionCheck {
    state: Mutex<State>,
    comparing: tokio::sync::Mutex<()>,
}

type Extent = (u64, u64);

#[derive(Debug, Default)]
struct State {
    pinned: Option<Version>,
    /// The digest of each range that was read.
    digests: BTreeMap<Extent, u64>,
    /// Those that have not been seen under the pinned version.
    doubtful: BTreeSet<Extent>,
    /// The versions that have answered, the latest last.
    seen: Vec<Version>,
    /// Whether one has answered again after another.
    has_mirrors: bool,
    /// The answers since the last one of the pinned version.
    misses: usize,
    moves: usize,
    /// How many ranges there were when all were last compared, if the pin was given up.
    compared: usize,
    is_replaced: bool,
}

impl State {
    fn pin(&mut self, version: Version) -> Version {
        let pinned = *self.pinned.get_or_insert(version);
        self.is_replaced |= pinned.size != version.size;
        pinned
    }

    /// No version lasts long enough to be pinned. Each new range then puts all others in doubt.
    fn has_given_up(&self) -> bool {
        self.moves > TUNING.pin_moves
    }

    fn note_answer(&mut self, version: Version) {
        if self.seen.last() != Some(&version) {
            self.has_mirrors |= self.seen.contains(&version);
            self.seen.retain(|other| *other != version);
            self.seen.push(version);
        }
    }

    fn patience(&self) -> usize {
        match self.has_mirrors {
            true => TUNING.misses_per_mirror * self.seen.len().min(TUNING.pin_moves),
            false => TUNING.first_misses,
        }
    }

    /// What to read again before the first `ranges` may be used together.
    fn to_compare(&self, ranges: usize) -> Result<Vec<Extent>, Replaced> {
        match self.has_given_up() {
            _ if self.is_replaced => Err(Replaced),
            true if self.compared >= ranges => Ok(vec![]),
            true => Ok(self.digests.keys().copied().collect()),
            false => Ok(self.doubtful.iter().copied().collect()),
        }
    }
}

impl VersionCheck {
    /// Whether to take the body of a response of `version`. If not, ask again.
    pub(crate) fn accepts(&self, version: Version) -> Result<bool, Replaced> {
        let mut state = self.state.lock();
        let pinned = state.pin(version);
        if state.is_replaced {
            return Err(Replaced);
        }
        if state.has_given_up() {
            return Ok(true);
        }
        state.note_answer(version);
        if version != pinned {
            state.misses += 1;
            if state.misses < state.patience() {
                return Ok(false);
            }
            state.pinned = Some(version);
            state.moves += 1;
            state.doubtful = state.digests.keys().copied().collect();
        }
        state.misses = 0;
        Ok(true)
    }

    /// Bytes that the query is going to use, once it has [settled](Self::settle).
    pub(crate) fn record(&self, read: &Fingerprint) {
        let (mut state, extent) = (self.state.lock(), (read.range.start, read.range.end));
        let is_pinned = state.pin(read.version) == read.version;
        let before = state.digests.insert(extent, read.digest);
        state.is_replaced |= before.is_some_and(|digest| digest != read.digest);
        if is_pinned {
            state.doubtful.remove(&extent);
        } else if before.is_none() {
            state.doubtful.insert(extent);
        }
    }

    /// Makes sure that all that was recorded is of one content.
    /// `read_again` must [record](Self::record) the range that it is given.
    pub(crate) async fn settle<E, F>(&self, read_again: impl Fn(Range<u64>) -> F) -> Result<(), E>
    where
        E: From<Replaced>,
        F: Future<Output = Result<(), E>>,
    {
        let wanted = {
            let state = self.state.lock();
            if state.to_compare(state.digests.len())?.is_empty() {
                return Ok(());
            }
            state.digests.len()
        };
        let _comparing = self.comparing.lock().await;
        loop {
            let (extents, moves, ranges) = {
                let state = self.state.lock();
                (state.to_compare(wanted)?, state.moves, state.digests.len())
            };
            if extents.is_empty() {
                return Ok(());
            }
            stream::iter(extents.clone())
                .map(|(start, end)| read_again(start..end))
                .buffer_unordered(TUNING.rereads_at_once)
                .try_collect::<()>()
                .await?;
            let mut state = self.state.lock();
            if state.moves == moves && state.has_given_up() {
                state.compared = ranges;
            } else if state.moves == moves {
                // A reader of the user's own may have read something else.
                state.is_replaced |= extents.iter().any(|extent| state.doubtful.contains(extent));
            }
        }
    }

    /// Whether what is cached of the file is of a version that the store no longer has.
    pub(crate) fn has_moved(&self) -> bool {
        self.state.lock().moves > 0
    }

    /// Whether the file's responses have turned out to have no ETag or version id.
    pub(crate) fn is_unnamed(&self) -> bool {
        (self.state.lock().pinned).is_some_and(|version| !version.is_named)
    }

    /// What was read within `range`, for a later query that uses it too. `None` while in doubt.
    pub(crate) fn fingerprints(&self, range: &Range<u64>) -> Option<Vec<Fingerprint>> {
        let state = self.state.lock();
        let is_settled = state.doubtful.is_empty() && !state.is_replaced && !state.has_given_up();
        let version = state.pinned.filter(|_| is_settled)?;
        let before_its_end = state.digests.range(..(range.end, 0));
        let within = before_its_end.filter(|((_, end), _)| *end > range.start);
        let fingerprint = |(&(start, end), &digest): (&Extent, &u64)| Fingerprint {
            range: start..end,
            version,
            digest,
        };
        Some(within.map(fingerprint).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;

    use super::*;

    /// Reads a file byte by byte. `store` gives the version and the content behind each answer.
    /// Returns what was read, or else how much; and the number of answers.
    fn read(store: impl Fn(u64) -> (u64, &'static str)) -> (Result<String, usize>, u64) {
        let (check, answers) = (VersionCheck::default(), Cell::new(0));
        let get = |at: u64| loop {
            let (name, content) = store(answers.replace(answers.get() + 1));
            let (size, is_named) = (content.len() as u64, true);
            let version = Version {
                size,
                name,
                is_named,
            };
            if check.accepts(version)? {
                let byte = &content[at as usize..][..1];
                check.record(&Segment::new(at, byte.into(), version).fingerprint);
                return Ok::<_, Replaced>(byte);
            }
        };
        let mut text = String::new();
        for at in 0..4 {
            let settle = || check.settle(|range| std::future::ready(get(range.start).map(drop)));
            match get(at).and_then(|byte| settle().now_or_never().unwrap().map(|()| byte)) {
                Ok(byte) => text += byte,
                Err(Replaced) => return (Err(text.len()), answers.get()),
            }
        }
        (Ok(text), answers.get())
    }

    fn replaced_after_two(new: &'static str) -> (Result<String, usize>, u64) {
        read(|answer| if answer < 2 { (1, "abcd") } else { (2, new) })
    }

    #[test]
    fn one_version_costs_nothing() {
        assert_eq!(read(|_| (1, "abcd")), (Ok("abcd".into()), 4));
    }

    #[test]
    fn a_new_version_is_used_only_if_all_that_was_read_is_the_same() {
        assert_eq!(replaced_after_two("abcd"), (Ok("abcd".into()), 4 + 3 + 2));
        assert_eq!(replaced_after_two("abXY").0, Ok("abXY".into()));
        assert_eq!(replaced_after_two("aXcY").0, Err(2));
        assert_eq!(replaced_after_two("abcde"), (Err(2), 3));
    }

    #[test]
    fn mirrors_that_differ_are_not_mixed() {
        let mirrors = [(1, "abcd"), (2, "WXYZ"), (3, "wxyz")];
        let answer = read(|answer| mirrors[answer as usize % 3]);
        assert_eq!(answer, (Ok("abcd".into()), 10));
    }

    #[test]
    fn a_new_name_for_every_answer_neither_fails_nor_hides_a_change() {
        let (text, answers) = read(|answer| (answer, "abcd"));
        assert_eq!(text, Ok("abcd".into()));
        for change in 0..answers {
            let (text, _) = read(|answer| (answer, if answer < change { "abcd" } else { "WXYZ" }));
            assert!(matches!(text.as_deref(), Ok("abcd" | "WXYZ") | Err(_)));
        }
    }
}
