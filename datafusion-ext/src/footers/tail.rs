//! Reads the end of a file: its footer, and its page index if that is small.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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

use crate::memory::Kept;
use crate::store::Access;
use crate::store::{Ask, Attention, Class, Client, Replaced, Stamp, Witness, watched_get};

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
                watched_get(objects, path, options.clone(), &progress).await
            };
            let (meta, _, bytes) = store
                .send(&requester.client, ask, &requester.attention, get)
                .await?;
            Ok((meta, bytes))
        })
        .await
    }
}

#[derive(Debug)]
pub(super) struct Tail {
    /// As it was listed.
    pub(super) file: ObjectMeta,
    /// The file's last bytes, from the footer's start at least.
    pub(super) bytes: Bytes,
    pub(super) witness: Witness,
    /// The room for `bytes`, if they are the whole file.
    pub(super) kept: Option<Kept>,
}

impl Tail {
    /// Completes the footer, of which `bytes` are the end as the store gave it under `stamp`.
    pub(super) async fn complete(
        access: &Access,
        requester: &Requester,
        file: &ObjectMeta,
        mut stamp: Stamp,
        mut bytes: Bytes,
    ) -> Result<Self> {
        // Asks for all of it again, so that no footer is made of two versions.
        for _ in 0..2 {
            if stamp.size != file.size {
                break;
            }
            let length = footer_length(&bytes, file.size)?;
            let range = file.size - length..file.size;
            if let Some(start) = bytes.len().checked_sub(length as usize) {
                access.store.totals.files_opened.fetch_add(1, Relaxed);
                return Ok(Self {
                    witness: Witness::whole(range, &bytes[start..], stamp),
                    file: file.clone(),
                    bytes,
                    kept: None,
                });
            }
            let (meta, more) = access
                .get(requester, &file.location, Some(range.into()))
                .await?;
            (stamp, bytes) = (Stamp::of(&meta), more);
        }
        Err(ParquetError::from(Replaced).into())
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.file.size - self.bytes.len() as u64..self.file.size
    }

    /// Keeps the last `length` bytes, and lets go of the response's buffer.
    pub(super) fn truncate_front(&mut self, length: u64) {
        let start = self.bytes.len().saturating_sub(length as usize);
        self.bytes = Bytes::copy_from_slice(&self.bytes[start..]);
    }

    /// The metadata, with the page index if all of that is here. Otherwise also where it lies.
    pub(super) fn parse(&self) -> Result<(ParquetMetaData, Option<Range<u64>>)> {
        let decode = |policy| {
            let decoder = ParquetMetaDataPushDecoder::try_new(self.file.size)?;
            let mut decoder = decoder.with_page_index_policy(policy);
            decoder.push_range(self.range(), self.bytes.clone())?;
            decoder.try_decode()
        };
        let DecodeResult::Data(footer) = decode(PageIndexPolicy::Skip)? else {
            return Err(ParquetError::EOF("the footer is incomplete".into()).into());
        };
        let index = index_range(&footer).filter(|index| index.end <= self.file.size);
        if index
            .as_ref()
            .is_some_and(|index| index.start >= self.range().start)
        {
            let mut decoder =
                ParquetMetaDataPushDecoder::try_new_with_metadata(self.file.size, footer)?;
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
