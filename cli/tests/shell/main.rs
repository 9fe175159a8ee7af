//! The shell, run as a user runs it.

#[cfg(unix)]
mod descriptors;
mod hosts;
mod manual;
mod scripts;
mod servers;
mod session;
mod settings;
mod sql;
mod store;
mod summary;
mod urls;
