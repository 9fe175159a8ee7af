//! The one path of every request: admitted, watched, hedged, and tried again.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{Fuse, FusedFuture, FutureExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::controller::{Signal, Ticket};
use super::{Ask, Class, Client, Store, is_stale};
use crate::policy::TUNING;

/// What passes between a request and those who wait for it.
#[derive(Debug, Default)]
pub(crate) struct Attention {
    /// Set, to stock's floor, once a decoder waits.
    floor: watch::Sender<Option<usize>>,
    is_stalled: watch::Sender<bool>,
    pub(crate) hedges: AtomicUsize,
}

impl Attention {
    pub(crate) fn hurry(&self, floor: usize) {
        self.floor
            .send_if_modified(|old| old.replace(floor).is_none());
    }

    pub(crate) async fn hurried(&self) -> usize {
        let mut floor = self.floor.subscribe();
        let floor = floor.wait_for(Option::is_some).await;
        floor.map_or(1, |floor| floor.unwrap_or(1))
    }

    pub(crate) async fn stalled(&self) {
        // Can't fail: `self` is the sender.
        let _ = self.is_stalled.subscribe().wait_for(|is| *is).await;
    }
}

/// Where an attempt reports its response.
#[derive(Debug, Clone)]
pub(crate) struct Transfer {
    store: Arc<Store>,
    ticket: Ticket,
}

impl Transfer {
    pub(crate) fn answered(&self) {
        (self.store).with(|controller, now| controller.answered(self.ticket, now));
    }

    pub(crate) fn received(&self, bytes: u64) {
        self.store.totals.bytes.fetch_add(bytes, Relaxed);
        (self.store).with(|controller, now| controller.received(self.ticket, bytes, now));
    }

    /// For a reader that shows nothing of its responses.
    pub(crate) fn received_unseen(&self, bytes: u64) {
        self.store.totals.bytes.fetch_add(bytes, Relaxed);
        (self.store).with(|controller, now| controller.received_unseen(self.ticket, bytes, now));
    }
}

/// A place in line or in flight, which is given up on drop.
struct Admission {
    progress: Transfer,
    signals: mpsc::UnboundedReceiver<Signal>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.progress.store.leave(self.progress.ticket);
    }
}

/// The store's own error, if that is what caused `error`.
pub(crate) fn store_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a object_store::Error> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|e| e.downcast_ref())
}

