//! The life of one request: sent, answered, transferred, and logged however it ends.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::link::TransferId;
use crate::log::{Outcome, Ticket};
use crate::retry::Failure;
use crate::server::Server;

/// What can go wrong with a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// An error comes in place of the first byte.
    Fail,
    /// A 503 comes in place of the first byte, and the client retries by itself.
    Unavailable,
    /// No answer ever comes.
    Hang,
    /// The first byte comes this much later.
    Delay(Duration),
    /// The body lacks its last byte, and no error says so.
    ShortBody,
}

/// A request in flight. Dropping it ends it: as aborted, unless it has failed or finished.
pub(crate) struct Call {
    server: Arc<Server>,
    ticket: Ticket,
    first_byte: Instant,
    deadline: Option<Instant>,
    fault: Option<Fault>,
    transfer: Option<TransferId>,
    outcome: Outcome,
}

impl Call {
    pub(crate) fn new(
        server: Arc<Server>,
        ticket: Ticket,
        latency: Duration,
        timeout: Option<Duration>,
    ) -> Self {
        let now = Instant::now();
        Self {
            server,
            ticket,
            first_byte: now + latency,
            deadline: timeout.map(|timeout| now + timeout),
            fault: None,
            transfer: None,
            outcome: Outcome::Aborted,
        }
    }

    /// Corrects the log once the object's size has given the range its meaning.
    pub(crate) fn resolve_range(&self, range: Range<u64>) {
        if let Some(request) = self.server.state.lock().log.find(self.ticket) {
            request.range = range;
        }
    }

    pub(crate) fn delay(&mut self, delay: Duration) {
        self.first_byte += delay;
    }

    /// Waits for the head of the response, behind which `length` bytes start to flow.
    pub(crate) async fn response(&mut self, length: u64) -> Result<(), Failure> {
        self.fault = self.choose_fault();
        if let Some(Fault::Delay(delay)) = self.fault {
            self.delay(delay);
        }
        if length > 0 && matches!(self.fault, None | Some(Fault::Delay(_) | Fault::ShortBody)) {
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
        });
        let answer = answer.await.and(match self.fault {
            Some(Fault::Fail) => Err(Failure::Injected),
            Some(Fault::Unavailable) => Err(Failure::Unavailable),
            _ => Ok(()),
        });
        answer.inspect_err(|_| self.outcome = Outcome::Failed)
    }

    pub(crate) async fn last_byte(&self) -> Result<(), Failure> {
        let Some(id) = self.transfer else {
            return Ok(());
        };
        self.in_time(async {
            loop {
                let aborted = self.server.transfer_aborted.notified();
                let Some(end) = self.server.state.lock().link.earliest_end(id) else {
                    return;
                };
                let _ = timeout_at(end, aborted).await;
            }
        })
        .await
    }

    /// For how long the body has been flowing.
    pub(crate) fn transfer_time(&self) -> Duration {
        self.first_byte.elapsed()
    }

    /// How many bytes of the body have arrived.
    pub(crate) fn arrived(&self) -> usize {
        self.transfer
            .map_or(0, |id| self.server.state.lock().link.arrived(id) as usize)
    }

    pub(crate) fn end(mut self, outcome: Outcome) {
        self.outcome = outcome;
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

    async fn in_time(&self, work: impl Future<Output = ()>) -> Result<(), Failure> {
        let Some(deadline) = self.deadline else {
            work.await;
            return Ok(());
        };
        timeout_at(deadline, work)
            .await
            .map_err(|_| Failure::TimedOut)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut state = self.server.state.lock();
        let bytes = self.transfer.map_or(0, |id| state.link.remove(id));
        state.log.close(self.ticket, self.outcome, bytes);
        let frees_the_link =
            self.transfer.is_some() && self.outcome != Outcome::Done && state.link.is_full();
        drop(state);
        if frees_the_link {
            self.server.transfer_aborted.notify_waiters();
        }
    }
}
