//! A table from a REST catalog on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::lake::*;

const TOKEN: &str = "a-secret-token";

/// Has one table, `shop.eu.orders` in the warehouse `main`. Returns its URI.
fn serve(metadata: Arc<Mutex<Value>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("http://{}/api", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let is_allowed = head.contains(&format!("authorization: Bearer {TOKEN}"));
            let refusal = |message| json!({"error": {"message": message}});
            let (status, body) = match head[0].split(' ').nth(1).unwrap() {
                _ if !is_allowed => (401, refusal("The token is not valid")),
                "/api/v1/config?warehouse=main" => (200, json!({"overrides": {"prefix": "w/1"}})),
                "/api/v1/w/1/namespaces/shop%1Feu/tables/orders" => {
                    (200, json!({"metadata": *metadata.lock()}))
                }
                _ => (404, refusal("No such table")),
            };
            write!(
                client,
                "HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}"
            )
            .unwrap();
        }
    });
    uri
}

fn create(uri: &str, table: &str, token: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{uri}'
         OPTIONS ('table' '{table}', 'token' '{token}', 'warehouse' 'main')"
    )
}

#[tokio::test]
async fn each_statement_asks_the_catalog_for_the_current_version() {
    let mut table = iceberg_table(2);
    add_to_iceberg(&mut table, 0..10);
    let lake = Lake::with(table.commit()).await;
    let metadata = Arc::new(Mutex::new(table.metadata()));
    let uri = serve(Arc::clone(&metadata));
    lake.run(&create(&uri, "shop.eu.orders", TOKEN)).await;

    add_to_iceberg(&mut table, 10..15);
    lake.put(table.commit()).await;
    let sql = "SELECT count(*), sum(id) FROM t";
    assert_eq!(lake.run(sql).await, count_and_sum(0..10));
    *metadata.lock() = table.metadata();
    assert_eq!(lake.run(sql).await, count_and_sum(0..15));

    let table = lake.ctx.table_provider("t").await.unwrap();
    let shown = format!("{table:?} {:?}", table.get_table_definition());
    assert!(!shown.contains(TOKEN), "{shown}");
}

#[tokio::test]
async fn a_catalogs_refusal_names_its_cause() {
    let (lake, uri) = (Lake::with(vec![]).await, serve(Arc::default()));
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    for (sql, words) in [
        (
            create(&uri, "shop.eu.orders", "old"),
            "401 Unauthorized: The token is not valid",
        ),
        (create(&uri, "shop.carts", TOKEN), "No such table"),
        (create(&uri, "orders", TOKEN), "'namespace.name'"),
        (create(&uri, "shop.eu.orders", "a\nb"), "'token'"),
        (
            create(&format!("http://{closed}"), "a.b", TOKEN),
            "onnection refused",
        ),
    ] {
        lake.assert_refused(&sql, &[words]).await;
    }
}
