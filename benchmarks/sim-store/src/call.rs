//! The life of one request: sent, answered, transferred, and logged however it ends.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::link::{Link, TransferId};
use crate::log::{Kind, Log, Outcome, Request, Ticket};
use crate::profile::{Latencies, Profile};

/// What can go wrong with a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// An error comes in place of the first byte.
    Fail,
    /// No answer ever comes.
    Hang,
    /// The first byte comes this much later.
    Delay(Duration),
    /// The body lacks its last byte, and no error says so.
    ShortBody,
}

type Faults = Arc<dyn Fn(&Request) -> Option<Fault> + Send + Sync>;

/// What the requests to one store have in common.
pub(crate) struct Server {
    pub(crate) state: Mutex<State>,
    /// Tells transfers that they may end sooner than expected.
    transfer_aborted: Notify,
}

pub(crate) struct State {
    pub(crate) log: Log,
    pub(crate) link: Link,
    pub(crate) latencies: Latencies,
    pub(crate) faults: Option<Faults>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_concurrent: usize,
}

impl Server {
    pub(crate) fn new(profile: Profile) -> Self {
        let state = State {
            log: Log::new(),
            link: Link::new(profile.connection_bandwidth(), profile.link_bandwidth()),
            latencies: Latencies::new(profile, 0),
            faults: None,
            timeout: None,
            max_concurrent: usize::MAX,
        };
        Self {
            state: Mutex::new(state),
            transfer_aborted: Notify::new(),
        }
    }

    pub(crate) fn send(
        self: &Arc<Self>,
        kind: Kind,
        path: &Path,
        range: Range<u64>,
    ) -> Result<Call> {
        let mut state = self.state.lock();
        if state.log.stats.in_flight >= state.max_concurrent {
            state.log.refuse(kind, path, range);
            return Err(error(path, "too many concurrent requests"));
        }
        let now = Instant::now();
        Ok(Call {
            server: Arc::clone(self),
            ticket: state.log.open(kind, path, range),
            path: path.clone(),
            first_byte: now + state.latencies.draw(),
            deadline: state.timeout.map(|timeout| now + timeout),
            fault: None,
            transfer: None,
            outcome: Outcome::Aborted,
        })
    }
}

/// A request in flight. Dropping it ends it: as aborted, unless it has failed or finished.
pub(crate) struct Call {
    server: Arc<Server>,
    ticket: Ticket,
    path: Path,
    first_byte: Instant,
    deadline: Option<Instant>,
    fault: Option<Fault>,
    transfer: Option<TransferId>,
    outcome: Outcome,
}

impl Call {
    /// Corrects the log once the object's size has given the range its meaning.
    pub(crate) fn resolve_range(&self, range: Range<u64>) {
        if let Some(request) = self.server.state.lock().log.find(self.ticket) {
            request.range = range;
        }
    }

    /// Waits for the head of the response, behind which `length` bytes start to flow.
    pub(crate) async fn response(&mut self, length: u64) -> Result<()> {
        self.fault = self.choose_fault();
        if let Some(Fault::Delay(delay)) = self.fault {
            self.first_byte += delay;
        }
        if length > 0 && !matches!(self.fault, Some(Fault::Fail | Fault::Hang)) {
            let length = length - self.missing_bytes() as u64;
            self.transfer = Some(self.server.state.lock().link.add(self.first_byte, length));
        }
        let answer = self.in_time(async {
            if self.fault == Some(Fault::Hang) {
                std::future::pending::<()>().await;
            }
            // Even a sleep that is already due waits for the timer's next tick.
            if self.first_byte > Instant::now() {
                sleep_until(self.first_byte).await;
            }
            match self.fault {
                Some(Fault::Fail) => Err(error(&self.path, "injected failure")),
                _ => Ok(()),
            }
        });
        answer.await.inspect_err(|_| self.outcome = Outcome::Failed)
    }

    /// Waits for the last byte of the body, unless its `content` is an error.
    pub(crate) async fn finish<T>(mut self, content: Result<T>) -> Result<T> {
        let result = match (content, self.transfer) {
            (Ok(content), Some(id)) => self.in_time(self.last_byte(id)).await.map(|()| content),
            (content, _) => content,
        };
        self.outcome = if result.is_ok() {
            Outcome::Done
        } else {
            Outcome::Failed
        };
        result
    }

    /// How many bytes to cut from the end of the body.
    pub(crate) fn missing_bytes(&self) -> usize {
        usize::from(self.fault == Some(Fault::ShortBody))
    }

    fn choose_fault(&self) -> Option<Fault> {
        let mut state = self.server.state.lock();
        let faults = Arc::clone(state.faults.as_ref()?);
        let request = state.log.find(self.ticket)?.clone();
        // The closure may use the store.
        drop(state);
        faults(&request)
    }

    async fn last_byte(&self, id: TransferId) -> Result<()> {
        loop {
            let aborted = self.server.transfer_aborted.notified();
            let Some(end) = self.server.state.lock().link.expected_end(id) else {
                return Ok(());
            };
            let _ = timeout_at(end, aborted).await;
        }
    }

    async fn in_time(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(deadline) = self.deadline else {
            return work.await;
        };
        let result = timeout_at(deadline, work).await;
        result.unwrap_or_else(|_| Err(error(&self.path, "request timed out")))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        let bytes = self.transfer.map_or(0, |id| state.link.remove(id));
        state.log.close(self.ticket, self.outcome, bytes);
        drop(state);
        if self.transfer.is_some() && self.outcome != Outcome::Done {
            self.server.transfer_aborted.notify_waiters();
        }
    }
}

fn error(path: &Path, cause: &str) -> Error {
    Error::Generic {
        store: "SimStore",
        source: format!("{cause}: {path}").into(),
    }
}
