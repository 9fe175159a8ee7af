use std::fs;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::*;

/// Serves `t/0` and so on, each of which holds the ten digits.
fn serve(files: usize, store: &str) -> (TempDir, Socket, AmazonS3) {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("t")).unwrap();
    for number in 0..files {
        fs::write(root.path().join(format!("t/{number}")), "0123456789").unwrap();
    }
    let socket = Socket::serve(root.path().to_owned(), store.parse().unwrap()).unwrap();
    let mut options = ClientOptions::new().with_allow_http(true);
    if let Some(file) = socket.certificate() {
        let certificate = object_store::Certificate::from_pem(&fs::read(file).unwrap());
        options = options.with_root_certificate(certificate.unwrap());
    }
    let client = AmazonS3Builder::new()
        .with_endpoint(socket.endpoint())
        .with_client_options(options)
        .with_region("us-east-1")
        .with_access_key_id("test")
        .with_secret_access_key("test")
        .with_bucket_name(BUCKET);
    (root, socket, client.build().unwrap())
}

#[tokio::test]
async fn ranges_are_served_and_counted() {
    let (_root, socket, client) = serve(1, "none");
    for (range, expected) in [
        (GetRange::Bounded(2..4), "23"),
        (GetRange::Bounded(8..99), "89"),
        (GetRange::Offset(7), "789"),
        (GetRange::Suffix(1), "9"),
    ] {
        let options = GetOptions::new().with_range(Some(range));
        let response = client.get_opts(&"t/0".into(), options).await.unwrap();
        assert_eq!(response.bytes().await.unwrap(), expected);
    }
    assert!(matches!(
        client.head(&"t/1".into()).await,
        Err(Error::NotFound { .. })
    ));
    let traffic = socket.take_traffic();
    assert_eq!(
        (traffic.gets, traffic.other_requests, traffic.bytes),
        (4, 1, 8)
    );
}

#[tokio::test]
async fn a_long_listing_comes_in_pages_that_take_time() {
    let (_root, socket, client) = serve(1001, "none+list=200");
    let start = Instant::now();
    let objects: Vec<_> = client.list(Some(&"t".into())).try_collect().await.unwrap();
    assert_eq!((objects.len(), socket.take_traffic().lists), (1001, 2));
    assert!(start.elapsed() >= Duration::from_millis(200));
    let rest = client.list_with_offset(Some(&"t".into()), &"t/997".into());
    assert_eq!(rest.try_collect::<Vec<_>>().await.unwrap().len(), 2);
    assert_eq!(
        client
            .list_with_delimiter(None)
            .await
            .unwrap()
            .common_prefixes,
        ["t".into()]
    );
}

#[tokio::test]
async fn a_tls_connection_takes_two_round_trips_to_open() {
    let (root, socket, client) = serve(1, "none+rtt=100+tls");
    let content = Vec::from_iter((0..700_000).map(|position| (position % 251) as u8));
    fs::write(root.path().join("t/0"), &content).unwrap();
    let start = Instant::now();
    let body = client.get_range(&"t/0".into(), 5..600_000).await.unwrap();
    assert!(body == content[5..600_000]);
    assert!(start.elapsed() >= Duration::from_millis(200));
    assert!(socket.endpoint().starts_with("https://"));
    assert_eq!(socket.take_traffic().connections, 1);
}
