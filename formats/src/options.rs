//! The `OPTIONS` of a table's `CREATE`.

use std::collections::HashMap;
use std::str::FromStr;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion_readahead::Location;

pub(crate) struct Options<'a>(&'a HashMap<String, String>);

impl<'a> Options<'a> {
    /// Refuses any but the `known`. A name with a dot, such as `aws.region`, is the store's.
    pub(crate) fn of(location: &'a Location, known: &[&str]) -> Result<Self> {
        let is_unknown = |name: &&String| !name.contains('.') && !known.contains(&name.as_str());
        match location.options().keys().filter(is_unknown).min() {
            Some(name) => plan_err!("Unknown option '{name}': expected {}", known.join(", ")),
            None => Ok(Self(location.options())),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            let invalid = |_| plan_datafusion_err!("The option '{name}' cannot be '{text}'");
            text.parse().map_err(invalid)
        };
        self.text(name).map(parse).transpose()
    }
}
