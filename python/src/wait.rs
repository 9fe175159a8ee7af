//! Runs work on a session's threads, while Python's thread waits without the GIL.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use datafusion::common::DataFusionError;
use datafusion::common::runtime::SpawnedTask;
use datafusion_readahead_cli::{Session, Watch};
use futures::FutureExt;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::error::exception;

/// How soon Ctrl-C is noticed.
const TICK: Duration = Duration::from_millis(50);
/// As much as the shell plans on. A worker's default is a quarter of it.
const STACK: usize = 8 << 20;

/// What a session and its results share.
pub(crate) struct Engine {
    pub(crate) session: Session,
    runtime: Option<Runtime>,
    /// Is called with each line of progress, and with `None` to remove it.
    display: Option<Py<PyAny>>,
}

impl Engine {
    pub(crate) fn new(display: Option<Py<PyAny>>) -> PyResult<Arc<Self>> {
        let mut runtime = Builder::new_multi_thread();
        runtime.thread_name("readahead").thread_stack_size(STACK);
        Ok(Arc::new(Self {
            session: Session::new().map_err(exception)?,
            runtime: Some(runtime.enable_all().build()?),
            display,
        }))
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("only `drop` takes it")
    }

    /// Dropping the task cancels it.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> SpawnedTask<T> {
        let _runtime = self.runtime().enter();
        SpawnedTask::spawn(work)
    }

    pub(crate) fn run<T: Send + 'static>(
        self: &Arc<Self>,
        py: Python<'_>,
        work: impl Future<Output = datafusion::common::Result<T>> + Send + 'static,
    ) -> PyResult<T> {
        Waiter::new(self).run(py, work)
    }
}

impl Drop for Engine {
    /// Doesn't wait: the threads may need the GIL, to release a buffer of Python's.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The waits of one statement.
pub(crate) struct Waiter {
    engine: Arc<Engine>,
    watch: Watch,
    last_tick: Instant,
    last_line: Option<Instant>,
}

impl Waiter {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        Self {
            engine: Arc::clone(engine),
            watch: engine.session.watch(),
            last_tick: Instant::now(),
            last_line: None,
        }
    }

    pub(crate) fn run<T: Send + 'static>(
        &mut self,
        py: Python<'_>,
        work: impl Future<Output = datafusion::common::Result<T>> + Send + 'static,
    ) -> PyResult<T> {
        let task = self.engine.spawn(work);
        match self.wait(Some(py), task)? {
            Ok(outcome) => outcome.map_err(exception),
            Err(panic) => Err(exception(DataFusionError::ExecutionJoin(panic.into()))),
        }
    }

    /// Whether signals should be looked at, though nothing had to wait.
    pub(crate) fn is_due(&self) -> bool {
        self.last_tick.elapsed() >= TICK
    }

    /// `py` is `None` on a thread that Python doesn't know, which gets no signals.
    pub(crate) fn wait<T: Send>(
        &mut self,
        py: Option<Python<'_>>,
        work: impl Future<Output = T> + Send,
    ) -> PyResult<T> {
        let Some(py) = py else {
            return Ok(futures::executor::block_on(work));
        };
        let mut work = work.boxed();
        loop {
            if self.is_due() {
                self.tick(py)?;
            }
            if let Some(outcome) = py.detach(|| poll_for(&mut work, TICK)) {
                return Ok(outcome);
            }
        }
    }

    fn tick(&mut self, py: Python<'_>) -> PyResult<()> {
        self.last_tick = Instant::now();
        py.check_signals()?;
        if let Some(display) = &self.engine.display
            && self
                .last_line
                .is_none_or(|shown| shown.elapsed() >= Watch::REFRESH)
            && let Some(line) = self.watch.line()
        {
            self.last_line = Some(Instant::now());
            display.call1(py, (line,))?;
        }
        Ok(())
    }

    /// Removes the line of progress.
    pub(crate) fn clear(&mut self) {
        if let (Some(display), Some(_)) = (&self.engine.display, self.last_line.take())
            && is_python_thread()
        {
            Python::try_attach(|py| drop(display.call1(py, (py.None(),))));
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Another library's thread must not ask for the GIL: whoever holds that may be waiting for it.
#[expect(unsafe_code, reason = "pyo3 has no safe way to ask")]
pub(crate) fn is_python_thread() -> bool {
    // SAFETY: this reads a thread-local value, and may be called without the GIL.
    !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null()
}

/// Tokio's timers would not do: they fire on the workers, which may all be busy.
fn poll_for<T>(work: &mut (impl Future<Output = T> + Unpin), time: Duration) -> Option<T> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, deadline) = (
        Waker::from(Arc::new(Unpark(thread::current()))),
        Instant::now() + time,
    );
    loop {
        if let Poll::Ready(outcome) = work.poll_unpin(&mut Context::from_waker(&waker)) {
            return Some(outcome);
        }
        thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
    }
}
