//! S3, and the servers that speak its protocol.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, resolve_bucket_region,
};
use object_store::{ClientConfigKey, ClientOptions, CredentialProvider, Result};
use tokio::sync::Mutex;
use url::Url;

use super::StoreOptions;
use super::client::Connector;
use super::options::variables;

/// How long before they expire credentials are renewed.
const MARGIN: Duration = Duration::from_secs(60);
/// How long credentials with no expiry are kept. A profile's file may be rewritten.
const LIFETIME: Duration = Duration::from_secs(10);

/// `region` is what S3 itself has said of the bucket.
pub(super) async fn build(
    url: &Url,
    options: &StoreOptions,
    region: Option<&str>,
    connector: Connector,
) -> Result<AmazonS3> {
    let bucket = (url.host_str()).ok_or_else(|| failure(format!("{url} names no bucket")))?;
    let mut builder = configured(options).with_bucket_name(bucket);
    if matches!(url.scheme(), "oss" | "cos") {
        builder = builder.with_virtual_hosted_style_request(url.scheme() == "oss");
        builder = with_default_region(builder, "unused");
    }
    let endpoint = endpoint(&builder);
    let allows_http = is_on(&builder, Key::Client(ClientConfigKey::AllowHttp));
    if let Some(endpoint) = endpoint
        .as_ref()
        .filter(|e| e.starts_with("http:") && !allows_http)
    {
        return Err(failure(format!(
            "the endpoint {endpoint} is not HTTPS: set 'aws.allow_http' or AWS_ALLOW_HTTP to true"
        )));
    }
    let (mut builder, credentials) = authorized(builder, options).await?;
    if let Some(region) = region {
        builder = builder.with_region(region);
    }
    // Only AWS can say where a bucket is, so it is not asked about another server's.
    if builder.get_config_value(&Key::Region).is_none() && endpoint.as_deref().is_none_or(is_aws) {
        builder = builder.with_region(resolve_bucket_region(bucket, &ClientOptions::new()).await?);
    }
    (builder.with_http_connector(connector.signing_with(credentials))).build()
}

/// The options over the variables. A key, its secret and its token all come from the same of the two.
fn configured(options: &StoreOptions) -> AmazonS3Builder {
    let is_overridden = |key: &Key| match key {
        Key::AccessKeyId | Key::SecretAccessKey | Key::Token => {
            options.get(Key::AccessKeyId).is_some()
        }
        Key::S3Endpoint => options.get(Key::Endpoint).is_some(),
        _ => false,
    };
    let inherited =
        variables("AWS_").filter(|(key, value)| !is_overridden(key) && !value.is_empty());
    let given = options
        .entries()
        .map(|(key, value)| (key, value.to_owned()));
    (inherited.chain(given)).fold(AmazonS3Builder::new(), |builder, (key, value)| {
        builder.with_config(key, value)
    })
}

/// Gives `builder` credentials, and says which.
async fn authorized(
    mut builder: AmazonS3Builder,
    options: &StoreOptions,
) -> Result<(AmazonS3Builder, String)> {
    if let Some(key) = options
        .get(Key::AccessKeyId)
        .filter(|_| !is_on(&builder, Key::SkipSignature))
    {
        return Ok((builder, describe(key, "the store's options")));
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let has_keys = has(Key::AccessKeyId) && has(Key::SecretAccessKey);
    let at_hand = match builder.get_config_value(&Key::AccessKeyId) {
        _ if is_on(&builder, Key::SkipSignature) => {
            Some("no credentials, as skip_signature asks".into())
        }
        Some(key) if has_keys => Some(describe(&key, "AWS_ACCESS_KEY_ID")),
        _ => None,
    };
    if let Some(credentials) = at_hand.clone().filter(|_| has(Key::Region)) {
        return Ok((builder, credentials));
    }
    let sdk = Box::pin(aws_config::defaults(BehaviorVersion::latest()).load()).await;
    if let Some(region) = sdk.region() {
        builder = with_default_region(builder, region.as_ref());
    }
    if let Some(credentials) = at_hand {
        return Ok((builder, credentials));
    }
    let chain =
        (sdk.credentials_provider()).ok_or_else(|| failure("AWS's SDK has no credentials"))?;
    match chain.provide_credentials().await {
        Ok(found) => {
            let source = match std::env::var("AWS_PROFILE") {
                Ok(profile) => format!("the profile '{profile}'"),
                Err(_) => "the default profile or the machine's role".into(),
            };
            let credentials = describe(found.access_key_id(), &source);
            let current = Mutex::new(Current::from(found));
            let provider = Arc::new(Renewing { chain, current });
            Ok((builder.with_credentials(provider), credentials))
        }
        Err(CredentialsError::CredentialsNotLoaded(_)) => Ok((
            // Stray halves of a key must not fail the build.
            builder
                .with_access_key_id("")
                .with_secret_access_key("")
                .with_skip_signature(true),
            "no credentials: none are in the AWS_* variables, a profile or a role".into(),
        )),
        Err(error) => Err(no_credentials(error)),
    }
}

/// Shows as much of a key's id as AWS's own tools do.
fn describe(key: &str, source: &str) -> String {
    let end: String = key
        .chars()
        .skip(key.chars().count().saturating_sub(4))
        .collect();
    format!("the access key ****{end} from {source}")
}

fn with_default_region(builder: AmazonS3Builder, region: &str) -> AmazonS3Builder {
    builder.with_config(Key::DefaultRegion, region)
}

fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    (builder.get_config_value(&Key::S3Endpoint))
        .or_else(|| builder.get_config_value(&Key::Endpoint))
}

fn is_aws(endpoint: &str) -> bool {
    Url::parse(endpoint).is_ok_and(|url| {
        url.domain()
            .is_some_and(|host| host.ends_with(".amazonaws.com"))
    })
}

fn is_on(builder: &AmazonS3Builder, key: Key) -> bool {
    let value = builder.get_config_value(&key).unwrap_or_default();
    matches!(
        value.to_lowercase().as_str(),
        "1" | "true" | "on" | "yes" | "y"
    )
}

fn failure(message: impl Into<String>) -> object_store::Error {
    object_store::Error::Generic {
        store: "S3",
        source: message.into().into(),
    }
}

fn no_credentials(error: CredentialsError) -> object_store::Error {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    failure(format!("could not get credentials: {causes}"))
}

/// Credentials from AWS's SDK, which would look them up again for every request.
#[derive(Debug)]
struct Renewing {
    chain: SharedCredentialsProvider,
    current: Mutex<Current>,
}

#[derive(Debug)]
struct Current {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
}

impl From<Credentials> for Current {
    fn from(found: Credentials) -> Self {
        let soonest = SystemTime::now() + LIFETIME;
        Self {
            renew_at: (found.expiry())
                .map_or(soonest, |expiry| (expiry - MARGIN).max(soonest.min(expiry))),
            credential: Arc::new(AwsCredential {
                key_id: found.access_key_id().to_owned(),
                secret_key: found.secret_access_key().to_owned(),
                token: found.session_token().map(str::to_owned),
            }),
        }
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if SystemTime::now() >= current.renew_at {
            *current = self
                .chain
                .provide_credentials()
                .await
                .map_err(no_credentials)?
                .into();
        }
        Ok(Arc::clone(&current.credential))
    }
}
