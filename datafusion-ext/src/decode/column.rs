//! Knows which bytes of one column chunk hold which rows.
//!
//! The decoder can't wait for a page, so each must be here before it is asked for.

use std::ops::Range;

use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use rangemap::RangeSet;

use super::header::{Header, PageKind, Unreadable};
use super::pages::PageStore;
use crate::layout::{Group, chunk_range, column_ranges, is_orderly, page_range};
use crate::policy::MIB;

/// Holds most page headers; long statistics take more.
const HEADER_PEEK: u64 = 512;
/// Some writers get a chunk's uncompressed size wrong, so smaller pages always pass.
const PLAUSIBLE_PAGE: u64 = 64 * MIB;

/// Why a column can't be read.
pub(super) type Corrupt = String;

/// Where the page boundaries come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guide {
    /// The offset index that the decoder uses too, so it can skip pages unread.
    Index,
    /// Page headers, as they arrive.
    Headers,
    /// The headers don't say enough, and the offset index has not been tried yet.
    AwaitingHint(&'static str),
    /// An offset index that the decoder doesn't have.
    Hint,
    /// Nothing, or nothing more.
    Lost,
}

struct Page {
    bytes: Range<u64>,
    end_row: usize,
}

pub(super) struct Column {
    pub(super) leaf: usize,
    pub(super) chunk: Range<u64>,
    rows: usize,
    is_repeated: bool,
    is_encrypted: bool,
    /// The most that a page can decompress to; `None` if pages are not compressed.
    largest_page: Option<u64>,
    guide: Guide,
    /// The data pages that are known so far.
    pages: Vec<Page>,
    next_header: u64,
    /// The pages before this one have had their headers checked.
    checked: usize,
    /// Whether a page has other rows than the index says.
    pub(super) contradicts_index: bool,
    /// Bytes that the selection needs and that are not in the store yet.
    missing: RangeSet<u64>,
    /// Whether all of it is fetched at once, and kept.
    is_whole: bool,
    /// Why that is, until it has been reported.
    pub(super) whole_because: Option<&'static str>,
}

impl Column {
    pub(super) fn new(
        metadata: &ParquetMetaData,
        group: &Group,
        leaf: usize,
    ) -> Result<Self, Corrupt> {
        let row_group = metadata.row_group(group.index);
        let meta = row_group.column(leaf);
        let ranges = column_ranges(metadata, group.index, leaf, group.selection.as_ref());
        let (chunk, ranges) = chunk_range(meta)
            .zip(ranges)
            .ok_or("a negative offset or size")?;
        let uncompressed_size = u64::try_from(meta.uncompressed_size()).unwrap_or(0);
        let mut column = Self {
            leaf,
            rows: row_group.num_rows() as usize,
            is_repeated: meta.column_descr().max_rep_level() > 0,
            is_encrypted: false,
            largest_page: (meta.compression() != Compression::UNCOMPRESSED)
                .then_some(uncompressed_size.max(PLAUSIBLE_PAGE)),
            guide: Guide::Headers,
            pages: vec![],
            next_header: chunk.start,
            checked: 0,
            contradicts_index: false,
            missing: ranges.into_iter().collect(),
            is_whole: false,
            whole_because: None,
            chunk,
        };
        let index = metadata.page_index();
        // The decoder would believe it, and return rows of the wrong pages.
        if let Some(pages) = index.and_then(|index| index.page_locations(group.index, leaf))
            && !column.follow(pages, Guide::Index)
        {
            return Err(
                "the pages in its offset index don't follow each other within its chunk".into(),
            );
        }
        Ok(column)
    }

    fn follow(&mut self, pages: &[PageLocation], guide: Guide) -> bool {
        if !is_orderly(pages, &self.chunk, self.rows as i64) {
            return false;
        }
        let end_rows = pages[1..].iter().map(|next| next.first_row_index as usize);
        let pages = pages
            .iter()
            .filter_map(page_range)
            .zip(end_rows.chain([usize::MAX]));
        self.pages = pages
            .map(|(bytes, end_row)| Page { bytes, end_row })
            .collect();
        self.guide = guide;
        true
    }

