//! Hands a running query's batches to another library, through Arrow's C stream interface.

use std::ffi::CStr;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion_readahead_cli::{Query, Summary};
use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::mpsc::{self, Receiver};

use crate::error::exception;
use crate::process::ProcessBound;
use crate::wait::{Engine, Waiter, is_python_thread};

pub(crate) const CAPSULE: &CStr = c"arrow_array_stream";
/// The batches that may wait for a slow consumer.
const BACKLOG: usize = 2;

pub(crate) fn capsule(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), CAPSULE)
}

/// One run of a query. Dropping it cancels that.
pub(crate) struct Stream {
    schema: SchemaRef,
    first: Option<RecordBatch>,
    state: ProcessBound<State>,
}

enum State {
    Running(Box<Run>),
    Ended,
    Failed(String),
}

struct Run {
    /// `None` marks the end, so that a task that has died doesn't look like one.
    batches: Receiver<Result<Option<RecordBatch>>>,
    _task: SpawnedTask<()>,
    waiter: Waiter,
}

impl Stream {
    /// Waits for the first batch. Until then an error can still be an exception of our own.
    pub(crate) fn start(
        py: Python<'_>,
        engine: &Arc<Engine>,
        query: Query,
        summary: Arc<Mutex<Option<Summary>>>,
    ) -> PyResult<Self> {
        let mut waiter = Waiter::new(engine);
        let mut rows = waiter.run(py, async move { query.run().await })?;
        let (schema, (sender, batches)) = (rows.schema(), mpsc::channel(BACKLOG));
        let task = engine.spawn(async move {
            let send_all = async {
                while let Some(batch) = rows.next().await? {
                    let _ = sender.send(Ok(Some(batch))).await;
                }
                *summary.lock() = Some(rows.summary());
                Ok(None)
            };
            let end = send_all.await;
            let _ = sender.send(end).await;
        });
        let mut run = Run {
            batches,
            _task: task,
            waiter,
        };
        let first = run.receive(Some(py))?.map_err(exception)?;
        Ok(Self {
            schema,
            state: ProcessBound::new(match first {
                Some(_) => State::Running(Box::new(run)),
                None => State::Ended,
            }),
            first,
        })
    }
}

impl Run {
    fn receive(&mut self, py: Option<Python<'_>>) -> PyResult<Result<Option<RecordBatch>>> {
        let received = self.waiter.wait(py, self.batches.recv())?;
        Ok(received.unwrap_or_else(|| Err(exec_datafusion_err!("The query ended with a panic"))))
    }

    fn next(&mut self) -> Result<Option<RecordBatch>, String> {
        let ready = (!self.waiter.is_due()).then(|| self.batches.try_recv().ok());
        let received = match ready.flatten() {
            Some(received) => Ok(received),
            None if is_python_thread() => Python::attach(|py| {
                self.receive(Some(py)).map_err(|error| {
                    // These run Python's code, which would take the interrupt.
                    let message = error.to_string();
                    self.waiter.clear();
                    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
                        interrupt_again();
                    }
                    message
                })
            }),
            None => self.receive(None).map_err(|_| String::new()),
        };
        received?.map_err(|error| datafusion_readahead_cli::without_signatures(&error.to_string()))
    }
}

/// The C interface carries only a message, so Python is made to raise `KeyboardInterrupt` afterwards.
#[expect(unsafe_code, reason = "pyo3 has no safe way to do so")]
fn interrupt_again() {
    // SAFETY: this only sets a flag, and may be called at any time.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // The message becomes a C string.
        let failure = |text: &str| {
            Some(Err(ArrowError::ExternalError(
                text.replace('\0', " ").into(),
            )))
        };
        let Ok(state) = self.state.get_mut() else {
            return failure(crate::process::INHERITED);
        };
        if let Some(first) = self.first.take() {
            return Some(Ok(first));
        }
        if let State::Running(run) = state {
            *state = match run.next() {
                Ok(Some(batch)) => return Some(Ok(batch)),
                Ok(None) => State::Ended,
                Err(message) => State::Failed(message),
            };
        }
        match state {
            State::Failed(message) => failure(message),
            _ => None,
        }
    }
}

impl RecordBatchReader for Stream {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}
