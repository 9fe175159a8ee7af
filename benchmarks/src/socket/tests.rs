use std::fs;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::*;

/// Serves `t/0` and so on, each of which holds the ten digits.
fn serve(files: usize) -> (TempDir, Socket, AmazonS3) {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("t")).unwrap();
    for number in 0..files {
        fs::write(root.path().join(format!("t/{number}")), "0123456789").unwrap();
    }
    let socket = Socket::serve(root.path().to_owned(), "none".parse().unwrap()).unwrap();
    let client = AmazonS3Builder::new()
        .with_endpoint(format!("http://{}", socket.address))
        .with_allow_http(true)
        .with_region("us-east-1")
        .with_access_key_id("test")
        .with_secret_access_key("test")
        .with_bucket_name(BUCKET);
    (root, socket, client.build().unwrap())
}

#[tokio::test]
async fn ranges_are_served_and_counted() {
    let (_root, socket, client) = serve(1);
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
    assert_eq!(
        socket.take_traffic(),
        Traffic {
            gets: 4,
            other_requests: 1,
            bytes: 8
        }
    );
}

#[tokio::test]
async fn a_long_listing_comes_in_pages() {
    let (_root, socket, client) = serve(1001);
    let objects: Vec<_> = client.list(Some(&"t".into())).try_collect().await.unwrap();
    assert_eq!(
        (objects.len(), socket.take_traffic().other_requests),
        (1001, 2)
    );
    assert_eq!(
        client
            .list_with_delimiter(None)
            .await
            .unwrap()
            .common_prefixes,
        ["t".into()]
    );
}
