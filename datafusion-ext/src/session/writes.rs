//! Keeps a write out of a table that a log governs, and drops the listings that it outdates.

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use crate::footers::Use;
use crate::store::ObjectKey;
use crate::tables::logs::{Governed, WRITE_GUARDS};
use crate::tables::{Statement, Table};

/// The place that `query` writes to, if it may.
pub(super) async fn check(query: &LogicalPlan, statement: &Statement) -> Result<Option<ObjectKey>> {
    let url = match query {
        LogicalPlan::Analyze(analyze) => return Box::pin(check(&analyze.input, statement)).await,
        LogicalPlan::Copy(copy) => ListingTableUrl::parse(&copy.output_url).ok(),
        LogicalPlan::Dml(change) => match source_as_provider(&change.target) {
            Ok(target) => Table::behind(&target, &statement.environment)?
                .map(|table| table.writable().cloned())
                .transpose()?,
            Err(_) => None,
        },
        _ => None,
    };
    // DataFusion has its own words for a URL with no store.
    let Some((location, url)) = url.and_then(|url| {
        statement
            .location_of(&url, Use::Footers)
            .ok()
            .zip(Some(url))
    }) else {
        return Ok(None);
    };
    let access = location.access(&url.object_store())?;
    if let LogicalPlan::Copy(copy) = query {
        let mut logs = WRITE_GUARDS.to_vec();
        logs.retain(|log| statement.layer.format(log.format).is_some());
        let is_file = !url.is_collection() && url.file_extension().is_some();
        let folders = std::iter::successors(Some(url.prefix().clone()), |path| path.parent());
        let folders: Vec<_> = folders.skip(is_file.into()).collect();
        if let Some(governed) = Governed::find(&access, &folders, &logs).await {
            return Err(governed.refusal_to_write(&copy.output_url));
        }
    }
    Ok(Some(access.key(url.prefix())))
}
