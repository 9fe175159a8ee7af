use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, Result};
use tokio::time::{Instant, timeout};

use crate::profile::Latencies;
use crate::{Fault, Kind, Outcome, Profile, Quirk, SimStore};

const MB: u64 = 1_000_000;

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

fn file() -> Path {
    Path::from("file")
}

/// A store with one file of 10 MB.
async fn store(profile: &str) -> SimStore {
    let store = SimStore::new(Arc::new(InMemory::new()), profile.parse().unwrap());
    store
        .put(&file(), vec![7; 10 * MB as usize].into())
        .await
        .unwrap();
    store
}

async fn get(store: &SimStore, range: Range<u64>) -> Result<usize> {
    Ok(store.get_range(&file(), range).await?.len())
}

fn ends(store: &SimStore) -> Vec<(Outcome, u128)> {
    let requests = store.requests();
    requests
        .iter()
        .map(|r| (r.outcome, r.finished.unwrap().as_millis()))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_get_costs_latency_plus_transfer() {
    let store = store("fixed:50").await;
    get(&store, 0..9 * MB).await.unwrap();
    assert_eq!(ends(&store), [(Outcome::Done, 150)]);
    assert_eq!(store.stats().bytes, 9 * MB);
}

#[tokio::test(start_paused = true)]
async fn latency_and_transfer_are_rounded_once() {
    let store = store("fixed:0.4").await.with_connection_bandwidth(Some(MB));
    get(&store, 0..1500).await.unwrap();
    assert_eq!(ends(&store), [(Outcome::Done, 2)]);
}

#[tokio::test]
async fn no_latency_and_unlimited_bandwidth_never_wait() {
    let store = store("fixed:0")
        .await
        .with_connection_bandwidth(None)
        .with_link_bandwidth(None);
    assert_eq!(
        get(&store, 0..MB).now_or_never().unwrap().unwrap(),
        MB as usize
    );
    assert_eq!(store.stats().bytes, MB);
}

#[tokio::test(start_paused = true)]
async fn transfers_share_the_link_equally() {
    let store = store("fixed:10").await.with_link_bandwidth(Some(10 * MB));
    join_all([get(&store, 0..MB), get(&store, 0..3 * MB)]).await;
    assert_eq!(ends(&store), [(Outcome::Done, 210), (Outcome::Done, 410)]);
    assert_eq!(store.stats().peak_in_flight, 2);
}

#[tokio::test(start_paused = true)]
async fn a_late_transfer_slows_a_running_one() {
    let store = store("fixed:0").await.with_link_bandwidth(Some(10 * MB));
    store.set_faults(|request| (request.index == 1).then_some(Fault::Delay(ms(100))));
    join_all([get(&store, 0..3 * MB), get(&store, 0..MB)]).await;
    assert_eq!(ends(&store), [(Outcome::Done, 400), (Outcome::Done, 300)]);
}

#[tokio::test(start_paused = true)]
async fn an_aborted_transfer_frees_the_link_and_counts_what_it_got() {
    let store = store("fixed:0").await.with_link_bandwidth(Some(10 * MB));
    let _ = tokio::join!(
        get(&store, 0..2 * MB),
        timeout(ms(100), get(&store, 0..9 * MB))
    );
    assert_eq!(
        ends(&store),
        [(Outcome::Done, 250), (Outcome::Aborted, 100)]
    );
    assert_eq!(
        (store.stats().bytes, store.stats().in_flight),
        (5 * MB / 2, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn get_ranges_sends_one_get_per_cluster() {
    let store = store("s3").await;
    store
        .get_ranges(&file(), &[0..10, 500..600, 5 * MB..6 * MB])
        .await
        .unwrap();
    let ranges: Vec<_> = store.requests().into_iter().map(|r| r.range).collect();
    assert_eq!(ranges, [0..600, 5 * MB..6 * MB]);
}

#[tokio::test(start_paused = true)]
async fn upstream_charges_once_per_call_and_hides_versions() {
    let store = store("upstream").await;
    store
        .get_ranges(&file(), &[0..MB, 5 * MB..6 * MB])
        .await
        .unwrap();
    assert_eq!(store.head(&file()).await.unwrap().e_tag, None);
    assert_eq!(ends(&store), [(Outcome::Done, 30), (Outcome::Done, 130)]);
    assert_eq!(store.stats().bytes, 2 * MB);
    let listed: Vec<_> = store.list(None).try_collect().await.unwrap();
    assert_eq!(listed[0].e_tag, None);
}

#[tokio::test(start_paused = true)]
async fn get_options_are_honoured() {
    let store = store("fixed:5").await;
    let e_tag = store.head(&file()).await.unwrap().e_tag;
    let range = Some(GetRange::Suffix(8));
    let suffix = GetOptions {
        range,
        if_match: e_tag,
        ..GetOptions::default()
    };
    store
        .get_opts(&file(), suffix)
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    let stale = GetOptions {
        if_match: Some("stale".into()),
        ..GetOptions::default()
    };
    let error = store.get_opts(&file(), stale).await.unwrap_err();
    assert!(matches!(error, Error::Precondition { .. }), "{error}");

    let log: Vec<_> = store
        .requests()
        .into_iter()
        .map(|r| (r.kind, r.range, r.outcome))
        .collect();
    let expected = [
        (Kind::Head, 0..0, Outcome::Done),
        (Kind::Get, 10 * MB - 8..10 * MB, Outcome::Done),
        (Kind::Get, 0..0, Outcome::Failed),
    ];
    assert_eq!(log, expected);
    assert_eq!(store.stats().bytes, 8);
}

#[tokio::test(start_paused = true)]
async fn a_listing_costs_a_request_per_thousand_keys() {
    let store = store("fixed:50").await;
    let start = Instant::now();
    for n in 0..2001 {
        store
            .put(&format!("many/{n}").into(), "x".into())
            .await
            .unwrap();
    }
    let listed: Vec<_> = store
        .list(Some(&"many".into()))
        .try_collect()
        .await
        .unwrap();
    assert_eq!(
        (listed.len(), store.stats().lists, start.elapsed()),
        (2001, 3, ms(150))
    );
    store
        .list_with_delimiter(Some(&"many".into()))
        .await
        .unwrap();
    assert_eq!(store.stats().lists, 6);
    assert!(
        store
            .list(Some(&"none".into()))
            .try_next()
            .await
            .unwrap()
            .is_none()
    );
    assert_eq!(store.stats().lists, 7);
}

#[tokio::test(start_paused = true)]
async fn faults_fail_cut_and_hang_until_cleared() {
    let store = store("fixed:10")
        .await
        .with_connection_bandwidth(None)
        .with_link_bandwidth(None);
    store.set_faults(|request| Some([Fault::Fail, Fault::ShortBody, Fault::Hang][request.index]));
    assert!(
        get(&store, 0..100)
            .await
            .unwrap_err()
            .to_string()
            .contains("injected")
    );
    assert_eq!(get(&store, 0..100).await.unwrap(), 99);
    timeout(ms(1000), get(&store, 0..100)).await.unwrap_err();
    store.clear_faults();
    assert_eq!(get(&store, 0..100).await.unwrap(), 100);
    let (failed, done, aborted) = (Outcome::Failed, Outcome::Done, Outcome::Aborted);
    assert_eq!(
        ends(&store),
        [(failed, 10), (done, 20), (aborted, 1020), (done, 1030)]
    );
    assert_eq!(store.stats().bytes, 199);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_covers_the_body() {
    let store = store("fixed:10").await.with_timeout(ms(60));
    let error = get(&store, 0..9 * MB).await.unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
    assert_eq!(ends(&store), [(Outcome::Failed, 60)]);
    assert_eq!(store.stats().bytes, 9 * MB / 2);
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_the_limit_are_refused() {
    let store = store("fixed:10").await.with_max_concurrent(2);
    let results = join_all((0..3).map(|_| get(&store, 0..1))).await;
    assert_eq!(
        results.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(store.stats().peak_in_flight, 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_from_before_a_reset_stays_out_of_the_log() {
    let store = store("fixed:10").await;
    let body = store.get(&file()).await.unwrap();
    store.reset();
    assert_eq!(store.stats().in_flight, 1);
    body.bytes().await.unwrap();
    assert_eq!((store.stats().in_flight, store.stats().bytes), (0, 0));
    assert_eq!(store.requests(), []);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_transfers_end_when_equal_shares_say() {
    let store = store("fixed:0").await.with_link_bandwidth(Some(MB));
    join_all((1..=1000).map(|n| get(&store, 0..n * 1000))).await;
    let mut end = 0;
    for (ended, (_, actual)) in ends(&store).into_iter().enumerate() {
        end += 1000 - ended as u128;
        assert!((end..=end + 1).contains(&actual), "{actual} for {end}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_comes_in_chunks_and_ends_on_time() {
    let store = store("fixed:10")
        .await
        .with_connection_bandwidth(Some(MB))
        .with_chunked_bodies();
    for (length, expected) in [
        (40_000, &[40_000][..]),
        (120_000, &[50_000, 50_000, 20_000]),
    ] {
        store.reset();
        let options = GetOptions::new().with_range(Some(0..length));
        let body = store
            .get_opts(&file(), options)
            .await
            .unwrap()
            .into_stream();
        let chunks: Vec<_> = body
            .map_ok(|chunk| chunk.len())
            .try_collect()
            .await
            .unwrap();
        assert_eq!(chunks, expected);
        assert_eq!(
            ends(&store),
            [(Outcome::Done, 10 + u128::from(length) / 1000)]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_retried_timeout_resumes_the_body_unless_the_etag_changed() {
    let store = store("fixed:10").await.with_retried_timeout(ms(70));
    assert_eq!(get(&store, 0..9 * MB).await.unwrap(), 9 * MB as usize);
    assert_eq!(ends(&store), [(Outcome::Failed, 70), (Outcome::Done, 220)]);
    assert_eq!(store.stats().bytes, 9 * MB);

    let body = store.get(&file()).await.unwrap();
    store
        .put(&file(), vec![8; 10 * MB as usize].into())
        .await
        .unwrap();
    let error = body.bytes().await.unwrap_err();
    assert!(error.to_string().contains("timed out"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_request_is_only_slower_until_its_retries_run_out() {
    let store = store("fixed:10").await.with_throttle(2);
    let start = Instant::now();
    assert!(
        join_all((0..3).map(|_| get(&store, 0..1)))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!((store.stats().refused, start.elapsed()), (1, ms(121)));

    let store = store.with_throttle(0);
    store.reset();
    get(&store, 0..1).await.unwrap_err();
    assert_eq!(store.stats().refused, 11);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_request_is_not_retried() {
    let store = store("fixed:10").await.with_forbidden_beyond(0);
    let error = get(&store, 0..1).await.unwrap_err();
    assert!(matches!(error, Error::PermissionDenied { .. }), "{error}");
    assert_eq!(store.stats().refused, 1);
}

#[tokio::test(start_paused = true)]
async fn quirks_decide_which_etags_match() {
    // Whether the listed, the object's own and a stale ETag pass.
    for (quirk, expected) in [
        (Quirk::ListedEtagDiffers, [false, true, false]),
        (Quirk::Mirrors(1000), [false, false, false]),
        (Quirk::RefusesIfMatch, [false, false, false]),
        (Quirk::IgnoresIfMatch, [true, true, true]),
        (Quirk::WeakEtags, [false, false, false]),
        (Quirk::FrozenTimes, [true, true, false]),
    ] {
        let store = store("fixed:10").await.with_quirk(quirk);
        let stale = store.head(&file()).await.unwrap();
        store.put(&file(), "new".into()).await.unwrap();
        let listed = store.list(None).try_next().await.unwrap().unwrap();
        let own = store.head(&file()).await.unwrap();
        assert!(quirk != Quirk::FrozenTimes || stale.last_modified == own.last_modified);
        for (meta, passes) in [listed, own, stale].into_iter().zip(expected) {
            let options = GetOptions::new().with_if_match(meta.e_tag);
            assert_eq!(
                store.get_opts(&file(), options).await.is_ok(),
                passes,
                "{quirk:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pages_are_lazy_and_take_time_for_their_keys() {
    let store = store("fixed:10").await.with_listing_time(ms(100));
    for n in 0..1499 {
        store
            .put(&format!("many/{n}").into(), "x".into())
            .await
            .unwrap();
    }
    let mut listing = store.list(None);
    assert_eq!(listing.by_ref().take(1000).count().await, 1000);
    assert_eq!(ends(&store), [(Outcome::Done, 110)]);
    assert_eq!(listing.count().await, 500);
    assert_eq!(ends(&store)[1..], [(Outcome::Done, 170)]);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_listing_gives_what_the_inner_store_does() {
    let store = store("fixed:0").await;
    for key in [
        "a", "a.b", "a/1", "a/b/1", "a/b/2", "a/b0", "a/c/d/1", "a0/1",
    ] {
        store.put(&key.into(), "x".into()).await.unwrap();
    }
    let listings = async |store: &SimStore| {
        let mut all = vec![];
        for prefix in ["", "a", "a/b", "none"].map(Path::from) {
            let level = store.list_with_delimiter(Some(&prefix)).await.unwrap();
            let rest = store.list_with_offset(Some(&prefix), &"a/b/1".into());
            let rest: Vec<_> = rest.try_collect().await.unwrap();
            let whole: Vec<_> = store.list(Some(&prefix)).try_collect().await.unwrap();
            all.push((level.objects, level.common_prefixes, rest, whole));
        }
        all
    };
    let expected = listings(&store).await;
    assert_eq!(
        listings(&store.with_frozen_listing().await.unwrap()).await,
        expected
    );
}

#[test]
fn s3_latencies_are_seeded_and_have_the_stated_quantiles() {
    let draw = |seed| {
        let mut latencies = Latencies::new(Profile::S3, seed);
        (0..20_000).map(|_| latencies.draw()).collect::<Vec<_>>()
    };
    let mut sample = draw(1);
    assert!(sample == draw(1) && sample != draw(2));
    sample.sort();
    assert!((ms(26)..ms(28)).contains(&sample[10_000]));
    assert!((ms(105)..ms(125)).contains(&sample[19_800]));
}

#[test]
fn profile_names_round_trip_and_bad_ones_are_refused() {
    for name in [
        "s3",
        "s3-express",
        "upstream",
        "fixed:0",
        "fixed:50",
        "fixed:2.5",
    ] {
        assert_eq!(name.parse::<Profile>().unwrap().to_string(), name);
    }
    for name in ["", "gcs", "fixed", "fixed:-1", "fixed:nan", "fixed:inf"] {
        assert!(
            name.parse::<Profile>()
                .unwrap_err()
                .to_string()
                .contains("s3-express")
        );
    }
}
