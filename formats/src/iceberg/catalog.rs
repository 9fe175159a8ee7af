//! Asks a REST catalog for one table's current metadata.

use std::time::Duration;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use iceberg::spec::TableMetadata;
use reqwest::Client;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::Value;
use url::Url;

use super::metadata;
use crate::options::Options;
use crate::storage::{external, unblock};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Joins the levels of a namespace in a URL.
const UNIT_SEPARATOR: &str = "\u{1f}";

/// Where a catalog has a table. It is found once, and asked by each statement.
#[derive(Debug, Clone)]
pub(super) struct CatalogTable {
    client: Client,
    url: Url,
}

impl CatalogTable {
    pub(super) async fn find(uri: &str, name: &str, options: &Options<'_>) -> Result<Self> {
        let is_part = |part: &str| !part.is_empty();
        let parts = name
            .rsplit_once('.')
            .filter(|_| name.split('.').all(is_part));
        let Some((namespace, table)) = parts else {
            return plan_err!("The option 'table' must be 'namespace.name', not '{name}'");
        };
        let base = Url::parse(uri)
            .ok()
            .filter(|uri| matches!(uri.scheme(), "http" | "https"));
        let Some(base) = base else {
            return plan_err!(
                "With the option 'table', the LOCATION must be a REST catalog's http(s) URI"
            );
        };
        let client = client(options.text("token"))?;
        let mut config = below(&base, ["v1", "config"]);
        if let Some(warehouse) = options.text("warehouse") {
            config.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config = ask(&client, config).await?;
        let prefix = ["overrides", "defaults"]
            .iter()
            .find_map(|part| config[part]["prefix"].as_str());
        // The prefix comes encoded, and may have slashes.
        let mut url = below(&base, ["v1"]);
        url.set_path(&format!(
            "{}/{}",
            url.path(),
            prefix.unwrap_or_default().trim_matches('/')
        ));
        let namespace = namespace.replace('.', UNIT_SEPARATOR);
        let url = below(&url, ["namespaces", &namespace, "tables", table]);
        Ok(Self { client, url })
    }

    pub(super) async fn load(&self) -> Result<TableMetadata> {
        let table = ask(&self.client, self.url.clone()).await?;
        unblock(move || metadata::parse(table["metadata"].to_string().as_bytes())).await
    }
}

fn client(token: Option<&str>) -> Result<Client> {
    let mut headers = HeaderMap::new();
    if let Some(token) = token {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            plan_datafusion_err!("The option 'token' has characters that no header may")
        })?;
        bearer.set_sensitive(true);
        headers.insert(AUTHORIZATION, bearer);
    }
    Client::builder()
        .default_headers(headers)
        .timeout(TIMEOUT)
        .build()
        .map_err(external)
}

fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

async fn ask(client: &Client, url: Url) -> Result<Value> {
    let failed = |error: reqwest::Error| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        let causes = Vec::from_iter(causes.map(ToString::to_string));
        plan_datafusion_err!("The catalog cannot be reached: {}", causes.join(": "))
    };
    let path = url.path().to_owned();
    let response = client.get(url).send().await.map_err(failed)?;
    let (status, body) = (response.status(), response.bytes().await.map_err(failed)?);
    match serde_json::from_slice::<Value>(&body) {
        Ok(answer) if status.is_success() => Ok(answer),
        Err(_) if status.is_success() => plan_err!("The catalog's answer to {path} is not JSON"),
        answer => {
            let answer = answer.unwrap_or_default();
            let message = answer["error"]["message"]
                .as_str()
                .unwrap_or("no reason is given");
            plan_err!("The catalog answers {path} with {status}: {message}")
        }
    }
}
