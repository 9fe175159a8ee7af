//! Reuses the large buffers that other threads have freed.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use libmimalloc_sys::mi_collect;

/// Above this size, a block has one of mimalloc's pages to itself.
const LARGE: usize = 64 << 10;

/// The bytes of large blocks that a thread allocates between two collections.
const COLLECT_EVERY: usize = 8 << 20;

thread_local! {
    static UNCOLLECTED: Cell<usize> = const { Cell::new(0) };
}

/// mimalloc, with a bound on what a thread keeps of the blocks that others free.
///
/// By itself, mimalloc takes those back on every hundredth allocation of a page.
/// A thread that only reads files would keep a hundred requests' buffers.
pub struct MiMalloc;

#[inline]
fn collect_before(size: usize) {
    if size <= LARGE {
        return;
    }
    let mut uncollected = UNCOLLECTED.get().saturating_add(size);
    if uncollected >= COLLECT_EVERY {
        // SAFETY: any thread may collect its own heap at any time.
        unsafe { mi_collect(false) };
        uncollected = 0;
    }
    UNCOLLECTED.set(uncollected);
}

// SAFETY: each method passes its arguments, and its caller's promises, on to mimalloc.
unsafe impl GlobalAlloc for MiMalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        collect_before(layout.size());
        unsafe { mimalloc::MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        collect_before(layout.size());
        unsafe { mimalloc::MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        collect_before(size);
        unsafe { mimalloc::MiMalloc.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { mimalloc::MiMalloc.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::ptr::with_exposed_provenance_mut;
    use std::thread;

    use super::*;

    const BUFFERS: usize = 90;
    const LAYOUT: Layout = Layout::new::<[u8; 2 << 20]>();

    /// Allocates buffers on a new thread, and frees each on another before the next.
    fn distinct_addresses(allocate: fn() -> *mut u8) -> usize {
        let pass_on = move |_| {
            let address = allocate().expose_provenance();
            assert_ne!(address, 0);
            let free =
                move || unsafe { MiMalloc.dealloc(with_exposed_provenance_mut(address), LAYOUT) };
            thread::spawn(free).join().unwrap();
            address
        };
        let reader = thread::spawn(move || (0..BUFFERS).map(pass_on).collect::<HashSet<_>>());
        reader.join().unwrap().len()
    }

    #[test]
    fn buffers_that_another_thread_frees_are_reused() {
        let ways: [fn() -> *mut u8; 3] = [
            || unsafe { MiMalloc.alloc(LAYOUT) },
            || unsafe { MiMalloc.alloc_zeroed(LAYOUT) },
            || unsafe {
                let byte = Layout::new::<u8>();
                MiMalloc.realloc(MiMalloc.alloc(byte), byte, LAYOUT.size())
            },
        ];
        for allocate in ways {
            let addresses = distinct_addresses(allocate);
            assert!(addresses <= 16, "{addresses} addresses");
        }
        // If this fails, mimalloc no longer needs the wrapper.
        let plain = distinct_addresses(|| unsafe { mimalloc::MiMalloc.alloc(LAYOUT) });
        assert!(plain > BUFFERS / 2, "{plain} addresses");
    }
}