/// Whether the store has answered, so that asking again would change nothing.
fn is_final(error: &(dyn Error + 'static)) -> bool {
    use object_store::Error::{NotImplemented, NotSupported, Precondition};
    is_stale(error)
        || matches!(
            store_error(error),
            Some(NotImplemented { .. } | NotSupported { .. } | Precondition { .. })
        )
}

impl Store {
    /// Runs `attempt` when the store has room. It may be aborted and run again.
    ///
    /// `object_store` has retried by the time an attempt fails, so only our own crowd is
    /// left to blame. A request that stock would send too ends as stock's would begin: alone.
    pub(crate) async fn send<T, E, F>(
        self: &Arc<Self>,
        client: &Client,
        mut ask: Ask,
        attention: &Attention,
        attempt: impl Fn(Transfer) -> F,
    ) -> Result<T, E>
    where
        E: Error + 'static,
        F: Future<Output = Result<T, E>>,
    {
        let (mut failures, mut lone_failures) = (0, 0);
        loop {
            let (error, crowd) = match self.hedged(client, ask, attention, &attempt).await {
                Ok(answer) => {
                    if failures > 0 {
                        self.confirm_overload();
                    }
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            failures += 1;
            // One may be a passing fault, which stock would have met at another time.
            lone_failures += usize::from(crowd.is_none() || ask.class == Class::Alone);
            let was_refused = crowd == Some(true) && failures < TUNING.refusals;
            if lone_failures > 1 {
                self.with(|controller, now| controller.dismiss_failures(now));
            }
            if is_final(&error) || lone_failures > 1 || (ask.is_speculative && !was_refused) {
                return Err(error);
            }
            if !was_refused && (crowd.is_none() || failures > 1) {
                (ask.class, ask.is_typical) = (Class::Alone, false);
            }
            ask.floor = ask.floor.min(1);
        }
    }

    /// One attempt, and a second beside it if the controller says so. An error comes
    /// with what [`Controller::failed`](super::controller::Controller::failed) made of it.
    async fn hedged<T, E, F>(
        self: &Arc<Self>,
        client: &Client,
        ask: Ask,
        attention: &Attention,
        attempt: &impl Fn(Transfer) -> F,
    ) -> Result<T, (E, Option<bool>)>
    where
        E: Error + 'static,
        F: Future<Output = Result<T, E>>,
    {
        let wants_hedge = tokio::sync::Notify::new();
        let hedge = async {
            wants_hedge.notified().await;
            attention.hedges.fetch_add(1, Relaxed);
            // Not typical: a hedge is not hedged.
            let (floor, is_typical) = (ask.floor + 1, false);
            let ask = Ask {
                floor,
                is_typical,
                ..ask
            };
            Box::pin(self.run(client, ask, attention, &wants_hedge, attempt)).await
        };
        tokio::select! {
            biased;
            result = self.run(client, ask, attention, &wants_hedge, attempt) => result,
            Ok(answer) = hedge => Ok(answer),
        }
    }

    async fn run<T, E, F>(
        self: &Arc<Self>,
        client: &Client,
        ask: Ask,
        attention: &Attention,
        wants_hedge: &tokio::sync::Notify,
        attempt: &impl Fn(Transfer) -> F,
    ) -> Result<T, (E, Option<bool>)>
    where
        E: Error + 'static,
        F: Future<Output = Result<T, E>>,
    {
        let (ticket, signals) = self.ask(client, ask);
        let store = Arc::clone(self);
        let progress = Transfer { store, ticket };
        let mut place = Admission { progress, signals };
        let mut hurried = pin!(attention.hurried().fuse());
        let mut running = pin!(Fuse::terminated());
        let (mut sent, mut review) = (Instant::now(), Instant::now());
        let result = loop {
            tokio::select! {
                biased;
                result = &mut running, if !running.is_terminated() => break result,
                Some(signal) = place.signals.recv() => match signal {
                    Signal::Start => {
                        running.set(self.begin(ask.class, attempt, place.progress.clone()).fuse());
                        sent = Instant::now();
                        review = sent + self.review_after(Duration::ZERO);
                    }
                    Signal::Stop => running.set(Fuse::terminated()),
                    Signal::Hedge => wants_hedge.notify_one(),
                    Signal::Stalled => drop(attention.is_stalled.send_replace(true)),
                },
                floor = &mut hurried, if !hurried.is_terminated() => {
                    self.with(|controller, now| controller.hurry(ticket, floor, now));
                }
                () = async { sleep_until(review).await }, if !running.is_terminated() => {
                    let delay = review.elapsed();
                    self.with(|controller, now| controller.review(ticket, delay, now));
                    review = Instant::now() + self.review_after(sent.elapsed());
                }
            }
        };
        self.with(|controller, now| match result {
            Ok(answer) => {
                controller.succeeded(ticket, now);
                Ok(answer)
            }
            Err(error) if is_final(&error) => Err((error, None)),
            Err(error) => Err((error, controller.failed(ticket, now))),
        })
    }

    async fn begin<F: Future>(
        &self,
        class: Class,
        attempt: &impl Fn(Transfer) -> F,
        progress: Transfer,
    ) -> F::Output {
        if class == Class::Alone {
            // The store may still count the requests that were aborted for this one.
            let aborted = self.estimate().time_for(TUNING.small_request);
            sleep(TUNING.back_off.max(2 * aborted)).await;
        }
        attempt(progress).await
    }

    /// Nothing is due before the first byte is, and little changes for a request that is old.
    fn review_after(&self, age: Duration) -> Duration {
        self.with(|controller, _| {
            let latency = controller.estimate().latency;
            let overtime = age.saturating_sub(latency) / 16;
            (controller.review_interval().max(overtime)).max(latency.saturating_sub(age))
        })
    }
}
