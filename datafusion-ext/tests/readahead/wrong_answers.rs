//! No answer of a store makes a query panic, or passes for the bytes that were asked for.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion_readahead::{Policy, ReadAhead};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use readahead_sim::SimStore;

use crate::support::*;

#[derive(Debug, Clone, Copy)]
enum Lie {
    Empty,
    ShortBody,
    LongBody,
    EndlessBody,
    ShortRange,
    LaterRange,
    HugeRange,
    /// The file ends within the range, as if it had shrunk under the same ETag.
    ShortFile,
}

const LIES: [Lie; 8] = [
    Lie::Empty,
    Lie::ShortBody,
    Lie::LongBody,
    Lie::EndlessBody,
    Lie::ShortRange,
    Lie::LaterRange,
    Lie::HugeRange,
    Lie::ShortFile,
];

#[derive(Debug)]
struct Liar(Arc<SimStore>, Mutex<Option<Lie>>);

#[async_trait]
impl ObjectStore for Liar {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_head = options.head;
        let result = self.0.get_opts(path, options).await?;
        let Some(lie) = self.1.lock().filter(|_| !is_head) else {
            return Ok(result);
        };
        let (mut meta, mut range) = (result.meta.clone(), result.range.clone());
        let bytes = result.bytes().await?;
        let (half, mut chunks) = (bytes.slice(..bytes.len() / 2), 1);
        let middle = range.start + half.len() as u64;
        let mut body = bytes;
        match lie {
            Lie::Empty => body = Bytes::new(),
            Lie::ShortBody => body = half,
            Lie::LongBody => chunks = 2,
            Lie::EndlessBody => chunks = usize::MAX,
            Lie::ShortRange => (body, range.end) = (half, middle),
            Lie::LaterRange => range = range.start + 1..range.end + 1,
            Lie::HugeRange => (chunks, range.end) = (2, u64::MAX),
            Lie::ShortFile => (body, range.end, meta.size) = (half, middle, middle),
        }
        let body = stream::repeat(body).take(chunks).map(Ok);
        Ok(GetResult {
            payload: GetResultPayload::Stream(body.boxed()),
            meta,
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    async fn put_opts(&self, to: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.0.put_opts(to, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        to: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(to, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, how).await
    }
}

impl fmt::Display for Liar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Liar")
    }
}

/// With our tables under every policy, `off` too.
async fn session(policy: Policy, file: &Bytes) -> (Rig, Arc<Liar>) {
    let read_ahead = ReadAhead::new().with_policy(policy).with_cache(64 * MB);
    let rig = Rig::build(Some(read_ahead.unwrap()), store().into(), Arc::default());
    let liar = Arc::new(Liar(Arc::clone(&rig.store), Mutex::default()));
    (rig.ctx).register_object_store(&STORE.parse().unwrap(), Arc::clone(&liar) as _);
    (rig.with_file(file).await, liar)
}

#[track_caller]
fn assert_names_the_file(error: impl ToString, context: &str) {
    let error = error.to_string();
    let is_clear = error.contains("t/00000.parquet") && !error.contains("panic");
    assert!(is_clear, "{context}: {error}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_answer_is_an_error_that_names_the_file_and_is_not_cached() {
    let (file, sql) = (Layout::small(40).file(), "SELECT id, payload FROM t");
    let expected = Rig::new(Policy::Off).with_file(&file).await.run(sql).await;
    for lie in LIES {
        for &policy in Policy::ALL {
            let (rig, liar) = session(policy, &file).await;
            *liar.1.lock() = Some(lie);
            // The first failure drops the cached footer, so the second is about that.
            for read in ["data", "footer"] {
                let context = format!("{lie:?}, {policy}, {read}");
                assert_names_the_file(rig.try_run(sql).await.expect_err(&context), &context);
            }
            *liar.1.lock() = None;
            assert_eq!(rig.run(sql).await.rows, expected.rows, "{lie:?}, {policy}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_shrinks_to_any_length_is_an_error_that_names_it() {
    let file = Layout::small(40).file();
    for length in [0, 10, 5_000, 200_000, file.len() - 1] {
        for &policy in Policy::ALL {
            let context = format!("{length} bytes, {policy}");
            let (rig, _) = session(policy, &file).await;
            let plan = rig.plan("SELECT id, payload FROM t").await.unwrap();
            rig.put("t", &[file.slice(..length)]).await;
            let answer = Running::new(plan, rig.ctx.task_ctx()).finish().await;
            assert_names_the_file(answer.expect_err(&context), &context);
        }
    }
}
