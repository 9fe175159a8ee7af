//! Answers DataFusion's calls for a table's files and footers, by whichever way it is opened.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::{ListingTableConfig, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_datasource::file_format::FileMeta;
use datafusion_datasource::lister::FileLister;
use datafusion_datasource_parquet::ParquetFileReaderFactory;
use datafusion_datasource_parquet::file_format::ParquetFormat;
use datafusion_datasource_parquet::footer_source::FooterSource;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use tokio::time::Instant;

use super::Shared;
use super::access::joined;
use super::footers::{Footers, Readers, Use};
use super::listing::{Visit, Wanted, is_named_parquet};
use super::note::{Note, Reuse};
use super::statement::{Listed, Listings, Statement};
use super::{active_state, location_key};

/// One session's hooks.
#[derive(Debug)]
pub(super) struct Tables {
    pub(super) shared: Arc<Shared>,
    /// Those outside any [`Statement`]: `read_parquet`, `register_parquet`, `FROM 'url'`.
    pub(super) listings: Listings,
}

impl Tables {
    fn footers(
        &self,
        session: &dyn Session,
        url: &ObjectStoreUrl,
        purpose: Use,
    ) -> Result<Arc<Footers>> {
        match Statement::of(session) {
            Some(statement) => statement.footers(url),
            None => Footers::new(&self.shared, session, url, purpose),
        }
    }

    fn source_of(
        &self,
        format: &ParquetFormat,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        file: &ObjectMeta,
    ) -> Option<(Listed, Arc<Visit>)> {
        active_state(session).filter(|_| !is_encrypted(format))?;
        let statement = Statement::of(session);
        let listings = statement.as_ref().map_or(&self.listings, |s| &s.listings);
        let (listed, visit) = listings.source_of(store.as_ref(), file)?;
        visit.footers.set_hint(format.metadata_size_hint());
        Some((listed, visit))
    }

    async fn visit(
        &self,
        state: &SessionState,
        url: &ListingTableUrl,
        mut wanted: Wanted,
    ) -> Result<(Arc<Visit>, Reuse)> {
        let statement = Statement::of(state);
        let create = statement.as_ref().filter(|s| s.declares_schema.is_some());
        if let Some(visit) =
            create.and_then(|s| s.locations.lock().get(&location_key(url)).cloned())
        {
            return Ok((visit, Reuse::Always));
        }
        let purpose = if wanted.is_format_unknown {
            Use::Scan
        } else {
            Use::Footers
        };
        let footers = self.footers(state, &url.object_store(), purpose)?;
        let infers_schema = match &statement {
            Some(statement) => statement.declares_schema == Some(false),
            None => Note::of(url).is_parquet.get().is_none(),
        };
        wanted.is_a_glance = create.is_some() && !infers_schema;
        wanted.footers =
            (infers_schema && footers.access.settings.schema_files.is_none()).then(Vec::new);
        let visit = Arc::new(Visit::find(&footers, state, url, &wanted).await?);
        if wanted.is_format_unknown {
            // Cached once the table has opened, so that a corrected statement sees the files anew.
            return Ok((visit, Reuse::Opening(Instant::now())));
        }
        visit.cache();
        if let Some(create) = create {
            create
                .locations
                .lock()
                .insert(location_key(url), Arc::clone(&visit));
        }
        Ok((visit, Reuse::Never))
    }
}

/// Those have their own keys, and DataFusion caches none of their footers.
pub(super) fn is_encrypted(format: &ParquetFormat) -> bool {
    let crypto = &format.options().crypto;
    crypto.file_decryption.is_some() || crypto.factory_id.is_some()
}

/// Whether DataFusion would take `file` for a table of some format.
fn has_format(state: &SessionState, file: &ObjectMeta) -> bool {
    let extension =
        ListingTableConfig::infer_file_extension_and_compression_type(file.location.as_ref());
    extension.is_ok_and(|(extension, _)| state.get_file_format_factory(&extension).is_some())
}

