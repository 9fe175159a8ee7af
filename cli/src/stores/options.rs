//! The kinds of store, and the options that each takes.

use std::collections::BTreeMap;
use std::str::FromStr;

use datafusion::common::{Result, config_err};
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;
use url::Url;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    S3,
    Gcs,
    Azure,
    Http,
}

const SCHEMES: [(&str, Service); 12] = [
    ("s3", Service::S3),
    ("s3a", Service::S3),
    ("oss", Service::S3),
    ("cos", Service::S3),
    ("gs", Service::Gcs),
    ("gcs", Service::Gcs),
    ("az", Service::Azure),
    ("azure", Service::Azure),
    ("abfs", Service::Azure),
    ("abfss", Service::Azure),
    ("http", Service::Http),
    ("https", Service::Http),
];

/// What the name of an option in SQL begins with.
const PREFIXES: [(&str, Service); 3] = [
    ("aws.", Service::S3),
    ("gcp.", Service::Gcs),
    ("azure.", Service::Azure),
];

impl Service {
    pub(crate) fn of(url: &Url) -> Option<Self> {
        let (_, service) = SCHEMES.iter().find(|(scheme, _)| *scheme == url.scheme())?;
        Some(*service)
    }

    pub(super) fn schemes() -> String {
        SCHEMES.map(|(scheme, _)| scheme).join(", ")
    }

    /// The name that `object_store` has for an option, among its several and `datafusion-cli`'s.
    fn canonical(self, name: &str) -> Option<String> {
        fn of<Key: FromStr + AsRef<str>>(name: &str) -> Option<String> {
            Some(name.parse::<Key>().ok()?.as_ref().to_owned())
        }
        match (self, name) {
            (Self::S3, "nosign") => self.canonical("skip_signature"),
            (Self::S3, "oss.endpoint" | "cos.endpoint") => self.canonical("endpoint"),
            (Self::S3, _) => of::<AmazonS3ConfigKey>(name),
            (Self::Gcs, "application_credentials_path") => {
                self.canonical("application_credentials")
            }
            (Self::Gcs, _) => of::<GoogleConfigKey>(name),
            (Self::Azure, _) => of::<AzureConfigKey>(name),
            (Self::Http, _) => None,
        }
    }
}

/// Options by their canonical names. It has no `Debug`, since they hold secrets.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoreOptions(BTreeMap<String, String>);

impl StoreOptions {
    /// Whether an option of a `CREATE` or `COPY` is meant for the store.
    pub(crate) fn claims(name: &str) -> bool {
        let name = name.to_lowercase();
        PREFIXES.iter().any(|(prefix, _)| name.starts_with(prefix))
    }

    /// Takes the names of SQL, such as `aws.region`, and those of `object_store`.
    pub(crate) fn parse(url: &Url, options: &[(String, String)]) -> Result<Self> {
        let mut parsed = Self::default();
        for (given, value) in options {
            let name = given.to_lowercase();
            let canonical = Service::of(url).and_then(|service| {
                let mut own = PREFIXES.iter().filter(|(_, owner)| *owner == service);
                let bare = own.find_map(|(prefix, _)| name.strip_prefix(prefix));
                service.canonical(bare.unwrap_or(&name))
            });
            let Some(canonical) = canonical else {
                return config_err!("'{given}' is not an option of {}:// stores", url.scheme());
            };
            parsed.0.insert(canonical, value.clone());
        }
        Ok(parsed)
    }

    /// These, and those of `defaults` that they leave unset.
    pub(super) fn over(&self, defaults: Option<&Self>) -> Self {
        let mut all = defaults.cloned().unwrap_or_default();
        all.0.extend(self.0.clone());
        all
    }

    pub(super) fn get(&self, key: impl AsRef<str>) -> Option<&str> {
        self.0.get(key.as_ref()).map(String::as_str)
    }

    pub(super) fn entries<Key: FromStr>(&self) -> impl Iterator<Item = (Key, &str)> {
        (self.0.iter()).filter_map(|(name, value)| Some((name.parse().ok()?, value.as_str())))
    }
}

/// The variables that begin with `prefix` and name an option.
pub(super) fn variables<Key: FromStr>(prefix: &str) -> impl Iterator<Item = (Key, String)> {
    std::env::vars_os().filter_map(move |(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with(prefix))?;
        Some((name.to_lowercase().parse().ok()?, value.into_string().ok()?))
    })
}
