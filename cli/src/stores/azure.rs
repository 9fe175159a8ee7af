//! Azure Blob Storage and Data Lake Storage.

use object_store::Result;
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzure, MicrosoftAzureBuilder};
use url::Url;

use super::StoreOptions;
use super::client::Connector;
use super::options::variables;

/// The ways to sign in, in the order in which `object_store` prefers them.
const CREDENTIALS: [(Key, &str); 5] = [
    (Key::Token, "a bearer token"),
    (Key::AccessKey, "the account's key"),
    (Key::FederatedTokenFile, "a workload identity"),
    (Key::ClientSecret, "a client secret"),
    (Key::SasKey, "a shared access signature"),
];

pub(super) fn build(
    url: &Url,
    options: &StoreOptions,
    connector: Connector,
) -> Result<MicrosoftAzure> {
    let is_given = CREDENTIALS
        .iter()
        .any(|(key, _)| options.get(key).is_some());
    let inherited = match is_given {
        // A variable must not outrank the credentials that were given.
        true => variables("AZURE_")
            .filter(|(key, _)| CREDENTIALS.iter().all(|(credential, _)| credential != key))
            .fold(MicrosoftAzureBuilder::new(), |builder, (key, value)| {
                builder.with_config(key, value)
            }),
        false => MicrosoftAzureBuilder::from_env(),
    };
    let builder = (options.entries()).fold(inherited, |builder, (key, value)| {
        builder.with_config(key, value)
    });
    let is_on = |key| {
        builder
            .get_config_value(&key)
            .is_some_and(|value| value == "true")
    };
    let found = CREDENTIALS
        .iter()
        .find(|(key, _)| builder.get_config_value(key).is_some());
    let credentials = match found {
        _ if is_on(Key::SkipSignature) => "no credentials, as skip_signature asks".into(),
        Some((_, kind)) if is_given => format!("{kind} from the store's options"),
        Some((_, kind)) => format!("{kind} from the AZURE_* variables"),
        None if is_on(Key::UseEmulator) => "the emulator's key".into(),
        None if is_on(Key::UseAzureCli) => "the Azure CLI's account".into(),
        None => "the machine's managed identity".into(),
    };
    (builder.with_url(url.as_str()))
        .with_http_connector(connector.signing_with(credentials))
        .build()
}
