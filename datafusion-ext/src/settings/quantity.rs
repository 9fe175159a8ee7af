//! Numbers with a unit, as people type them.

use std::ops::RangeInclusive;

use datafusion::common::{DataFusionError, Result, config_datafusion_err};

pub(super) struct Quantity {
    /// The first unit that divides a value is the one that displays it.
    units: &'static [(&'static str, u64)],
    expected: &'static str,
}

pub(super) const BYTES: Quantity = Quantity {
    units: &[
        ("TiB", 1 << 40),
        ("TB", 1_000_000_000_000),
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("KB", 1_000),
        ("B", 1),
        ("", 1),
        // As in `datafusion.runtime.memory_limit`.
        ("K", 1 << 10),
        ("M", 1 << 20),
        ("G", 1 << 30),
        ("T", 1 << 40),
    ],
    expected: "a size such as 20MB, 64MiB or 1000000",
};

pub(super) const MICROSECONDS: Quantity = Quantity {
    units: &[("s", 1_000_000), ("ms", 1_000), ("us", 1)],
    expected: "a time such as 500us, 2ms or 1s",
};

pub(super) const COUNT: Quantity = Quantity {
    units: &[("", 1)],
    expected: "a whole number",
};

/// Reads a size as the `readahead.*` settings do: `20MB` is decimal, `64MiB` and `64M` are binary.
pub fn parse_size(text: &str) -> Result<u64> {
    let size = BYTES.read(text.trim()).filter(|size| *size < u64::MAX);
    size.ok_or_else(|| config_datafusion_err!("Invalid size '{text}': expected {}", BYTES.expected))
}

impl Quantity {
    pub(super) fn parse(&self, key: &str, text: &str, valid: RangeInclusive<u64>) -> Result<u64> {
        let value = self.read(text.trim()).filter(|value| valid.contains(value));
        value.ok_or_else(|| {
            config_datafusion_err!(
                "Invalid readahead.{key} '{text}': expected {}, from {} to {}",
                self.expected,
                self.display(*valid.start()),
                self.display(*valid.end())
            )
        })
    }

    /// `None` for `word`.
    pub(super) fn parse_or(
        &self,
        word: &str,
        key: &str,
        text: &str,
        valid: RangeInclusive<u64>,
    ) -> Result<Option<u64>> {
        if text.trim().eq_ignore_ascii_case(word) {
            return Ok(None);
        }
        self.parse(key, text, valid)
            .map(Some)
            .map_err(|error| match error {
                DataFusionError::Configuration(message) => {
                    config_datafusion_err!("{message}, or '{word}'")
                }
                other => other,
            })
    }

    fn read(&self, text: &str) -> Option<u64> {
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
        if number == 0.0 && unit.is_empty() {
            return Some(0);
        }
        let mut units = self.units.iter();
        let &(_, scale) = units.find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
        (scale > 1 || number.fract() == 0.0).then_some((number * scale as f64).round() as u64)
    }

    pub(super) fn display(&self, value: u64) -> String {
        let mut units = self.units.iter();
        match units.find(|(_, scale)| value >= *scale && value.is_multiple_of(*scale)) {
            Some((name, scale)) => format!("{}{name}", value / scale),
            None => value.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes, shown) in [
            ("20MB", 20_000_000, "20MB"),
            (" 20 mb\r\n", 20_000_000, "20MB"),
            ("20\u{a0}Mb", 20_000_000, "20MB"),
            ("64MiB", 64 << 20, "64MiB"),
            ("64m", 64 << 20, "64MiB"),
            ("1.5gib", 3 << 29, "1536MiB"),
            ("1000000", 1_000_000, "1MB"),
            ("1001", 1001, "1001B"),
            ("0", 0, "0"),
        ] {
            assert_eq!(BYTES.read(text.trim()), Some(bytes), "{text}");
            assert_eq!(BYTES.display(bytes), shown);
            assert_eq!(BYTES.read(shown), Some(bytes));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let huge = "9".repeat(400);
        for text in [
            "", "MB", "-1", "1.5", "1,000", "1e3", "NaN", "20 MBs", "1.2.3MB", &huge,
        ] {
            assert!(BYTES.parse("budget", text, 0..=1 << 40).is_err(), "{text}");
        }
        assert_eq!(MICROSECONDS.read("5"), None);
        assert_eq!(COUNT.read("5MB"), None);
    }
}
