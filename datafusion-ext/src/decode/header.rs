//! Reads sizes and counts from a page header.
//!
//! `parquet` keeps its headers private, and allocates what they ask for before
//! anyone can check it. The encoding is Thrift's compact protocol.

const MAX_DEPTH: usize = 8;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const STRUCT: u8 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Header {
    /// The length of the header itself.
    pub(super) length: u64,
    pub(super) compressed_size: u64,
    pub(super) uncompressed_size: u64,
    pub(super) kind: PageKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PageKind {
    Dictionary {
        values: u64,
    },
    /// Its values are rows only if the column is not repeated.
    DataV1 {
        values: u64,
    },
    DataV2 {
        rows: u64,
        values: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unreadable {
    /// More bytes may complete it.
    Truncated,
    Invalid,
}

type Result<T> = std::result::Result<T, Unreadable>;

/// The first three `i32` fields of a struct, by field id, where they are not negative.
type IntFields = [Option<u64>; 4];

impl Header {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let mut input = Input(bytes);
        let mut nested = [IntFields::default(); 9];
        let [_, page_type, uncompressed_size, compressed_size] =
            input.read_struct(&mut nested, 0)?;
        let kind = match page_type {
            Some(0) => nested[5][1].map(|values| PageKind::DataV1 { values }),
            Some(2) => nested[7][1].map(|values| PageKind::Dictionary { values }),
            Some(3) => (nested[8][3].zip(nested[8][1]))
                .map(|(rows, values)| PageKind::DataV2 { rows, values }),
            _ => None,
        };
        Ok(Self {
            length: (bytes.len() - input.0.len()) as u64,
            compressed_size: compressed_size.ok_or(Unreadable::Invalid)?,
            uncompressed_size: uncompressed_size.ok_or(Unreadable::Invalid)?,
            kind: kind.ok_or(Unreadable::Invalid)?,
        })
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> Result<u8> {
        self.0
            .split_off_first()
            .copied()
            .ok_or(Unreadable::Truncated)
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        let length = usize::try_from(length).map_err(|_| Unreadable::Invalid)?;
        self.0
            .split_off(..length)
            .map(drop)
            .ok_or(Unreadable::Truncated)
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Unreadable::Invalid)
    }

    /// `None` if it is negative or no `i32`.
    fn count(&mut self) -> Result<Option<u64>> {
        let zigzag = self.varint()?;
        Ok((zigzag % 2 == 0 && zigzag <= u64::from(u32::MAX)).then_some(zigzag / 2))
    }

    /// Fills `nested`, by field id, from the structs within this one.
    fn read_struct(&mut self, nested: &mut [IntFields], depth: usize) -> Result<IntFields> {
        let (mut counts, mut id) = (IntFields::default(), 0);
        loop {
            let field = self.byte()?;
            id = match field >> 4 {
                0 if field == 0 => return Ok(counts),
                0 => self.count()?.ok_or(Unreadable::Invalid)? as usize,
                delta => id + usize::from(delta),
            };
            match field & 0x0f {
                TRUE | FALSE => {}
                BYTE => self.skip(1)?,
                DOUBLE => self.skip(8)?,
                I32 if id < counts.len() => counts[id] = self.count()?,
                I16 | I32 | I64 => self.varint().map(drop)?,
                BINARY => self.varint().and_then(|length| self.skip(length))?,
                STRUCT if depth < MAX_DEPTH => {
                    let inner = self.read_struct(&mut [], depth + 1)?;
                    if let Some(slot) = nested.get_mut(id) {
                        *slot = inner;
                    }
                }
                // No page header has a list or a map.
                _ => return Err(Unreadable::Invalid),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A V1 page of 3 values, 100 bytes or 64 compressed, with a two-byte statistic.
    const V1: &[u8] = &[
        0x15, 0, 0x15, 200, 1, 0x15, 128, 1, 0x2c, 0x15, 6, 0x15, 0, 0x3c, 0x18, 2, 7, 7, 0, 0, 0,
    ];

    #[test]
    fn reads_sizes_and_stops_at_the_body() {
        let header = Header {
            length: V1.len() as u64,
            compressed_size: 64,
            uncompressed_size: 100,
            kind: PageKind::DataV1 { values: 3 },
        };
        assert_eq!(Header::parse(&[V1, &[0xff; 4]].concat()), Ok(header));
    }

    #[test]
    fn every_prefix_is_truncated() {
        for length in 0..V1.len() {
            assert_eq!(Header::parse(&V1[..length]), Err(Unreadable::Truncated));
        }
    }

    #[test]
    fn negative_sizes_and_endless_nesting_are_invalid() {
        let mut negative = V1.to_vec();
        negative[3] = 201;
        assert_eq!(Header::parse(&negative), Err(Unreadable::Invalid));
        assert_eq!(Header::parse(&[0x1c; 1000]), Err(Unreadable::Invalid));
    }
}
