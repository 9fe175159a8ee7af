//! Databricks' marks of the jobs that wrote to a folder.
//!
//! A job writes `_started_<id>`, then files named `…-tid-<id>-…`, then `_committed_<id>`,
//! which lists the files that it has replaced. Those stay until a vacuum.

use std::collections::{HashMap, HashSet};

use datafusion::common::{Result, plan_datafusion_err};
use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde_json::Value;

fn job_of(file: &Path) -> Option<&str> {
    let (_, rest) = file.filename()?.split_once("-tid-")?;
    rest.split('-').next()
}

pub(super) fn folder_of(file: &Path) -> &str {
    file.as_ref()
        .rsplit_once('/')
        .map_or("", |(folder, _)| folder)
}

/// Drops from `data` what the marks among `listed` say was never committed, or has been replaced.
pub(super) async fn keep_committed(
    store: &dyn ObjectStore,
    listed: &[ObjectMeta],
    data: &mut Vec<&ObjectMeta>,
) -> Result<()> {
    let marks = |kind: &'static str| {
        listed.iter().filter_map(move |mark| {
            let job = mark.location.filename()?.strip_prefix(kind)?;
            Some(((folder_of(&mark.location), job), mark))
        })
    };
    let (started, committed): (HashMap<_, _>, HashMap<_, _>) =
        (marks("_started_").collect(), marks("_committed_").collect());
    if started.is_empty() && committed.is_empty() {
        return Ok(());
    }
    let mut jobs = HashMap::<_, HashSet<_>>::new();
    data.retain(|file| {
        let (folder, job) = (folder_of(&file.location), job_of(&file.location));
        let is_open =
            |job| started.contains_key(&(folder, job)) && !committed.contains_key(&(folder, job));
        let counts = !job.is_some_and(is_open);
        if counts {
            let of_folder = jobs.entry(folder.to_owned()).or_default();
            of_folder.insert(job.map(str::to_owned));
        }
        counts
    });
    let mut reads = vec![];
    for ((folder, job), mark) in committed {
        // A job replaces only the files of others.
        let others = jobs.get(folder).into_iter().flatten();
        let others: Vec<_> = others
            .filter(|other| other.as_deref() != Some(job))
            .collect();
        if mark.size > 0 && !others.is_empty() {
            let is_strict = others.iter().any(|other| other.is_some());
            reads.push(replaced_by(store, &mark.location, is_strict));
        }
    }
    let replaced: HashSet<_> = try_join_all(reads).await?.into_iter().flatten().collect();
    data.retain(|file| !replaced.contains(file.location.as_ref()));
    Ok(())
}

/// Among files that no such job wrote, a mark that is no JSON is just a file with that name.
async fn replaced_by(store: &dyn ObjectStore, mark: &Path, is_strict: bool) -> Result<Vec<String>> {
    let bytes = store.get(mark).await?.bytes().await?;
    let commit = match serde_json::from_slice::<Value>(&bytes) {
        Ok(commit) => commit,
        Err(_) if !is_strict => return Ok(vec![]),
        Err(error) => {
            return Err(plan_datafusion_err!(
                "Cannot read the commit {mark}: {error}"
            ));
        }
    };
    let names = commit["removed"].as_array().into_iter().flatten();
    let path = |name| {
        format!("{}/{name}", folder_of(mark))
            .trim_start_matches('/')
            .to_owned()
    };
    Ok(names.filter_map(Value::as_str).map(path).collect())
}
