//! `readahead.cache = auto`.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::policy::TUNING;

/// A share of the machine's memory, or of what the process's control group allows.
/// 0 where the system doesn't tell.
pub(super) fn automatic() -> u64 {
    let Ok(mut system) = System::new() else {
        return 0;
    };
    system.refresh_memory();
    let own_group = sysinfo::get_current_pid().ok().and_then(|pid| {
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
        system.process(pid)?.cgroup_limits()
    });
    let group = own_group.or_else(|| system.cgroup_limits());
    let allowed = group.map_or(u64::MAX, |group| group.total_memory);
    system.total_memory().min(allowed) / TUNING.cache_parts
}
