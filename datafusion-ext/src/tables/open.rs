//! Opens what a statement names by a URL, with the format that governs it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;

use super::folder::{AtUrl, UrlFolder};
use super::logs::{Governed, ICEBERG, is_iceberg_metadata};
use super::{Origin, Statement, Table};
use crate::footers::Use;

pub(crate) enum Opened {
    Table(Table),
    /// Its schema is still to be found.
    Folder(Box<UrlFolder>),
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
    let (layer, runtime) = (&statement.layer, &statement.environment.runtime);
    let is_metadata = url.prefix().filename().is_some_and(is_iceberg_metadata)
        && !url.prefix().as_ref().contains('*')
        && layer.format(ICEBERG.format).is_some();
    let (governed, listed) = if is_metadata {
        let folder = url.prefix().clone();
        (
            Governed {
                folder,
                log: &ICEBERG,
            },
            None,
        )
    } else {
        match AtUrl::find(state, statement, &url).await? {
            AtUrl::Files(folder) => return Ok(Opened::Folder(folder)),
            AtUrl::Nothing(error) => return Ok(Opened::Nothing(error)),
            AtUrl::Log(governed, listed) => (governed, Some(listed)),
        }
    };
    let Some(format) = layer.format(governed.log.format) else {
        return Err(governed.refusal(&format!("read {url} as plain files")));
    };
    let access = (statement.location_of(&url, Use::Scan)?).access(&url.object_store())?;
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
