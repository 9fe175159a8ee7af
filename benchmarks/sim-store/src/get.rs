//! A GET or HEAD as its caller sees it: retried, and with a body that arrives over time.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectStore, Result};
use tokio::time::timeout;

use crate::call::Call;
use crate::log::{Kind, Outcome};
use crate::retry::{Failure, Retries};
use crate::server::Server;

const CHUNK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Get {
    pub(crate) inner: Arc<dyn ObjectStore>,
    pub(crate) server: Arc<Server>,
    pub(crate) path: Path,
    pub(crate) options: GetOptions,
    pub(crate) retries: Retries,
}

impl Get {
    pub(crate) async fn run(mut self) -> Result<GetResult> {
        let (call, found) = self.head_of_response().await?;
        if self.options.head {
            call.end(Outcome::Done);
            return Ok(found);
        }
        let (meta, range) = (found.meta.clone(), found.range.clone());
        let (attributes, extensions) = (found.attributes.clone(), found.extensions.clone());
        let e_tag = meta.e_tag.clone();
        let body = Body {
            get: self,
            e_tag,
            position: range.start,
            end: range.end,
        };
        let chunks = stream::try_unfold(
            (body, Phase::Answered(call, Box::new(found))),
            async |(mut body, phase)| {
                let next = body.next_chunk(phase).await?;
                Ok(next.map(|(chunk, phase)| (chunk, (body, phase))))
            },
        );
        let payload = GetResultPayload::Stream(chunks.fuse().boxed());
        Ok(GetResult {
            payload,
            meta,
            range,
            attributes,
            extensions,
        })
    }

    async fn head_of_response(&mut self) -> Result<(Call, GetResult)> {
        loop {
            match self.attempt().await {
                Ok(answer) => return answer,
                Err(failure) => self.back_off(failure).await?,
            }
        }
    }

    /// The inner error is the store's answer, such as a 404 or a 412.
    async fn attempt(&self) -> Result<Result<(Call, GetResult)>, Failure> {
        let (kind, asked) = match &self.options.range {
            _ if self.options.head => (Kind::Head, 0..0),
            Some(GetRange::Bounded(range)) => (Kind::Get, range.clone()),
            _ => (Kind::Get, 0..0),
        };
        let mut call = self.server.send(kind, &self.path, asked).await?;
        match self.look_up().await {
            Ok(found) => {
                let mut length = 0;
                if kind == Kind::Get {
                    call.resolve_range(found.range.clone());
                    length = found.range.end - found.range.start;
                }
                call.response(length).await?;
                Ok(Ok((call, found)))
            }
            Err(error) => {
                call.response(0).await?;
                call.end(Outcome::Failed);
                Ok(Err(error))
            }
        }
    }

    async fn look_up(&self) -> Result<GetResult> {
        let (view, mut options) = (self.server.view(), self.options.clone());
        let conditions = view.take_conditions(&mut options);
        let mut found = self.inner.get_opts(&self.path, options).await?;
        found.meta = view.shown(found.meta);
        view.check(&conditions, &found.meta)?;
        Ok(found)
    }

    async fn back_off(&mut self, failure: Failure) -> Result<()> {
        self.retries
            .back_off(&self.server, failure, &self.path)
            .await
    }
}

/// The part of the object that the caller has yet to get.
struct Body {
    get: Get,
    e_tag: Option<String>,
    position: u64,
    end: u64,
}

enum Phase {
    Answered(Call, Box<GetResult>),
    /// The response's bytes, and how many of them the caller has.
    Flowing(Call, Bytes, usize),
    Broken(Failure),
    Ended,
}

impl Body {
    async fn next_chunk(&mut self, mut phase: Phase) -> Result<Option<(Bytes, Phase)>> {
        loop {
            phase = match phase {
                Phase::Answered(call, found) => match found.bytes().await {
                    Ok(mut bytes) => {
                        bytes.truncate(bytes.len().saturating_sub(call.missing_bytes()));
                        Phase::Flowing(call, bytes, 0)
                    }
                    Err(error) => {
                        call.end(Outcome::Failed);
                        return Err(error);
                    }
                },
                Phase::Flowing(call, bytes, given) => {
                    let (chunk, next) = self.receive(call, bytes, given).await;
                    self.position += chunk.len() as u64;
                    if !chunk.is_empty() || matches!(next, Phase::Ended) {
                        return Ok(Some((chunk, next)));
                    }
                    next
                }
                Phase::Broken(failure) => self.resume(failure).await?,
                Phase::Ended => return Ok(None),
            };
        }
    }

    async fn receive(&self, call: Call, bytes: Bytes, given: usize) -> (Bytes, Phase) {
        let is_chunked = self.get.server.state.lock().chunks_bodies;
        // Or a transfer of simulated hours would take real minutes.
        let interval = CHUNK_INTERVAL.max(call.transfer_time() / 4);
        let ending = match is_chunked {
            true => timeout(interval, call.last_byte()).await.ok(),
            // One chunk, so that collecting the body copies nothing.
            false => Some(call.last_byte().await),
        };
        if ending == Some(Ok(())) {
            call.end(Outcome::Done);
            return (bytes.slice(given..), Phase::Ended);
        }
        // The last byte comes with the end of the request, so there is always something to resume.
        let arrived = call.arrived().min(bytes.len().saturating_sub(1));
        let chunk = bytes.slice(given..arrived);
        if let Some(Err(failure)) = ending {
            call.end(Outcome::Failed);
            return (chunk, Phase::Broken(failure));
        }
        (chunk, Phase::Flowing(call, bytes, arrived))
    }

    /// Asks for the rest, which object_store accepts only under the same ETag.
    async fn resume(&mut self, failure: Failure) -> Result<Phase> {
        if self.e_tag.is_some() {
            self.get.back_off(failure).await?;
            self.get.options.range = Some(GetRange::Bounded(self.position..self.end));
            let answer = self.get.head_of_response().await;
            // It hides the kind of this error too, so a 412 here is no `Error::Precondition`.
            let (call, found) = answer.map_err(|error| object_store::Error::Generic {
                store: "SimStore",
                source: error.into(),
            })?;
            if found.meta.e_tag == self.e_tag {
                return Ok(Phase::Answered(call, Box::new(found)));
            }
        }
        Err(failure.into_error(&self.get.path))
    }
}