#[async_trait]
impl FileLister for Tables {
    async fn list(
        &self,
        session: &dyn Session,
        store: &dyn ObjectStore,
        url: &ListingTableUrl,
        prefix: Option<&Path>,
        extension: &str,
    ) -> Result<Option<Vec<ObjectMeta>>> {
        // A caller may bring a store of its own.
        let is_registered = |registered: Arc<dyn ObjectStore>| {
            std::ptr::addr_eq(registered.as_ref(), store)
                || registered.to_string() == store.to_string()
        };
        let state = active_state(session).filter(|_| {
            session
                .runtime_env()
                .object_store(url)
                .is_ok_and(is_registered)
        });
        let Some(state) = state else {
            return Ok(None);
        };
        let (note, statement) = (Note::of(url), Statement::of(session));
        let is_parquet = note.is_parquet.get().is_some()
            || extension.ends_with("parquet")
            || statement
                .as_ref()
                .is_some_and(|s| s.declares_schema.is_some());
        // `FROM 'url'` begins by looking for a file whose name gives the format.
        let is_first_call =
            extension.is_empty() && url.get_table_ref().is_none() && statement.is_none();
        let (visit, reuse) = match note.for_listing(is_first_call) {
            Some(visit) => (visit, None),
            None if !is_parquet && !is_first_call => return Ok(None),
            None => {
                let wanted = Wanted {
                    prefix: prefix.cloned(),
                    extension: extension.into(),
                    is_format_unknown: !is_parquet,
                    ..Wanted::default()
                };
                let (visit, reuse) = self.visit(state, url, wanted).await?;
                (visit, Some(reuse))
            }
        };
        let mut files = visit.files(session, url, prefix, extension);
        if !is_parquet && is_first_call {
            if files.first().is_some_and(|first| !has_format(state, first))
                && files.iter().any(is_named_parquet)
            {
                files.retain(is_named_parquet);
            }
            if !files.first().is_some_and(is_named_parquet) {
                let (table, path) = (None, url.prefix().clone());
                visit.cache_for_stock(TableScopedPath { table, path });
                return Ok(Some(files));
            }
        }
        if let Some(reuse) = reuse {
            note.hold(&visit, reuse);
        }
        if statement
            .as_ref()
            .is_some_and(|s| s.declares_schema.is_some())
        {
            note.is_parquet.get_or_init(|| ());
        }
        let listings = statement.as_ref().map_or(&self.listings, |s| &s.listings);
        listings.add(store, &note, &visit);
        Ok(Some(files))
    }
}

#[async_trait]
impl FooterSource for Tables {
    async fn infer_schema(
        &self,
        format: &ParquetFormat,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<Option<SchemaRef>> {
        let source = files
            .first()
            .and_then(|file| self.source_of(format, session, store, file));
        let Some(((listed, visit), state)) = source.zip(active_state(session)) else {
            return Ok(None);
        };
        let inferred = visit.footers.infer_schema(format, state, files).await;
        let note = listed.note.upgrade().unwrap_or_default();
        let held = note.visit.lock().take();
        let (schema, sample) =
            inferred.inspect_err(|_| visit.footers.forget(&files[0].location))?;
        visit.cache();
        *note.sample.lock() = sample;
        note.is_parquet.get_or_init(|| ());
        if let Some((_, Reuse::Opening(_))) = held {
            note.hold(&visit, Reuse::Planning(Instant::now()));
        }
        Ok(Some(schema))
    }

    async fn infer_stats_and_ordering(
        &self,
        format: &ParquetFormat,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: &SchemaRef,
        file: &ObjectMeta,
    ) -> Result<Option<FileMeta>> {
        let Some((_, visit)) = self.source_of(format, session, store, file) else {
            return Ok(None);
        };
        let (footers, schema, file) =
            (Arc::clone(&visit.footers), Arc::clone(schema), file.clone());
        let known = footers.cached_statistics(&file, &schema).ok_or_else(|| {
            SpawnedTask::spawn(async move {
                let footer = footers.footer(&file, &footers.planner).await?;
                footers.check_fit(&file.location, &footer.metadata)?;
                footers.summarize(&file, &footer, &schema)
            })
        });
        // A `LIMIT` takes the files that answer first. In stock, which has their
        // statistics from `CREATE`, those are the first in the listing.
        let _turn = visit.turn.lock().await;
        match known {
            Ok(known) => Ok(Some(known)),
            Err(reading) => joined(reading).await.map(Some),
        }
    }

    fn reader_factory(
        &self,
        format: &ParquetFormat,
        session: &dyn Session,
        url: &ObjectStoreUrl,
    ) -> Result<Option<Arc<dyn ParquetFileReaderFactory>>> {
        if active_state(session).is_none() || is_encrypted(format) {
            return Ok(None);
        }
        let footers = self.footers(session, url, Use::Footers)?;
        footers.set_hint(format.metadata_size_hint());
        Ok(Some(Arc::new(Readers(footers))))
    }
}
