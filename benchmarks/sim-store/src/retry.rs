//! How a request fails, and what object_store's client does about it with its default settings.

use std::time::Duration;

use object_store::path::Path;
use object_store::{Error, Result};
use rand::Rng;
use tokio::time::{Instant, sleep};

use crate::server::Server;

const MAX_RETRIES: usize = 10;
const RETRY_TIMEOUT: Duration = Duration::from_secs(180);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    Injected,
    Crowded,
    Forbidden,
    Unavailable,
    TimedOut,
}

impl Failure {
    pub(crate) fn into_error(self, path: &Path) -> Error {
        let cause = match self {
            Self::Injected => "injected failure",
            Self::Crowded => "too many concurrent requests",
            Self::Unavailable => "503 Service Unavailable",
            Self::TimedOut => "request timed out",
            Self::Forbidden => {
                return Error::PermissionDenied {
                    path: path.to_string(),
                    source: "403 Forbidden".into(),
                };
            }
        };
        Error::Generic {
            store: "SimStore",
            source: format!("{cause}: {path}").into(),
        }
    }
}

/// The retries that are left to one call. Its head and its body share them.
pub(crate) struct Retries {
    began: Instant,
    used: usize,
    backoff: Duration,
}

impl Retries {
    pub(crate) fn new() -> Self {
        Self {
            began: Instant::now(),
            used: 0,
            backoff: FIRST_BACKOFF,
        }
    }

    /// Waits until the client would try again, or returns the error that it would give up with.
    pub(crate) async fn back_off(
        &mut self,
        server: &Server,
        failure: Failure,
        path: &Path,
    ) -> Result<()> {
        let is_retried = match failure {
            Failure::Unavailable => true,
            Failure::TimedOut => server.state.lock().retries_timeouts,
            Failure::Injected | Failure::Crowded | Failure::Forbidden => false,
        };
        if !is_retried || self.used >= MAX_RETRIES || self.began.elapsed() > RETRY_TIMEOUT {
            return Err(failure.into_error(path));
        }
        self.used += 1;
        let next = server
            .state
            .lock()
            .rng
            .random_range(FIRST_BACKOFF..2 * self.backoff);
        sleep(std::mem::replace(&mut self.backoff, next.min(MAX_BACKOFF))).await;
        Ok(())
    }
}
