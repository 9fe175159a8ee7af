//! Applies `git format-patch` files to one unpacked crate.

use std::fs;
use std::path::{self, Path};

use crate::Result;

/// Applies, in name order, the parts of each patch in `patches` that touch `folder`.
pub(crate) fn apply_all(patches: &Path, folder: &str, source: &Path) -> Result<()> {
    let unreadable = |path: &Path, error| {
        let path = path::absolute(path).unwrap_or_else(|_| path.into());
        format!("cannot read {}: {error}", path.display())
    };
    let mut files = fs::read_dir(patches)
        .map_err(|error| unreadable(patches, error))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|kind| kind == "patch"));
    files.sort();
    for file in files {
        let patch = fs::read_to_string(&file).map_err(|error| unreadable(&file, error))?;
        apply(&patch, folder, source)
            .map_err(|error| format!("{} does not apply: {error}", file.display()))?;
    }
    Ok(())
}

fn apply(patch: &str, folder: &str, source: &Path) -> Result<()> {
    const SEPARATOR: &str = "\ndiff --git a/";
    if !patch.contains(SEPARATOR) {
        return Err("it holds no diff".into());
    }
    let prefix = format!("{folder}/");
    // `split` takes the newline that ends each part but the last.
    let patch = patch.strip_suffix('\n').unwrap_or(patch);
    for part in patch.split(SEPARATOR).skip(1) {
        let path = part.split(' ').next().unwrap_or_default();
        if let Some(relative) = path.strip_prefix(&prefix) {
            apply_to_file(part, &source.join(relative))
                .map_err(|error| format!("{path}: {error}"))?;
        }
    }
    Ok(())
}

fn apply_to_file(part: &str, file: &Path) -> Result<()> {
    let (header, hunks) = part.split_once("\n--- ").ok_or("no hunks")?;
    let before = if header.contains("\nnew file mode") {
        fs::create_dir_all(file.parent().ok_or("no folder")?)?;
        String::new()
    } else {
        fs::read_to_string(file)?
    };
    let diff = format!("--- {hunks}\n");
    fs::write(
        file,
        diffy::apply(&before, &diffy::Patch::from_str(&diff)?)?,
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "Subject: x\n---
diff --git a/ours/a.rs b/ours/a.rs
--- a/ours/a.rs
+++ b/ours/a.rs
@@ -1 +1 @@
-old
+new
diff --git a/ours-too/a.rs b/ours-too/a.rs
--- a/ours-too/a.rs
+++ b/ours-too/a.rs
@@ -1 +1 @@
-absent
+ignored
diff --git a/ours/sub/b.rs b/ours/sub/b.rs
new file mode 100644
--- /dev/null
+++ b/ours/sub/b.rs
@@ -0,0 +1 @@
+added
";

    fn patched(content: &str) -> (tempfile::TempDir, Result<()>) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("0001-x.patch"), PATCH).unwrap();
        fs::write(dir.path().join("a.rs"), content).unwrap();
        let result = apply_all(dir.path(), "ours", dir.path());
        (dir, result)
    }

    #[test]
    fn changes_and_adds_the_files_of_one_crate() {
        let (dir, result) = patched("old\n");
        result.unwrap();
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!([read("a.rs"), read("sub/b.rs")], ["new\n", "added\n"]);
    }

    #[test]
    fn a_missing_folder_of_patches_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let missing = dir.path().join("series");
        let error = apply_all(&missing, "ours", dir.path()).unwrap_err();
        let expected = format!("cannot read {}", missing.display());
        assert!(error.to_string().starts_with(&expected), "{error}");
    }

    #[test]
    fn a_patch_that_does_not_apply_names_itself_and_the_file() {
        let error = patched("other\n").1.unwrap_err().to_string();
        assert!(
            error.contains("0001-x.patch does not apply: ours/a.rs"),
            "{error}"
        );
    }
}
