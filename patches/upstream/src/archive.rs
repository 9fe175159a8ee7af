//! Finds, verifies and unpacks a published `.crate` archive.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};

use crate::Result;

/// A folder of `.crate` files, for builds that have neither network nor cargo's cache.
const ARCHIVES_VARIABLE: &str = "READAHEAD_CRATE_ARCHIVES";

/// One line of `crates.txt`.
pub(crate) struct Release {
    name: &'static str,
    version: &'static str,
    sha256: &'static str,
    /// The crate's folder in the patches: for the series, as in apache/datafusion.
    pub(crate) folder: &'static str,
    /// `series` or `ports`.
    pub(crate) patches: &'static str,
}

impl Release {
    pub(crate) fn pinned(wanted: &str) -> Result<Self> {
        for line in include_str!("../crates.txt").lines() {
            if let [name, version, sha256, folder, patches] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && name == wanted
            {
                return Ok(Self {
                    name,
                    version,
                    sha256,
                    folder,
                    patches,
                });
            }
        }
        Err("it is not listed in patches/upstream/crates.txt".into())
    }

    /// Unpacks afresh into `out/<name>`.
    pub(crate) fn unpack(&self, out: &Path) -> Result<PathBuf> {
        println!("cargo::rerun-if-env-changed={ARCHIVES_VARIABLE}");
        if self.find_archive().is_none() {
            self.download(out)?;
        }
        let path = self.find_archive().ok_or_else(|| {
            format!(
                "{}.crate is not in cargo's cache; put it in a folder and name that in {ARCHIVES_VARIABLE}",
                self.stem()
            )
        })?;
        let archive = fs::read(&path)?;
        self.verify(&archive)
            .map_err(|error| format!("{}: {error}", path.display()))?;

        let source = out.join(self.name);
        if source.exists() {
            fs::remove_dir_all(&source)?;
        }
        tar::Archive::new(GzDecoder::new(&archive[..])).unpack(out)?;
        fs::rename(out.join(self.stem()), &source)?;
        Ok(source)
    }

    fn stem(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }

    fn verify(&self, archive: &[u8]) -> Result<()> {
        let digest = Sha256::digest(archive);
        let found: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        if found != self.sha256 {
            return Err(format!("its SHA-256 is {found}, not {}", self.sha256).into());
        }
        Ok(())
    }

    fn find_archive(&self) -> Option<PathBuf> {
        let cargo_home = env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cargo")));
        let registries = cargo_home
            .and_then(|home| fs::read_dir(home.join("registry/cache")).ok())
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.path()));
        env::var_os(ARCHIVES_VARIABLE)
            .map(PathBuf::from)
            .into_iter()
            .chain(registries)
            .map(|folder| folder.join(format!("{}.crate", self.stem())))
            .find(|path| path.is_file())
    }

    /// Has cargo download the archive, so that the user's mirrors and proxies apply.
    fn download(&self, out: &Path) -> Result<()> {
        // Its own workspace keeps cargo from answering with our shim of the same name.
        let scratch = out.join("download");
        fs::create_dir_all(&scratch)?;
        fs::write(
            scratch.join("Cargo.toml"),
            "[workspace]\nresolver = \"3\"\n",
        )?;
        let output = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
            .args(["info", "--registry", "crates-io"])
            .arg(format!("{}@{}", self.name, self.version))
            .current_dir(&scratch)
            .output()?;
        if !output.status.success() {
            let reason = String::from_utf8_lossy(&output.stderr);
            return Err(format!(
                "cargo could not download it (offline, set {ARCHIVES_VARIABLE}): {reason}"
            )
            .into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Release;

    #[test]
    fn an_altered_archive_is_refused() {
        let release = Release::pinned("datafusion-datasource").unwrap();
        let error = release.verify(b"altered").unwrap_err().to_string();
        assert!(
            error.ends_with(&format!("not {}", release.sha256)),
            "{error}"
        );
    }
}
