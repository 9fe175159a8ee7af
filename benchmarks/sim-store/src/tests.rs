use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, Result};
use tokio::time::{Instant, timeout};

use crate::profile::Latencies;
use crate::{Fault, Kind, Outcome, Profile, SimStore};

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
