//! The shell's program.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: readahead_allocator::MiMalloc = readahead_allocator::MiMalloc;

fn main() -> ExitCode {
    readahead_allocator::keep_freed_memory();
    datafusion_readahead_cli::run_shell(std::env::args_os()).into()
}
