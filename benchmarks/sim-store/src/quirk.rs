//! The ways in which real stores, proxies and web servers misreport versions.

use std::time::{Duration, UNIX_EPOCH};

use object_store::{Error, GetOptions, ObjectMeta, Result};
use rand::Rng;

/// A departure from how S3 treats ETags and times. A store may have several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    /// A listing gives another ETag than the object's own answers do.
    ListedEtagDiffers,
    /// Each answer comes from one of this many servers, and each has ETags of its own.
    Mirrors(usize),
    /// Every `If-Match` gets a 412.
    RefusesIfMatch,
    /// No `If-Match` gets a 412.
    IgnoresIfMatch,
    /// ETags start with `W/`, and so by HTTP's rules satisfy no `If-Match`.
    WeakEtags,
    /// All objects have one `last_modified`, which never changes.
    FrozenTimes,
}

const FROZEN_TIME: Duration = Duration::from_secs(1_700_000_000);

/// How the server that gives one answer presents objects.
pub(crate) struct View {
    quirks: Vec<Quirk>,
    mirror: Option<usize>,
    hides_versions: bool,
}

impl View {
    pub(crate) fn pick(quirks: &[Quirk], hides_versions: bool, rng: &mut impl Rng) -> Self {
        let mirror = quirks.iter().find_map(|quirk| match quirk {
            Quirk::Mirrors(count) => Some(rng.random_range(0..*count.max(&1))),
            _ => None,
        });
        Self {
            quirks: quirks.to_vec(),
            mirror,
            hides_versions,
        }
    }

    /// Takes the conditions that the inner store can't judge, since it sees other ETags and times.
    pub(crate) fn take_conditions(&self, options: &mut GetOptions) -> GetOptions {
        if self.quirks.is_empty() {
            return GetOptions::default();
        }
        GetOptions {
            if_match: options
                .if_match
                .take()
                .filter(|_| !self.has(Quirk::IgnoresIfMatch)),
            if_none_match: options.if_none_match.take(),
            if_modified_since: options.if_modified_since.take(),
            if_unmodified_since: options.if_unmodified_since.take(),
            ..GetOptions::default()
        }
    }

    pub(crate) fn check(&self, conditions: &GetOptions, shown: &ObjectMeta) -> Result<()> {
        if let Some(wanted) = &conditions.if_match
            && (self.has(Quirk::RefusesIfMatch) || self.has(Quirk::WeakEtags) && wanted != "*")
        {
            return Err(Error::Precondition {
                path: shown.location.to_string(),
                source: "412 Precondition Failed".into(),
            });
        }
        conditions.check_preconditions(shown)
    }

    /// What a GET or HEAD says of an object.
    pub(crate) fn shown(&self, mut meta: ObjectMeta) -> ObjectMeta {
        if self.hides_versions {
            (meta.e_tag, meta.version) = (None, None);
        }
        if let Some(mirror) = self.mirror {
            meta.e_tag = meta
                .e_tag
                .map(|tag| with_suffix(&tag, &format!("m{mirror}")));
        }
        if self.has(Quirk::WeakEtags) {
            meta.e_tag = meta.e_tag.map(|tag| format!("W/{tag}"));
        }
        if self.has(Quirk::FrozenTimes) {
            meta.last_modified = (UNIX_EPOCH + FROZEN_TIME).into();
        }
        meta
    }

    /// What a listing says of an object.
    pub(crate) fn listed(&self, meta: ObjectMeta) -> ObjectMeta {
        let mut meta = self.shown(meta);
        if self.has(Quirk::ListedEtagDiffers) {
            meta.e_tag = meta.e_tag.map(|tag| with_suffix(&tag, "listed"));
        }
        meta
    }

    fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

fn with_suffix(tag: &str, suffix: &str) -> String {
    match tag.strip_suffix('"') {
        Some(open) => format!("{open}-{suffix}\""),
        None => format!("{tag}-{suffix}"),
    }
}
