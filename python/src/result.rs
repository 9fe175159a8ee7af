//! The native half of `Result`.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use datafusion_readahead_cli::{Query, Summary};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::error::exception;
use crate::preview::{Preview, preview};
use crate::process::ProcessBound;
use crate::stream::{Stream, capsule};
use crate::wait::Engine;

#[pyclass(frozen, name = "Result", module = "datafusion_readahead._native")]
pub(crate) struct QueryResult(ProcessBound<Inner>);

struct Inner {
    query: Query,
    /// All its rows, if it is not to run again.
    held: Option<Batches>,
    /// Of the last run that reached its end.
    summary: Arc<Mutex<Option<Summary>>>,
    engine: Arc<Engine>,
}

type Batches = (SchemaRef, Vec<RecordBatch>);

impl Inner {
    fn fetch(&self, py: Python<'_>, query: Query) -> PyResult<Batches> {
        if let Some(held) = &self.held {
            return Ok(held.clone());
        }
        let summary = Arc::clone(&self.summary);
        self.engine.run(py, async move {
            let (mut rows, mut batches) = (query.run().await?, vec![]);
            while let Some(batch) = rows.next().await? {
                batches.push(batch);
            }
            *summary.lock() = Some(rows.summary());
            Ok((rows.schema(), batches))
        })
    }
}

impl QueryResult {
    /// A statement with an effect runs now, and only once.
    pub(crate) fn new(py: Python<'_>, engine: &Arc<Engine>, query: Query) -> PyResult<Self> {
        let mut inner = Inner {
            query,
            held: None,
            summary: Arc::default(),
            engine: Arc::clone(engine),
        };
        if !inner.query.only_selects() {
            inner.held = Some(inner.fetch(py, inner.query.clone())?);
        }
        Ok(Self(ProcessBound::new(inner)))
    }
}

#[pymethods]
impl QueryResult {
    fn columns(&self) -> PyResult<Vec<String>> {
        let schema = self.0.get()?.query.schema();
        Ok(schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect())
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let inner = self.0.get()?;
        if let Some((schema, batches)) = inner.held.clone() {
            return capsule(
                py,
                RecordBatchIterator::new(batches.into_iter().map(Ok), schema),
            );
        }
        let summary = Arc::clone(&inner.summary);
        capsule(
            py,
            Stream::start(py, &inner.engine, inner.query.clone(), summary)?,
        )
    }

    fn collect(&self, py: Python<'_>) -> PyResult<Self> {
        let inner = self.0.get()?;
        Ok(Self(ProcessBound::new(Inner {
            held: Some(inner.fetch(py, inner.query.clone())?),
            query: inner.query.clone(),
            summary: Arc::clone(&inner.summary),
            engine: Arc::clone(&inner.engine),
        })))
    }

    fn preview(&self, py: Python<'_>, rows: usize) -> PyResult<Preview> {
        let inner = self.0.get()?;
        let rows = if inner.query.is_report() {
            usize::MAX
        } else {
            rows
        };
        let query = match inner.held {
            Some(_) => inner.query.clone(),
            None => inner
                .query
                .head(rows.saturating_add(1))
                .map_err(exception)?,
        };
        let (schema, batches) = inner.fetch(py, query)?;
        preview(&schema, &batches, rows, inner.query.is_report()).map_err(exception)
    }

    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(summary) = self.0.get()?.summary.lock().clone() else {
            return Ok(None);
        };
        let (fields, traffic) = (PyDict::new(py), summary.traffic);
        for (name, count) in [
            ("files_listed", summary.files_listed),
            ("files_pruned", summary.files_pruned),
            ("files_read", summary.files_read),
            ("lists", traffic.lists),
            ("gets", traffic.gets),
            ("heads", traffic.heads),
            ("writes", traffic.writes),
            ("bytes", traffic.bytes),
            ("cached_bytes", summary.cached_bytes),
        ] {
            fields.set_item(name, count)?;
        }
        fields.set_item("bound", summary.bound.map(|bound| bound.to_string()))?;
        fields.set_item("is_shared", summary.is_shared)?;
        fields.set_item("text", summary.to_string())?;
        Ok(Some(fields))
    }
}
