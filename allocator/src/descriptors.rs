//! Each request in flight is a socket.

/// About twice the requests that read-ahead sends to a store at once.
const SOCKETS: u64 = 2048;

/// Raises the soft limit on file descriptors, and grows the kernel's table of them.
///
/// Linux doubles that table as it fills. Once a process has threads, each doubling stops
/// its new connections for some 20 ms, so call this before any thread starts.
/// If either step fails, read-ahead makes do with what there is.
pub fn make_room_for_sockets() {
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    grow_descriptor_table();
}

/// The second step of [`make_room_for_sockets`], for a library, which leaves the limit to its host.
pub fn grow_descriptor_table() {
    let limit = rlimit::increase_nofile_limit(0).unwrap_or(0);
    let highest = limit.min(SOCKETS).saturating_sub(1) as i32;
    #[cfg(unix)]
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest));
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_table_grows_and_no_descriptor_stays_open() {
        make_room_for_sockets();
        let wanted = rlimit::Resource::NOFILE.get_soft().unwrap().min(SOCKETS);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:"));
        assert!(size.unwrap().trim().parse::<u64>().unwrap() >= wanted);
        assert!(!std::fs::exists(format!("/proc/self/fd/{}", wanted - 1)).unwrap());
    }
}