    fn lose_track(&mut self, because: &'static str) {
        (self.guide, self.is_whole, self.whole_because) = (Guide::Lost, true, Some(because));
    }

    pub(super) fn can_skip(&self) -> bool {
        self.guide == Guide::Index && !self.is_whole
    }

    pub(super) fn awaits_hint(&self) -> bool {
        matches!(self.guide, Guide::AwaitingHint(_))
    }

    pub(super) fn take_hint(&mut self, pages: Option<&[PageLocation]>) {
        if let Guide::AwaitingHint(because) = self.guide
            && !pages.is_some_and(|pages| self.follow(pages, Guide::Hint))
        {
            self.lose_track(because);
        }
    }

    /// Forgets what was loaded, so that the whole chunk is loaded and kept.
    pub(super) fn start_over(&mut self, store: &PageStore) {
        if !self.is_whole && !self.chunk.is_empty() {
            store.release(self.chunk.clone());
            self.missing.insert(self.chunk.clone());
            self.is_whole = true;
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.chunk.end - self.chunk.start
    }

    pub(super) fn record_loaded(&mut self, range: Range<u64>) {
        self.missing.remove(range);
    }

    fn page_of(&self, row: usize) -> usize {
        self.pages.partition_point(|page| page.end_row <= row)
    }

    /// How many pages the decoder looks past the rows that it returns: without an
    /// index, it learns that a record has ended only from what follows.
    fn slack(&self) -> usize {
        match self.guide {
            Guide::Headers if self.is_repeated => 1,
            Guide::Hint if self.is_repeated => 2,
            _ => 0,
        }
    }

    /// Adds to `needs` what must be loaded next for `rows`, each range with the
    /// offset up to which reading on would be of use. Call it until it adds nothing.
    pub(super) fn add_needs(
        &mut self,
        rows: &Range<usize>,
        store: &PageStore,
        needs: &mut Vec<(Range<u64>, u64)>,
    ) -> Result<(), Corrupt> {
        let walked = match self.guide {
            Guide::Headers => self.walk_headers(rows.end, store)?,
            _ => self.chunk.start,
        };
        let last = self
            .pages
            .get(self.page_of(rows.end - 1).saturating_add(self.slack()));
        let end = last.map_or(self.chunk.end, |page| page.bytes.end);
        let spans = match self.guide {
            _ if self.is_whole => [self.chunk.clone(), 0..0],
            Guide::Index => {
                let first = self.pages[self.page_of(rows.start)].bytes.start;
                [self.chunk.start..self.pages[0].bytes.start, first..end]
            }
            Guide::Hint => [self.chunk.start..end, 0..0],
            _ => [self.chunk.start..walked, 0..0],
        };
        for span in spans.iter().filter(|span| !span.is_empty()) {
            for run in self.missing.overlapping(span) {
                needs.push((run.start.max(span.start)..run.end.min(span.end), run.end));
            }
        }
        Ok(())
    }

    /// Reads the headers that are here, until `end_row` is covered. Returns the
    /// offset up to which the chunk must be loaded.
    fn walk_headers(&mut self, end_row: usize, store: &PageStore) -> Result<u64, Corrupt> {
        while self.next_header < self.chunk.end
            && self
                .pages
                .iter()
                .rev()
                .nth(self.slack())
                .is_none_or(|page| page.end_row < end_row)
        {
            let start = self.next_header;
            let loaded = self
                .missing
                .first()
                .map_or(self.chunk.end, |missing| missing.start);
            let header = match self.read_header(start..loaded.max(start), store) {
                Ok(header) => header,
                Err(Unreadable::Truncated) if loaded < self.chunk.end => {
                    let more = loaded.saturating_sub(start).max(HEADER_PEEK);
                    return Ok((loaded.max(start) + more).min(self.chunk.end));
                }
                Err(_) if start == self.chunk.start => {
                    self.is_encrypted = true;
                    self.guide =
                        Guide::AwaitingHint("its page headers are encrypted or unreadable");
                    break;
                }
                Err(_) => {
                    self.lose_track("a page header is unreadable");
                    break;
                }
            };
            self.check(&header)?;
            let bytes = start..start + header.length + header.compressed_size;
            let rows = match header.kind {
                _ if bytes.end > self.chunk.end => {
                    self.lose_track("a page ends past its column chunk");
                    break;
                }
                PageKind::DataV1 { .. } if self.is_repeated => {
                    self.guide =
                        Guide::AwaitingHint("it is repeated, in V1 pages without an offset index");
                    break;
                }
                PageKind::Dictionary { .. } => None,
                PageKind::DataV1 { values: rows } | PageKind::DataV2 { rows, .. } => {
                    Some(rows as usize)
                }
            };
            self.next_header = bytes.end;
            if let Some(rows) = rows {
                let end_row = self.pages.last().map_or(0, |page| page.end_row) + rows;
                self.pages.push(Page { bytes, end_row });
            }
        }
        Ok(self.next_header)
    }

    fn read_header(&self, within: Range<u64>, store: &PageStore) -> Result<Header, Unreadable> {
        let mut length = HEADER_PEEK;
        loop {
            let bytes = store.prefix(within.start..within.end.min(within.start + length));
            match Header::parse(&bytes) {
                Err(Unreadable::Truncated) if bytes.len() as u64 == length => length *= 8,
                result => return result,
            }
        }
    }

    /// Refuses a header that would make the decoder allocate more than the file can hold.
    fn check(&self, header: &Header) -> Result<(), Corrupt> {
        let size = header.uncompressed_size;
        if self.largest_page.is_some_and(|largest| size > largest) {
            return Err(format!(
                "a page header claims {size} bytes, more than its column chunk has"
            ));
        }
        match header.kind {
            PageKind::Dictionary { values } if values / 8 > size.max(header.compressed_size) => {
                Err(format!(
                    "a dictionary of {size} bytes claims {values} values"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Checks the loaded headers up to `end_row` that [`Self::walk_headers`] has not seen.
    pub(super) fn check_headers(
        &mut self,
        end_row: usize,
        store: &PageStore,
    ) -> Result<(), Corrupt> {
        if self.is_encrypted || self.guide == Guide::Headers {
            return Ok(());
        }
        if self.guide == Guide::Lost {
            while let Ok(header) = self.read_header(self.next_header..self.chunk.end, store) {
                self.check(&header)?;
                self.next_header += header.length + header.compressed_size;
            }
            return Ok(());
        }
        let end = if self.is_whole {
            usize::MAX
        } else {
            self.page_of(end_row - 1) + self.slack() + 1
        };
        // The decoder reports what can't be read.
        if self.checked == 0
            && let Ok(dictionary) = self.read_header(self.chunk.clone(), store)
        {
            self.check(&dictionary)?;
        }
        for number in self.checked..end.min(self.pages.len()) {
            let page = &self.pages[number];
            let Ok(header) = self.read_header(page.bytes.clone(), store) else {
                continue;
            };
            self.check(&header)?;
            let first_row = number.checked_sub(1).map_or(0, |n| self.pages[n].end_row);
            let indexed_rows = page.end_row.min(self.rows) - first_row;
            self.contradicts_index |= !self.is_repeated
                && matches!(header.kind, PageKind::DataV1 { values } | PageKind::DataV2 { values, .. }
                    if values as usize != indexed_rows);
        }
        self.checked = self.checked.max(end);
        Ok(())
    }

    /// Frees the data pages before the one that holds `row`. Returns those
    /// among them that were never loaded.
    pub(super) fn release_before(&mut self, row: usize, store: &PageStore) -> Option<Range<u64>> {
        let kept = self.page_of(row).min(self.pages.len().checked_sub(1)?);
        let passed = self.pages[0].bytes.start..self.pages[kept].bytes.start;
        if self.is_whole || passed.is_empty() {
            return None;
        }
        store.release(passed.clone());
        let is_skipped = self.can_skip() && self.missing.overlaps(&passed);
        is_skipped.then(|| {
            self.missing.remove(passed.clone());
            passed
        })
    }
}
