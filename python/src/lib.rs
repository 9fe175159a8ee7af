//! `datafusion_readahead._native`. The package's Python files give it its public face.

mod error;
mod import;
mod params;
mod preview;
mod process;
mod result;
mod session;
mod stream;
mod wait;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Only this library uses it. Arrow's buffers come back here to be freed.
#[global_allocator]
static ALLOCATOR: readahead_allocator::MiMalloc = readahead_allocator::MiMalloc;

/// Runs the shell, and returns its exit status.
#[pyfunction]
fn shell(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| datafusion_readahead_cli::run_shell(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    readahead_allocator::keep_freed_memory();
    readahead_allocator::grow_descriptor_table();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_class::<result::QueryResult>()?;
    module.add_function(wrap_pyfunction!(shell, module)?)
}
