//! How many bytes a scan may hold now.

use std::time::Duration;

use crate::policy::TUNING;

/// `max_memory = auto`: a few times what the link carries in a round trip, as far as the
/// partitions can decode it. A link with room then delivers more, which raises this.
pub(crate) fn automatic_limit(link: f64, latency: Duration, partitions: usize) -> u64 {
    let time = (latency * TUNING.round_trips_to_fill).min(TUNING.link_time);
    let useful =
        ((link * time.as_secs_f64()) as u64).min(TUNING.memory_per_partition * partitions as u64);
    useful.max(TUNING.least_memory)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Grant {
    /// What all scans together may hold: `max_memory`, or less in a limited pool.
    pub(crate) ceiling: u64,
    pub(crate) max_memory: u64,
    /// What the other scans hold.
    pub(crate) others: u64,
    /// What operators hold of a limited pool.
    pub(crate) operators: u64,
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
    fn the_automatic_limit_follows_the_link_and_the_partitions() {
        let limit =
            |link, ms, partitions| automatic_limit(link, Duration::from_millis(ms), partitions);
        assert_eq!(limit(3e9, 30, 64), 360_000_000);
        assert_eq!(limit(3e9, 30, 2), TUNING.least_memory);
        assert_eq!(limit(1e8, 1000, 64), TUNING.least_memory);
    }

    #[test]
    fn waiting_scans_leave_room_for_small_ones_and_for_decoders() {
        let grant = |others| Grant {
            ceiling: 100 * MIB,
            max_memory: 100 * MIB,
            others: others * MIB,
            operators: 0,
            active_scans: 1,
        };
        assert!(grant(40).allows(10 * MIB, false) && !grant(41).allows(10 * MIB, false));
        assert!(grant(74).allows(MIB, false) && !grant(75).allows(MIB, false));
        assert!(grant(75).allows(25 * MIB, true) && !grant(76).allows(25 * MIB, true));
    }
}
