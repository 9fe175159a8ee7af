//! The shell, run as a user runs it.

#[cfg(unix)]
mod descriptors;
mod hosts;
mod manual;
mod servers;
mod session;
mod settings;
mod store;
