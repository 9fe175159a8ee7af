//! The bytes of a row group that have arrived and are not yet decoded.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use parking_lot::Mutex;

/// Disjoint segments by offset. Clones share them.
#[derive(Clone, Default)]
pub(super) struct PageStore(Arc<Mutex<BTreeMap<u64, Bytes>>>);

impl PageStore {
    pub(super) fn insert(&self, offset: u64, bytes: Bytes) {
        self.0.lock().insert(offset, bytes);
    }

    /// Drops the segments that lie wholly within `range`.
    pub(super) fn release(&self, range: Range<u64>) {
        let is_within = |start: &u64, bytes: &mut Bytes| start + bytes.len() as u64 <= range.end;
        self.0
            .lock()
            .extract_if(range.clone(), is_within)
            .for_each(drop);
    }

    /// The rest of the segment that holds `offset`.
    fn segment_from(&self, offset: u64) -> Option<Bytes> {
        let segments = self.0.lock();
        let (start, bytes) = segments.range(..=offset).next_back()?;
        let skipped = usize::try_from(offset - start).ok()?;
        (skipped < bytes.len()).then(|| bytes.slice(skipped..))
    }

    /// As much of the start of `range` as is here. Copies only across segments.
    pub(super) fn prefix(&self, range: Range<u64>) -> Bytes {
        let (mut segments, mut offset) = (vec![], range.start);
        while offset < range.end
            && let Some(mut bytes) = self.segment_from(offset)
        {
            bytes.truncate((range.end - offset).try_into().unwrap_or(usize::MAX));
            offset += bytes.len() as u64;
            segments.push(bytes);
        }
        crate::layout::join(segments)
    }
}

impl Length for PageStore {
    fn len(&self) -> u64 {
        let segments = self.0.lock();
        segments
            .last_key_value()
            .map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for PageStore {
    type T = Cursor;

    fn get_read(&self, offset: u64) -> Result<Cursor> {
        // Lazy: the decoder opens readers that it never reads.
        Ok(Cursor {
            store: self.clone(),
            offset,
            segment: Bytes::new(),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let range = start..start.saturating_add(length as u64);
        let bytes = self.prefix(range.clone());
        if bytes.len() < length {
            return Err(ParquetError::EOF(format!(
                "bytes {range:?} are in no page of the column"
            )));
        }
        Ok(bytes)
    }
}

pub(super) struct Cursor {
    store: PageStore,
    offset: u64,
    segment: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.segment.is_empty() {
            self.segment = self.store.segment_from(self.offset).unwrap_or_default();
        }
        let length = buffer.len().min(self.segment.len());
        self.segment.copy_to_slice(&mut buffer[..length]);
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_span_segments_until_those_are_released() {
        let store = PageStore::default();
        store.insert(10, Bytes::from("abc"));
        store.insert(13, Bytes::from("def"));
        let mut text = String::new();
        store
            .get_read(11)
            .unwrap()
            .read_to_string(&mut text)
            .unwrap();
        assert_eq!(text, "bcdef");
        assert_eq!(store.get_bytes(12, 2).unwrap(), "cd");
        assert!(store.get_bytes(12, 5).is_err());

        store.release(10..15);
        assert!(store.get_bytes(12, 1).is_err());
        assert_eq!(store.get_bytes(13, 3).unwrap(), "def");
    }
}
