//! Reads the end of a file: its footer, and its page index if that is small.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta};

use super::Footers;
use super::room::Permit;
use crate::policy::TUNING;
use crate::store::{
    Access, Ask, Attention, Class, Client, Replaced, Segment, Version, checked_get,
};

/// On whose behalf a footer is read.
#[derive(Debug, Clone)]
pub(crate) struct Requester {
    pub(crate) client: Client,
    pub(crate) class: Class,
    pub(crate) floor: usize,
    pub(crate) attention: Arc<Attention>,
}

impl Access {
    /// A GET of `range`, or with `None` a HEAD.
    pub(crate) async fn get(
        &self,
        requester: &Requester,
        path: &Path,
        range: Option<GetRange>,
    ) -> Result<(ObjectMeta, Bytes)> {
        let bytes = match &range {
            Some(GetRange::Bounded(range)) => range.end - range.start,
            Some(GetRange::Suffix(length)) => *length,
            _ => 0,
        };
        let ask = Ask {
            class: requester.class,
            gets: 1,
            bytes,
            floor: requester.floor,
            is_speculative: false,
            // A disk's small reads say more of its threads' queue than of it.
            is_typical: !self.store.is_local,
        };
        let (objects, store) = (Arc::clone(&self.objects), Arc::clone(&self.store));
        let (requester, path) = (requester.clone(), path.clone());
        let options = GetOptions::new()
            .with_head(range.is_none())
            .with_range(range);
        self.request(async move {
            let (objects, path, options) = (&objects, &path, &options);
            let get = |progress| async move {
                checked_get(objects, path, options.clone(), Some(&progress), None).await
            };
            let (meta, _, bytes) = store
                .send(&requester.client, ask, &requester.attention, get)
                .await?;
            Ok((meta, bytes))
        })
        .await
    }
}

/// A file's last bytes, from the footer's start at least, out of one response.
#[derive(Debug)]
pub(super) struct Tail<'a> {
    bytes: Bytes,
    version: Version,
    pub(super) footer_start: u64,
    /// `None` if it came from a cache.
    pub(super) place: Option<Permit<'a>>,
}

/// The same, before it is known how long the footer is.
pub(super) type End<'a> = (Bytes, Version, Option<Permit<'a>>);

impl Footers {
    /// Reads `file` from `start` on, once there is memory for that.
    pub(super) async fn read_end(
        &self,
        file: &ObjectMeta,
        start: u64,
        requester: &Requester,
    ) -> Result<End<'_>> {
        let length = file.size - start;
        // Its connection keeps a buffer of its size, and it is parsed into a third copy.
        let copies = if length > TUNING.small_file { 3 } else { 1 };
        let place = self.room.enter(copies * length, requester).await;
        let range = Some((start..file.size).into());
        let (meta, bytes) = self.access.get(requester, &file.location, range).await?;
        Ok((bytes, Version::of(&meta), Some(place)))
    }

    /// Reads more if `end` holds only part of the footer.
    pub(super) async fn complete<'a>(
        &'a self,
        file: &ObjectMeta,
        mut end: End<'a>,
        requester: &Requester,
    ) -> Result<Tail<'a>> {
        for is_last in [false, true] {
            let (bytes, version, place) = end;
            if version.size != file.size {
                break;
            }
            let length = footer_length(&bytes, file.size)?;
            let footer_start = file.size - length;
            if bytes.len() as u64 >= length {
                return Ok(Tail {
                    bytes,
                    version,
                    footer_start,
                    place,
                });
            }
            if is_last {
                break;
            }
            drop((bytes, place));
            // Asks for all of it again, so that no footer is made of two versions.
            end = self.read_end(file, footer_start, requester).await?;
        }
        Err(ParquetError::from(Replaced).into())
    }
}

impl Tail<'_> {
    pub(super) fn range(&self) -> Range<u64> {
        self.version.size - self.bytes.len() as u64..self.version.size
    }

    /// Its bytes from `start` on, as far as it has them.
    pub(super) fn segment(&self, start: u64) -> Segment {
        let skipped = start.saturating_sub(self.range().start);
        let bytes = self.bytes.slice(skipped as usize..);
        Segment::new(self.range().start + skipped, bytes, self.version)
    }

    /// The metadata, with the page index if all of that is here. Otherwise also where it lies.
    pub(super) fn parse(&self) -> Result<(ParquetMetaData, Option<Range<u64>>)> {
        let size = self.version.size;
        let decode = |policy| {
            let decoder = ParquetMetaDataPushDecoder::try_new(size)?;
            let mut decoder = decoder.with_page_index_policy(policy);
            decoder.push_range(self.range(), self.bytes.clone())?;
            decoder.try_decode()
        };
        let DecodeResult::Data(footer) = decode(PageIndexPolicy::Skip)? else {
            return Err(ParquetError::EOF("the footer is incomplete".into()).into());
        };
        let index = index_range(&footer).filter(|index| index.end <= size);
        if index
            .as_ref()
            .is_some_and(|index| index.start >= self.range().start)
        {
            let mut decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(size, footer)?;
            decoder.push_range(self.range(), self.bytes.clone())?;
            if let DecodeResult::Data(indexed) = decoder.try_decode()? {
                return Ok((indexed, index));
            }
            return Err(ParquetError::EOF("the page index is incomplete".into()).into());
        }
        Ok((footer, index))
    }
}

/// With its length and magic number.
fn footer_length(tail: &[u8], file_size: u64) -> Result<u64, ParquetError> {
    let too_short = |needed| {
        ParquetError::EOF(format!(
            "its {file_size} bytes can't hold a footer of {needed}"
        ))
    };
    let last = tail
        .last_chunk()
        .ok_or_else(|| too_short(FOOTER_SIZE as u64))?;
    let length = (FooterTail::try_new(last)?.metadata_length() + FOOTER_SIZE) as u64;
    (length <= file_size)
        .then_some(length)
        .ok_or_else(|| too_short(length))
}

fn index_range(footer: &ParquetMetaData) -> Option<Range<u64>> {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let ranges = chunks.flat_map(|chunk| [chunk.column_index_range(), chunk.offset_index_range()]);
    ranges
        .flatten()
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}
