//! Opens what a statement names by a URL, with the format that governs it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;

use super::folder::{Listing, UrlFolder, open_listed};
use super::logs::{Governed, ICEBERG, is_iceberg_metadata};
use super::{Origin, Statement, Table};
use crate::footers::Use;

pub(crate) enum Opened {
    Table(Table),
    /// Its schema is still to be found.
    Folder(Box<UrlFolder>),
    /// No file of any format. The error says so.
    Nothing(DataFusionError),
}

pub(crate) async fn open_url(
    state: &SessionState,
    statement: &Statement,
    text: &str,
) -> Result<Opened> {
    let url = match ListingTableUrl::parse(text) {
        Ok(url) => url,
        Err(error) => return Ok(Opened::Nothing(error)),
    };
    let is_metadata = url.prefix().filename().is_some_and(is_iceberg_metadata)
        && !url.prefix().as_ref().contains('*')
        && statement.layer.format(ICEBERG.format).is_some();
    if !is_metadata {
        return open_listed(state, statement, text, &url).await;
    }
    let (folder, log) = (url.prefix().clone(), &ICEBERG);
    open_logged(state, statement, text, &url, Governed { folder, log }, None).await
}

pub(super) async fn open_logged(
    state: &SessionState,
    statement: &Statement,
    text: &str,
    url: &ListingTableUrl,
    governed: Governed,
    listed: Option<Arc<Listing>>,
) -> Result<Opened> {
    let (layer, runtime) = (&statement.layer, &statement.environment.runtime);
    let Some(format) = layer.format(governed.log.format) else {
        return Err(governed.refusal(&format!("read {url} as plain files")));
    };
    let access = (statement.location_of(url, Use::Scan)?).access(&url.object_store())?;
    let key = access.key(url.prefix());
    let known = layer
        .logs
        .take(&key)
        .filter(|origin| Arc::ptr_eq(&origin.format, format));
    let origin = known.unwrap_or_else(|| Origin::logged(format, text, &HashMap::new(), runtime));
    let mut location = statement.location(&origin, Use::Scan);
    location.listed = listed;
    let table = Table::open(state, statement, &origin, location).await?;
    layer.logs.put(key, origin);
    Ok(Opened::Table(table))
}
