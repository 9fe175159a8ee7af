//! The rows of a data file that were deleted since it was written.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion_readahead::LateSelection;
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use crate::storage::{Address, Storage};

/// Begins a deletion vector, in both formats.
const MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

pub(crate) struct Deletes {
    /// How many rows they remove, if the log tells.
    pub(super) count: Option<u64>,
    pub(super) selection: LateSelection,
}

pub(crate) struct DeletedRows {
    pub(crate) positions: RoaringTreemap,
    /// All that the file holds.
    pub(crate) of_rows: u64,
}

impl Deletes {
    /// `load` is called when the file's turn nears. Its result is charged to `memory`.
    pub(crate) fn new<F: Future<Output = Result<DeletedRows>> + Send + 'static>(
        count: Option<u64>,
        memory: &Arc<MemoryReservation>,
        load: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        let shared = Arc::new((OnceCell::new(), Arc::clone(memory), load));
        let selection = LateSelection::new(move || {
            let shared = Arc::clone(&shared);
            async move {
                let (loaded, memory, load) = &*shared;
                let load = || async {
                    let deleted = load().await?;
                    memory.try_grow(deleted.positions.serialized_size())?;
                    Result::<_>::Ok(deleted)
                };
                Ok(loaded.get_or_try_init(load).await?.survivors())
            }
        });
        Self { count, selection }
    }
}

impl DeletedRows {
    fn survivors(&self) -> RowSelection {
        let (mut runs, mut next) = (Vec::<RowSelector>::new(), 0);
        for position in self.positions.iter().take_while(|row| *row < self.of_rows) {
            match runs.last_mut() {
                Some(deleted) if position == next => deleted.row_count += 1,
                _ => runs.extend([
                    RowSelector::select((position - next) as usize),
                    RowSelector::skip(1),
                ]),
            }
            next = position + 1;
        }
        runs.push(RowSelector::select((self.of_rows - next) as usize));
        runs.into()
    }
}

/// Reads the `length` bytes at `offset`: a deletion vector between its size and its checksum.
pub(crate) async fn read_vector(
    storage: &Storage,
    file: &Address,
    (offset, length): (i64, i64),
    count: u64,
) -> Result<RoaringTreemap> {
    let (Ok(start), Ok(length @ 8..)) = (u64::try_from(offset), u64::try_from(length)) else {
        return exec_err!("The log gives a deletion vector in {file} an impossible place");
    };
    let framed = storage.read_range(file, start..start + length).await?;
    let (vector, checksum) = framed[4..].split_at(framed.len() - 8);
    if crc32fast::hash(vector).to_be_bytes() != checksum {
        return exec_err!("The deletion vector at byte {offset} of {file} fails its checksum");
    }
    decode_vector(vector, count).map_err(|error| file.unreadable(error))
}

/// `count` is the number of deleted rows by the log, from which `count(*)` is answered.
pub(crate) fn decode_vector(vector: &[u8], count: u64) -> Result<RoaringTreemap> {
    let Some(bitmap) = vector.strip_prefix(&MAGIC) else {
        return exec_err!("A deletion vector is not a portable Roaring bitmap");
    };
    let positions = RoaringTreemap::deserialize_from(bitmap)
        .map_err(|error| exec_datafusion_err!("A deletion vector is damaged: {error}"))?;
    match positions.len() {
        found if found == count => Ok(positions),
        found => exec_err!("A deletion vector has {found} rows, but the log says {count}"),
    }
}
