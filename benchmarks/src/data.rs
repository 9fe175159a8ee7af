//! The data sets: their files, and how to get those that are missing.

mod file;
mod hits;
mod lake;
mod logs;
mod numbers;
mod tpc;

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

use crate::progress;
use crate::protocol::{Format, Table};
use file::{DataFile, Source, is_whole};
pub(crate) use numbers::Shape;

const CLICKBENCH_URL: &str = "https://datasets.clickhouse.com/hits_compatible/athena_partitioned";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dataset {
    /// Random integers, at a multiple of the shape's size.
    Numbers(Shape, usize),
    Lake,
    /// The lake with the logs of both table formats, as one of them.
    Logged(Format),
    /// At a scale factor.
    Tpch(usize),
    Tpcds,
    /// ClickBench's own files.
    Hits,
    SyntheticHits {
        indexed: bool,
    },
}

impl Dataset {
    fn folder(self) -> String {
        match self {
            Self::Numbers(shape, 1) => shape.name().to_owned(),
            Self::Numbers(shape, scale) => format!("{}_x{scale}", shape.name()),
            Self::Lake | Self::Logged(_) => "lake".to_owned(),
            Self::Tpch(scale) => format!("tpch_sf{scale}"),
            Self::Tpcds => "tpcds_sf1".to_owned(),
            Self::Hits => "hits_partitioned".to_owned(),
            Self::SyntheticHits { indexed: false } => "hits_synthetic".to_owned(),
            Self::SyntheticHits { indexed: true } => "hits_synthetic_indexed".to_owned(),
        }
    }

    fn files(self) -> Vec<DataFile> {
        match self {
            Self::Numbers(shape, scale) => shape.files(scale),
            Self::Lake | Self::Logged(_) => lake::files(),
            Self::Tpch(scale) => tpc::tpch(scale),
            Self::Tpcds => tpc::tpcds(),
            Self::SyntheticHits { indexed } => hits::files(indexed),
            Self::Hits => {
                let base = env::var("CLICKBENCH_URL").unwrap_or(CLICKBENCH_URL.to_owned());
                let file = |number| DataFile {
                    stem: format!("hits_{number}"),
                    source: Source::Download(format!("{base}/hits_{number}.parquet")),
                };
                (0..100).map(file).collect()
            }
        }
    }
}

/// The URL of an `s3://` location or a local path.
pub(crate) fn url_of(location: &str) -> Result<Url> {
    if location.contains("://") {
        ensure!(
            location.starts_with("s3://"),
            "{location} is neither a path nor an s3:// URL"
        );
        return Url::parse(location).with_context(|| format!("{location} is not a URL"));
    }
    let path = path::absolute(location)?;
    // Where it can, this resolves `..`, which no object's name may hold.
    let path = path.canonicalize().unwrap_or(path);
    let url = if path.is_dir() {
        Url::from_directory_path(&path)
    } else {
        Url::from_file_path(&path)
    };
    url.map_err(|()| anyhow!("{location} is not a usable path"))
}

/// The folder, local or in S3, that has a folder for each data set.
pub(crate) struct DataDir(Url);

impl DataDir {
    pub(crate) fn new(location: &str) -> Result<Self> {
        url_of(location).map(Self)
    }

    pub(crate) fn folder(&self) -> Result<PathBuf> {
        let path = self
            .0
            .to_file_path()
            .ok()
            .filter(|_| self.0.scheme() == "file");
        path.with_context(|| format!("this needs a local DATA_DIR, not {}", self.0))
    }

    pub(crate) fn tables(&self, dataset: Dataset) -> Vec<Table> {
        let root = self.0.as_str().trim_end_matches('/');
        let folder = format!("{root}/{}/", dataset.folder());
        let table = |name: &str, location| Table {
            name: name.to_owned(),
            location,
            partition_columns: Vec::new(),
            format: Format::Parquet,
        };
        let url = |file: &DataFile| format!("{folder}{}", file.name());
        match (dataset, dataset.files().as_slice()) {
            (Dataset::Numbers(..), [file]) => vec![table("t", url(file))],
            (Dataset::Numbers(..), _) => vec![table("t", folder)],
            (Dataset::Lake, _) => vec![Table {
                partition_columns: lake::PARTITION_COLUMNS.map(str::to_owned).into(),
                ..table("t", folder)
            }],
            (Dataset::Logged(format), _) => vec![Table {
                format,
                ..table("t", format!("{root}/{}", logs::location(format)))
            }],
            (Dataset::Hits, _) => vec![table("hits_raw", folder)],
            (Dataset::SyntheticHits { .. }, _) => vec![table("hits", folder)],
            (Dataset::Tpch(_) | Dataset::Tpcds, files) => files
                .iter()
                .map(|file| table(&file.stem, url(file)))
                .collect(),
        }
    }

    /// Generates what a run lacks, but starts no download unasked. S3 is taken as it is.
    pub(crate) fn require(&self, datasets: impl IntoIterator<Item = Dataset>) -> Result<()> {
        let Ok(root) = self.folder() else {
            return Ok(());
        };
        let datasets = BTreeSet::from_iter(datasets);
        if datasets.contains(&Dataset::Hits)
            && let [(path, _), ..] = missing(&root, Dataset::Hits).as_slice()
        {
            bail!(
                "{} is missing or incomplete: run `bench.sh data clickbench_partitioned`",
                path.display()
            );
        }
        self.create(datasets)
    }

    pub(crate) fn create(&self, datasets: impl IntoIterator<Item = Dataset>) -> Result<()> {
        let root = self.folder()?;
        for dataset in BTreeSet::from_iter(datasets) {
            if !missing(&root, dataset).is_empty() {
                let folder = root.join(dataset.folder());
                eprintln!("Writing {}", folder.display());
                create(&root, dataset)
                    .with_context(|| format!("cannot write {}", folder.display()))?;
            }
            if matches!(dataset, Dataset::Logged(_)) {
                logs::create(&root).context("cannot write the lake's logs")?;
            }
        }
        Ok(())
    }
}

fn missing(root: &Path, dataset: Dataset) -> Vec<(PathBuf, DataFile)> {
    let folder = root.join(dataset.folder());
    let files = dataset
        .files()
        .into_iter()
        .map(|file| (folder.join(file.name()), file));
    files.filter(|(path, _)| !is_whole(path)).collect()
}

fn create(root: &Path, dataset: Dataset) -> Result<()> {
    // Apart from the tables' folders, where a scan would find a half-written file.
    let scratch = root.join(".partial");
    fs::create_dir_all(&scratch)?;
    let lock = fs::File::create(scratch.join("lock"))?;
    lock.lock()?;

    let files = missing(root, dataset);
    let bar = progress::bar(files.iter().map(|(_, file)| file.work()).sum());
    let queue = Mutex::new(files.into_iter());
    let next = || {
        queue
            .lock()
            .expect("no writer panics under the lock")
            .next()
    };
    let write_all = |writer: usize| {
        while let Some((path, file)) = next() {
            fs::create_dir_all(path.parent().context("a file has no folder")?)?;
            file.write(&scratch.join(writer.to_string()), &path, &bar)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let writers = 0..thread::available_parallelism()?.get();
        let writers: Vec<_> = writers
            .map(|writer| scope.spawn(move || write_all(writer)))
            .collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().expect("a writer panicked"))
    })
}

/// A well-mixed function of its arguments (SplitMix64), so that data is the same everywhere.
fn random(stream: u64, position: u64) -> u64 {
    let mut x = (position ^ (stream << 48))
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
