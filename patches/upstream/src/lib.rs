//! Brings upstream's published crates into a build script's `OUT_DIR`.
//!
//! The repository holds diffs, never upstream's source. `crates.txt` pins the
//! releases that the diffs apply to.

mod archive;
mod patch;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use archive::Release;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Unpacks the pinned release of `name` as published, and returns its folder.
///
/// Stops the build on failure.
pub fn unpack(name: &str) -> PathBuf {
    or_stop(name, || Release::pinned(name)?.unpack(&out_dir()?))
}

/// Unpacks `name` and applies its patches, for a shim whose `lib.rs` is
/// `include!(env!("UPSTREAM_ROOT"))`. `root` is upstream's crate root.
///
/// Stops the build on failure.
pub fn build_shim(name: &str, root: &str) {
    or_stop(name, || {
        let release = Release::pinned(name)?;
        let source = release.unpack(&out_dir()?)?;
        // Relative to the shim, where cargo runs its build script. An absolute path would
        // outlive a move of the checkout, or lead to another one on the same target folder.
        let patches = Path::new("../..").join(release.patches);
        println!("cargo::rerun-if-changed={}", patches.display());
        patch::apply_all(&patches, release.folder, &source)?;
        let root = source.join(root);
        fs::write(&root, without_inner_attributes(&fs::read_to_string(&root)?))?;
        println!("cargo::rustc-env=UPSTREAM_ROOT={}", root.display());
        Ok(())
    })
}

fn out_dir() -> Result<PathBuf> {
    Ok(env::var_os("OUT_DIR")
        .ok_or("not in a build script")?
        .into())
}

fn or_stop<T>(name: &str, step: impl FnOnce() -> Result<T>) -> T {
    step().unwrap_or_else(|error| {
        eprintln!("error: cannot prepare the source of {name}: {error}");
        process::exit(1)
    })
}

/// `include!` refuses `//!` and `#![..]`. Blanking them keeps the line numbers.
fn without_inner_attributes(source: &str) -> String {
    let mut in_attribute = false;
    let lines = source.lines().map(|line| {
        let blank = in_attribute || line.starts_with("#![") || line.starts_with("//!");
        in_attribute = (in_attribute || line.starts_with("#![")) && !line.ends_with(']');
        if blank { "" } else { line }
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn inner_attributes_become_blank_lines() {
        let source = "//! Docs\n#![doc(\n  a = \"b\"\n)]\n#![deny(x)]\n#[cfg(test)]\nmod a;";
        assert_eq!(
            super::without_inner_attributes(source),
            "\n\n\n\n\n#[cfg(test)]\nmod a;"
        );
    }
}
