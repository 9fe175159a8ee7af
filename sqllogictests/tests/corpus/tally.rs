//! The counts of a run, and its verdict. A record counts once, however many policies ran it.

use std::fmt;

use crate::shared::setup::{Activity, Setup};

/// With fewer, the corpus has stopped testing what it is here for.
const MIN_SCANNED_PARQUET: usize = 500;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) equal: usize,
    /// How many of the equal records scanned Parquet.
    pub(crate) scanned_parquet: usize,
    pub(crate) differences: Vec<String>,
    /// Those that `known` lists.
    pub(crate) on_purpose: usize,
    pub(crate) unstable: usize,
    pub(crate) lacking_data: usize,
    /// Records that fail alike with and without the extension, where the corpus expects rows.
    pub(crate) failing_in_stock: usize,
    pub(crate) expected_in_stock: usize,
    pub(crate) expected_with_extension: usize,
    pub(crate) notes: Vec<String>,
    activity: Vec<(Setup, Activity)>,
}

impl Tally {
    pub(crate) fn add_activity(&mut self, setup: Setup, activity: Activity) {
        match self.activity.iter_mut().find(|(known, _)| *known == setup) {
            Some((_, sum)) => sum.add(activity),
            None => self.activity.push((setup, activity)),
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.equal += other.equal;
        self.scanned_parquet += other.scanned_parquet;
        self.differences.extend(other.differences);
        self.on_purpose += other.on_purpose;
        self.unstable += other.unstable;
        self.lacking_data += other.lacking_data;
        self.failing_in_stock += other.failing_in_stock;
        self.expected_in_stock += other.expected_in_stock;
        self.expected_with_extension += other.expected_with_extension;
        for (setup, activity) in other.activity {
            self.add_activity(setup, activity);
        }
    }

    /// Prints the counts, and returns whether the run passed.
    pub(crate) fn report(&self, files: usize, ran_all_parquet_files: bool) -> bool {
        let mut passed = self.differences.is_empty();
        for &(setup, activity) in &self.activity {
            println!(
                "{setup}: {} requests, {} bytes ahead, {} row groups streamed",
                activity.requests, activity.bytes_ahead, activity.streamed_row_groups
            );
            if ran_all_parquet_files && !activity.fits(setup) {
                println!("FAILED: these metrics don't show that `{setup}` was in force");
                passed = false;
            }
        }
        if ran_all_parquet_files && self.scanned_parquet < MIN_SCANNED_PARQUET {
            println!("FAILED: fewer than {MIN_SCANNED_PARQUET} equal records scanned Parquet");
            passed = false;
        }
        println!(
            "{files} files; skipped: {} records lack their data, {} fail in stock DataFusion too",
            self.lacking_data, self.failing_in_stock
        );
        println!(
            "as the corpus itself expects: {} records with the extension, {} without",
            self.expected_with_extension, self.expected_in_stock
        );
        println!("corpus: {self}");
        passed
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} equal, {} differ, {} differ on purpose, {} skipped, {} unstable, {} scanned parquet",
            self.equal,
            self.differences.len(),
            self.on_purpose,
            self.lacking_data + self.failing_in_stock,
            self.unstable,
            self.scanned_parquet
        )
    }
}
