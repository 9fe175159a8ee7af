//! Decides when a partition takes the next file from those that its siblings could steal.

use super::{Action, Conditions, Partition, ReadHint, ScheduledFile, Scheduler, is_drained};
use crate::policy::{MIB, TUNING};

pub(super) struct Claims {
    partition: Partition,
    /// The files that it has opened or claimed.
    taken: usize,
    /// The most that it may have taken by now.
    allowed: usize,
    /// The planned bytes and the footer's size of the latest file.
    latest: Option<(u64, u64)>,
    /// What is left of the window for more files.
    room: u64,
}

impl Claims {
    pub(super) fn new(partition: Partition) -> Self {
        let allowed = match partition.has_limit || partition.read_hint == ReadHint::TopK {
            true => 1,
            false if is_drained(partition.read_hint) => usize::MAX,
            false => TUNING.files_ahead_per_file,
        };
        Self {
            partition,
            taken: 0,
            allowed,
            latest: None,
            room: 0,
        }
    }

    pub(super) fn record_plan(&mut self, bytes: u64, footer: u64) {
        self.latest = Some((bytes, footer));
    }

    pub(super) fn is_unmeasured(&self) -> bool {
        self.latest.is_none()
    }

    /// A guess at what the scan will read of a file that has no plan yet.
    pub(super) fn likely_bytes(&self, file: &ScheduledFile) -> u64 {
        self.latest.map_or(MIB, |(bytes, _)| bytes).min(file.size)
    }

    fn overhead_per_file(&self) -> u64 {
        let footer = self.latest.map_or(0, |(_, footer)| footer);
        footer.max(TUNING.smallest_file)
    }
}

impl Scheduler {
    fn waiting_files(&self) -> usize {
        self.files.len() - self.files.iter().take_while(|file| file.is_open).count()
    }

    /// Claims files while they are likely to fit in `room`.
    pub(super) fn claim_files(&mut self, room: u64, conditions: &Conditions) {
        let overhead = self.waiting_files() as u64 * self.claims.overhead_per_file();
        self.claims.room = room.saturating_sub(overhead);
        self.claim_next(conditions);
    }

    fn claim_next(&mut self, conditions: &Conditions) {
        let (claims, unclaimed) = (&self.claims, conditions.unclaimed_files);
        let is_fair = claims.taken < claims.partition.files
            || (self.waiting_files() + 1) * claims.partition.siblings <= unclaimed;
        let may_claim = is_fair && claims.room > 0 && claims.taken < claims.allowed;
        if may_claim && unclaimed > 0 && self.strategy.opens_files_early() {
            self.actions.push(Action::OpenNext);
        }
    }

    pub(super) fn claimed(&mut self, mut file: ScheduledFile, conditions: &Conditions) {
        let claims = &mut self.claims;
        let cost = claims.likely_bytes(&file) + claims.overhead_per_file();
        claims.room = claims.room.saturating_sub(cost);
        claims.taken += 1;
        file.is_previewing = true;
        self.files.push_back(file);
        self.claim_next(conditions);
    }

    /// `claimed` is the file's position, if it was claimed.
    pub(super) fn opened(&mut self, file: ScheduledFile, claimed: Option<usize>) {
        let at = claimed.unwrap_or_else(|| {
            let at = self.files.len() - self.waiting_files();
            self.claims.taken += 1;
            self.files.insert(at, file);
            at
        });
        self.files[at].is_open = true;
    }

    pub(super) fn closed(&mut self, at: usize) {
        let Some(mut file) = self.files.remove(at) else {
            return;
        };
        if file.is_planned {
            file.schedule
                .finish_current(&mut file.buffer, &mut self.window);
        }
        self.window.record_abandoned(file.buffer.want_only([]));
        self.actions.append(&mut file.buffer.cancelled);
        // A file that was pruned says that the next may be too.
        let allowed = if file.is_planned {
            TUNING.files_ahead_per_file
        } else {
            1
        };
        self.claims.allowed = self.claims.allowed.saturating_add(allowed);
    }
}
