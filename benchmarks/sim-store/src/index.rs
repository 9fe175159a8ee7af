//! A sorted copy of a store's keys. `InMemory` walks all keys under a prefix for any listing.

use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, Result};

use crate::listing::Objects;

pub(crate) struct Index(Arc<[ObjectMeta]>);

impl Index {
    pub(crate) async fn of(store: &dyn ObjectStore) -> Result<Self> {
        let mut objects: Vec<_> = store.list(None).try_collect().await?;
        objects.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(Self(objects.into()))
    }

    pub(crate) fn list(&self, prefix: Option<&Path>, offset: Option<&Path>) -> Objects {
        let mut positions = self.under(&prefix.cloned().unwrap_or_default());
        if let Some(offset) = offset {
            let after = self.0.partition_point(|meta| meta.location <= *offset);
            positions.start = positions.start.max(after);
        }
        let objects = Arc::clone(&self.0);
        stream::iter(positions)
            .map(move |n| Ok(objects[n].clone()))
            .boxed()
    }

    pub(crate) fn level(&self, prefix: Option<&Path>) -> ListResult {
        let prefix = prefix.cloned().unwrap_or_default();
        let (mut objects, mut common_prefixes) = (Vec::new(), Vec::new());
        let mut positions = self.under(&prefix);
        while let Some(position) = positions.next() {
            let meta = &self.0[position];
            let mut parts = meta.location.prefix_match(&prefix).into_iter().flatten();
            if let (Some(name), Some(_)) = (parts.next(), parts.next()) {
                let folder = prefix.clone().join(name);
                positions.start = self.under(&folder).end;
                common_prefixes.push(folder);
            } else {
                objects.push(meta.clone());
            }
        }
        ListResult {
            objects,
            common_prefixes,
            extensions: Default::default(),
        }
    }

    fn under(&self, folder: &Path) -> Range<usize> {
        if folder.as_ref().is_empty() {
            return 0..self.0.len();
        }
        let first_from = |key: String| {
            self.0
                .partition_point(|meta| meta.location.as_ref() < key.as_str())
        };
        // `0` is the character after `/`.
        first_from(format!("{folder}/"))..first_from(format!("{folder}0"))
    }
}
