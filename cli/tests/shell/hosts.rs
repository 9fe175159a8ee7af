//! No request goes to a host that the user didn't name.

use tempfile::TempDir;

use crate::session::{run, shell};
use crate::store::Store;

const REFUSAL: &str = "this store is closed";
const CREATE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://private/t/'";
const SELECT: &str = "SELECT * FROM 's3://private/t/'";

/// Fails a statement for each way of naming an endpoint.
fn assert_only_the_store_is_asked(region: Option<&str>) {
    let home = TempDir::new().unwrap();
    let server = Store {
        refusal: Some(REFUSAL),
        ..Store::default()
    }
    .start();
    let url = &server.url;
    let with_options =
        format!("{CREATE} OPTIONS ('aws.endpoint' '{url}', 'aws.allow_http' 'true')");
    for (variable, statement) in [
        (Some("AWS_ENDPOINT"), CREATE),
        (Some("AWS_ENDPOINT_URL"), CREATE),
        (Some("AWS_ENDPOINT_URL_S3"), CREATE),
        (Some("AWS_ENDPOINT"), SELECT),
        (None, &with_options),
    ] {
        let mut shell = shell(&home);
        server
            .admit(&mut shell)
            .envs(variable.map(|name| (name, url)))
            .envs(region.map(|region| ("AWS_REGION", region)));
        let error = run(&mut shell, &[statement]).unwrap_err();
        let case = format!("{variable:?}, {statement}: {error}");
        assert_eq!(server.strays(), [""; 0], "{case}");
        let shown = error.contains("400 Bad Request") && error.contains(REFUSAL);
        assert!(shown, "{case}");
    }
}

#[test]
fn a_stores_error_is_shown_and_aws_is_not_asked() {
    assert_only_the_store_is_asked(Some("us-east-1"));
}

#[test]
fn a_missing_region_is_not_looked_up_on_aws() {
    assert_only_the_store_is_asked(None);
}
