//! Knows a folder that a log governs. Its files include deleted rows, and are never read as they lie.

use datafusion::common::{DataFusionError, plan_datafusion_err};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;

use super::folder::PAGE;
use crate::store::{Access, Ask, Attention};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Log {
    /// As in `STORED AS`.
    pub(crate) format: &'static str,
    /// Where a table has it, if the name is fixed.
    pub(super) folder: Option<&'static str>,
    what: &'static str,
    advice: &'static str,
}

pub(crate) const DELTA: Log = Log {
    format: "DELTA",
    folder: Some("_delta_log"),
    what: "a Delta table",
    advice: "Open that folder by its URL, or with STORED AS DELTA. A program needs the \
             datafusion-readahead-formats crate for either, and ReadAhead::sql for a URL",
};

pub(crate) const ICEBERG: Log = Log {
    format: "ICEBERG",
    folder: Some("metadata"),
    what: "an Iceberg table",
    advice: "Open its current metadata file by its URL, or with STORED AS ICEBERG. A program \
             needs the datafusion-readahead-formats crate for either, and ReadAhead::sql for a URL",
};

const EXPORT: &str = "Export it to plain Parquet, Delta or Iceberg with the engine that writes it";

const HUDI: Log = Log {
    format: "HUDI",
    folder: Some(".hoodie"),
    what: "a Hudi table",
    advice: EXPORT,
};

const SPARK_SINK: Log = Log {
    format: "SPARK_SINK",
    folder: Some("_spark_metadata"),
    what: "the sink of a Spark stream, whose _spark_metadata says which files count",
    advice: EXPORT,
};

const PAIMON: Log = Log {
    format: "PAIMON",
    folder: None,
    what: "a Paimon table",
    advice: EXPORT,
};

const HIVE_ACID: Log = Log {
    format: "HIVE_ACID",
    folder: None,
    what: "a transactional Hive table",
    advice: EXPORT,
};

pub(crate) fn is_iceberg_metadata(name: &str) -> bool {
    name.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// The log that a `folder` with the file `name` somewhere in it is part of.
fn log_of(folder: &str, name: &str) -> Option<&'static Log> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    match folder {
        "_delta_log" => Some(&DELTA),
        ".hoodie" => Some(&HUDI),
        "_spark_metadata" => Some(&SPARK_SINK),
        "metadata" => {
            (is_iceberg_metadata(name) || name == "version-hint.text").then_some(&ICEBERG)
        }
        "snapshot" => (name.strip_prefix("snapshot-").is_some_and(is_number)).then_some(&PAIMON),
        _ => {
            let (kind, writes) = folder.trim_start_matches("delete_").split_once('_')?;
            let (first, rest) = writes.split_once('_').unwrap_or((writes, ""));
            // A day has as many digits, but no leading zero.
            let is_write_id = first.len() >= 7 && first.starts_with('0') && is_number(first);
            let is_write = kind == "base" || kind == "delta" && rest.starts_with('0');
            (is_write && is_write_id).then_some(&HIVE_ACID)
        }
    }
}

/// Whether a listing must look into a folder of this name, whatever else it leaves out.
pub(super) fn may_hold_log(name: &str) -> bool {
    [
        "_delta_log",
        ".hoodie",
        "_spark_metadata",
        "metadata",
        "snapshot",
    ]
    .contains(&name)
}

/// A folder, and the log that governs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Governed {
    pub(crate) folder: Path,
    pub(crate) log: &'static Log,
}

impl Governed {
    /// What `key` shows, of `root` or of a folder within it.
    pub(super) fn by(key: &Path, root: &Path) -> Option<Self> {
        let (folders, name) = key.as_ref().get(root.as_ref().len()..)?.rsplit_once('/')?;
        let folders = folders.split('/').filter(|folder| !folder.is_empty());
        let (depth, log) = (folders.enumerate())
            .find_map(|(depth, folder)| Some((depth, log_of(folder, name)?)))?;
        let folder = key.parts().take(root.parts_count() + depth).collect();
        Some(Self { folder, log })
    }

