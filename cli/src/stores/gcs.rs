//! Google Cloud Storage.

use object_store::Result;
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use url::Url;

use super::StoreOptions;
use super::client::Connector;

pub(super) fn build(
    url: &Url,
    options: &StoreOptions,
    connector: Connector,
) -> Result<GoogleCloudStorage> {
    let builder =
        GoogleCloudStorageBuilder::from_env().with_bucket_name(url.host_str().unwrap_or_default());
    let builder = (options.entries()).fold(builder, |builder, (key, value)| {
        builder.with_config(key, value)
    });
    let value = |key| builder.get_config_value(&key);
    let credentials = if value(Key::SkipSignature).is_some_and(|skip| skip == "true") {
        "no credentials, as skip_signature asks".into()
    } else if value(Key::BearerToken).is_some() {
        "a bearer token".into()
    } else if value(Key::ServiceAccountKey).is_some() {
        "the key in service_account_key".into()
    } else if let Some(path) = value(Key::ServiceAccount).or(value(Key::ApplicationCredentials)) {
        format!("the credentials in {path}")
    } else {
        "the application's default credentials".into()
    };
    (builder.with_http_connector(connector.signing_with(credentials))).build()
}
