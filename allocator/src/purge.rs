//! How long freed memory stays with the process.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

/// `mi_option_purge_delay`, which the binding does not name.
const PURGE_DELAY: mi_option_t = 15;

/// mimalloc keeps whole segments ten times as long, so large buffers last ten seconds.
const PURGE_DELAY_MS: c_long = 1000;

/// Keeps freed memory from one query to the next, unless `MIMALLOC_PURGE_DELAY` is set.
///
/// With the default of 10 ms, buffers go back to the kernel while a scan waits,
/// and the kernel clears them again for the next reply. Call this before any thread starts.
pub fn keep_freed_memory() {
    // SAFETY: stores an integer in mimalloc's option table, which no other thread reads yet.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) }
}

#[cfg(test)]
mod tests {
    use std::ffi::{CStr, c_char, c_void};
    use std::ptr;
    use std::sync::Mutex;

    use libmimalloc_sys::mi_register_output;

    use super::*;

    static OUTPUT: Mutex<String> = Mutex::new(String::new());

    unsafe extern "C" {
        fn mi_options_print();
    }

    unsafe extern "C" fn record(text: *const c_char, _: *mut c_void) {
        // SAFETY: mimalloc passes a C string.
        let text = unsafe { CStr::from_ptr(text) };
        OUTPUT.lock().unwrap().push_str(&text.to_string_lossy());
    }

    /// An option's number can change with mimalloc's version; its name doesn't.
    #[test]
    fn the_option_that_is_set_is_the_purge_delay() {
        let expected = std::env::var("MIMALLOC_PURGE_DELAY").unwrap_or("1000".to_owned());
        keep_freed_memory();
        // SAFETY: `record` ignores its argument, and no other test makes mimalloc print.
        unsafe {
            mi_register_output(Some(record), ptr::null_mut());
            mi_options_print();
        }
        let output = OUTPUT.lock().unwrap();
        let line = format!("'purge_delay': {expected} ");
        assert!(output.contains(&line), "{output}");
    }
}
