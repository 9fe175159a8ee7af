//! How many bytes a scan may hold now.

use crate::policy::TUNING;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Grant {
    /// What all scans together may hold: `max_memory`, or less in a limited pool.
    pub(crate) ceiling: u64,
    pub(crate) max_memory: u64,
    /// What the other scans hold.
    pub(crate) others: u64,
    /// The scans that decode, among which the ceiling is divided.
    pub(crate) active_scans: usize,
}

impl Grant {
    pub(crate) fn share(&self) -> u64 {
        self.ceiling / self.active_scans.max(1) as u64
    }

    /// Whether the scan may hold `bytes` in all. Scans that wait for a join's build
    /// side must leave room for that side, and the large ones among them for the small.
    pub(crate) fn allows(&self, bytes: u64, is_decoding: bool) -> bool {
        let most = match self.max_memory {
            all if is_decoding => all,
            all if bytes <= TUNING.small_request => all / 4 * 3,
            all => all / 2,
        };
        self.others + bytes <= most.min(self.ceiling)
    }

    /// Whether the pool, not `max_memory`, is what holds read-ahead back.
    pub(crate) fn is_pool_short(&self) -> bool {
        self.ceiling < self.max_memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::MIB;

    #[test]
    fn waiting_scans_leave_room_for_small_ones_and_for_decoders() {
        let grant = |others| Grant {
            ceiling: 100 * MIB,
            max_memory: 100 * MIB,
            others: others * MIB,
            active_scans: 1,
        };
        assert!(grant(40).allows(10 * MIB, false) && !grant(41).allows(10 * MIB, false));
        assert!(grant(74).allows(MIB, false) && !grant(75).allows(MIB, false));
        assert!(grant(75).allows(25 * MIB, true) && !grant(76).allows(25 * MIB, true));
    }
}
