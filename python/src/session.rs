//! The native half of `Session`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{ParamValues, Result};
use pyo3::prelude::*;

use crate::error::exception;
use crate::process::ProcessBound;
use crate::result::QueryResult;
use crate::wait::Engine;
use crate::{import, params};

#[pyclass(frozen, module = "datafusion_readahead._native")]
pub(crate) struct Session(ProcessBound<Arc<Engine>>);

#[pymethods]
impl Session {
    #[new]
    fn new(display: Option<Py<PyAny>>) -> PyResult<Self> {
        Ok(Self(ProcessBound::new(Engine::new(display)?)))
    }

    fn sql(
        &self,
        py: Python<'_>,
        text: String,
        params: HashMap<String, params::Param>,
    ) -> PyResult<QueryResult> {
        let engine = self.0.get()?;
        let values = params.into_iter().map(|(name, param)| {
            let value = param
                .scalar()
                .map_err(|error| error.context(format!("${name}")))?;
            Ok((name, value))
        });
        let values = values.collect::<Result<Vec<_>>>().map_err(exception)?;
        let values = (!values.is_empty()).then(|| ParamValues::from(values));
        let session = engine.session.clone();
        let query = engine.run(py, async move { session.sql(&text, values).await })?;
        QueryResult::new(py, engine, query)
    }

    fn set(&self, py: Python<'_>, name: String, value: String) -> PyResult<()> {
        let engine = self.0.get()?;
        let session = engine.session.clone();
        engine.run(py, async move { session.set(&name, &value).await })
    }

    fn configure_store(&self, url: &str, options: Vec<(String, String)>) -> PyResult<()> {
        let session = &self.0.get()?.session;
        session.configure_store(url, &options).map_err(exception)
    }

    fn create_table(
        &self,
        py: Python<'_>,
        name: String,
        format: String,
        location: String,
        options: Vec<(String, String)>,
    ) -> PyResult<()> {
        let engine = self.0.get()?;
        let session = engine.session.clone();
        engine.run(py, async move {
            session
                .create_table(&name, &format, &location, options)
                .await
        })
    }

    fn register_arrow(&self, name: &str, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let ctx = self.0.get()?.session.context();
        let table = Arc::new(import::table(data)?);
        ctx.deregister_table(name).map_err(exception)?;
        ctx.register_table(name, table).map(drop).map_err(exception)
    }
}
