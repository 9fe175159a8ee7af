//! A copy of the corpus, laid out like the checkout that its relative paths assume.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::shared::test_data;

static ROOT: OnceLock<String> = OnceLock::new();

/// While this lives, the working directory is the copy's `datafusion/sqllogictest`.
pub(crate) struct Scratch {
    previous: PathBuf,
    _root: TempDir,
}

impl Scratch {
    pub(crate) fn enter() -> io::Result<Self> {
        let temporary = tempfile::Builder::new().prefix("corpus-").tempdir()?;
        let root = temporary.path().canonicalize()?;
        let home = root.join("datafusion/sqllogictest");
        for folder in ["test_files", "data"] {
            let published = Path::new(env!("CORPUS_CRATE")).join(folder);
            copy_tree(&published, &home.join(folder))?;
        }
        for (variable, project) in [
            ("PARQUET_TEST_DATA", "parquet-testing"),
            ("ARROW_TEST_DATA", "testing"),
        ] {
            match test_data(variable, project) {
                Some(data) => copy_tree(&data, &root.join(project).join("data"))?,
                None => println!("{variable} is not set: records that need it are skipped"),
            }
        }
        ROOT.get_or_init(|| root.to_string_lossy().trim_start_matches('/').to_string());
        let previous = env::current_dir()?;
        env::set_current_dir(home)?;
        Ok(Self {
            previous,
            _root: temporary,
        })
    }

    /// The copy's folder, as plans print it.
    pub(crate) fn root() -> &'static str {
        ROOT.get().expect("a scratch copy was entered")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        env::set_current_dir(&self.previous).ok();
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
