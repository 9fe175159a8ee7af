//! Keeps a forked child away from what it has inherited.

use std::{mem, process};

use pyo3::PyResult;

use crate::error::Error;

pub(crate) const INHERITED: &str =
    "A session and its results can't be used after fork: create a new Session in this process";

/// A value that only the process which made it may use or drop.
///
/// A child has none of the threads, and shares the sockets and spill files with its parent.
pub(crate) struct ProcessBound<T> {
    value: Option<T>,
    owner: u32,
}

impl<T> ProcessBound<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: Some(value),
            owner: process::id(),
        }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.owner == process::id());
        value.ok_or_else(|| Error::new_err(INHERITED))
    }

    pub(crate) fn get_mut(&mut self) -> PyResult<&mut T> {
        let value = self.value.as_mut().filter(|_| self.owner == process::id());
        value.ok_or_else(|| Error::new_err(INHERITED))
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.owner != process::id() {
            mem::forget(self.value.take());
        }
    }
}