    /// Asks the store whether one of `folders` has one of `logs`. What can't be listed has none.
    pub(crate) async fn find(
        access: &Access,
        folders: &[Path],
        logs: &[&'static Log],
    ) -> Option<Self> {
        let client = access.store.client();
        let look = async |folder: &Path, name: &str| {
            let (log_folder, attention) = (folder.clone().join(name), Attention::default());
            let list = |_| async {
                let mut keys = access.objects.list(Some(&log_folder)).take(PAGE);
                while let Some(file) = keys.try_next().await? {
                    if let Some(governed) = Self::by(&file.location, folder) {
                        return Ok(Some(governed).filter(|found| found.folder == *folder));
                    }
                }
                Ok::<_, object_store::Error>(None)
            };
            // Speculative, so that a refusal is not tried again.
            let ask = Ask {
                is_speculative: true,
                ..Ask::UNSIZED
            };
            let found = access.store.send(&client, ask, &attention, list);
            access.in_place(found).await.ok().flatten()
        };
        let mut looks = vec![];
        for folder in folders {
            for name in logs.iter().filter_map(|log| log.folder) {
                looks.push(look(folder, name));
            }
        }
        join_all(looks).await.into_iter().flatten().next()
    }

    /// The table of which `folder` is a partition, or Iceberg's `data`.
    pub(super) async fn above(access: &Access, folder: &Path) -> Option<Self> {
        let mut table = folder.clone();
        while table.filename().is_some_and(|name| name.contains('=')) {
            table = table.parent()?;
        }
        let hive = async {
            let logs = [&DELTA, &HUDI, &SPARK_SINK];
            let tables = Vec::from_iter((table != *folder).then(|| table.clone()));
            Self::find(access, &tables, &logs).await
        };
        let parent = table.parent().filter(|_| table.filename() == Some("data"));
        let iceberg = Self::find(access, parent.as_slice(), &[&ICEBERG]);
        let (hive, iceberg) = futures::join!(hive, iceberg);
        hive.or(iceberg)
    }

    /// `action` is what was asked of a place in the folder.
    pub(crate) fn refusal(&self, action: &str) -> DataFusionError {
        let Log { what, advice, .. } = self.log;
        plan_datafusion_err!("Cannot {action}: {}/ is {what}. {advice}", self.folder)
    }

    pub(crate) fn refusal_to_write(&self, target: &str) -> DataFusionError {
        let (folder, what) = (&self.folder, self.log.what);
        plan_datafusion_err!(
            "Cannot write to {target}: {folder}/ is {what}, which is read-only here"
        )
    }
}

/// The logs that a write must not land beside.
pub(crate) const WRITE_GUARDS: [&Log; 2] = [&DELTA, &ICEBERG];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_known_by_its_keys() {
        for (key, found) in [
            ("t/_delta_log/0.json", Some(("t", "DELTA"))),
            ("t/a/_delta_log/_sidecars/x.parquet", Some(("t/a", "DELTA"))),
            ("t/metadata/v1.metadata.json", Some(("t", "ICEBERG"))),
            ("t/snapshot/snapshot-12", Some(("t", "PAIMON"))),
            (
                "t/d=1/delta_0000001_0000001_0000/0",
                Some(("t/d=1", "HIVE_ACID")),
            ),
            ("t/base_0000005/000000_0", Some(("t", "HIVE_ACID"))),
            ("t/delta_20260101_20260102/0.parquet", None),
            ("t/metadata/0.parquet", None),
            ("t/_delta_log", None),
        ] {
            let governed = Governed::by(&key.into(), &"t".into());
            let governed = governed.as_ref().map(|g| (g.folder.as_ref(), g.log.format));
            assert_eq!(governed, found, "{key}");
        }
    }
}
