//! Guesses how much of a file's end to ask for, from the footers of the files before it.

use crate::policy::TUNING;

#[derive(Debug, Default)]
pub(super) struct Guess {
    /// What the latest files needed, and the largest of those files.
    learned: Option<(u64, u64)>,
}

impl Guess {
    pub(super) fn has_learned(&self) -> bool {
        self.learned.is_some()
    }

    pub(super) fn learn(&mut self, needed: u64, file_size: u64) {
        let (before, largest) = self.learned.unwrap_or_default();
        // One odd file is soon forgotten.
        self.learned = Some((needed.max(before - before / 16), largest.max(file_size)));
    }

    pub(super) fn length(&self, file_size: u64) -> u64 {
        let by_size = file_size / 16;
        let length = match self.learned {
            Some((needed, largest)) if file_size / 2 <= largest => needed + needed / 8,
            Some((needed, _)) => needed.max(by_size),
            None => by_size,
        };
        length.max(TUNING.smallest_footer_read)
    }
}

/// Whether a page index of `length` is read with the footer, so that every later query has it.
/// Otherwise a scan fetches the part for its own columns.
pub(super) fn is_index_small(length: u64, file_size: u64, hint: u64) -> bool {
    length
        <= (file_size / 64)
            .max(TUNING.smallest_footer_read)
            .min(4 * hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_footers_of_files_of_its_size() {
        let mut guess = Guess::default();
        assert_eq!(guess.length(1_600_000), 100_000);
        guess.learn(160_000, 1_000_000);
        assert_eq!(guess.length(1_600_000), 180_000);
        assert_eq!(guess.length(16_000_000), 1_000_000);
        (0..60).for_each(|_| guess.learn(1000, 1_000_000));
        assert_eq!(guess.length(1_600_000), TUNING.smallest_footer_read);
    }
}
