//! Shares the process's file descriptors among its stores.
//!
//! Each request in flight is a socket, which then idles in its client's pool. We
//! can't close those, so what counts is the most that a store has had lately.

use std::time::Duration;

/// How long `object_store`'s HTTP client keeps an idle socket.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(90);
/// The lowest limit in common use, macOS's. Stock may need all of it for the files
/// that a query writes or spills.
const SMALL_LIMIT: usize = 256;

/// The descriptors that are not open now, if they are limited.
#[cfg(unix)]
pub(super) fn unused() -> Option<usize> {
    let limit = usize::try_from(rlimit::Resource::NOFILE.get_soft().ok()?).ok()?;
    let open = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
    Some(limit.saturating_sub(open))
}

#[cfg(not(unix))]
pub(super) fn unused() -> Option<usize> {
    None
}

/// The sockets that one store may have, given the `unused` descriptors, its `own`
/// sockets, and those of each of the `others` that is in use.
pub(super) fn share(unused: usize, own: usize, others: &[usize]) -> usize {
    let taken: usize = others.iter().sum();
    let available = unused.saturating_add(own + taken);
    // Half, because the client opens a socket for a request even if one falls idle first.
    let all = (available / 8).max(available.saturating_sub(SMALL_LIMIT) / 2);
    let fair = all / (others.len() + 1);
    fair.min(all.saturating_sub(taken)).max(own.min(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_limit_is_left_to_the_query() {
        assert_eq!(share(248, 0, &[]), 31);
        assert_eq!(share(1024, 0, &[]), 384);
    }

    #[test]
    fn idle_sockets_of_other_stores_count() {
        assert_eq!(share(1024 - 100, 0, &[100]), 192);
        assert_eq!(share(1024 - 380, 0, &[380]), 4);
        assert_eq!(share(1024 - 384, 380, &[4]), 380);
    }
}
