//! Each statement sees the files that are there when it starts, on the store that its table was created on.

use datafusion_readahead::Statement;
use tokio::time::Instant;

use super::*;

async fn optimistic(files: usize) -> Rig {
    let read_ahead = ReadAhead::new().with_optimistic_planning();
    let rig = Rig::build(Some(read_ahead), Arc::new(store()), Arc::default());
    rig.with_table("t", &vec![row(1); files]).await
}

#[tokio::test(start_paused = true)]
async fn the_listing_is_confirmed_while_the_first_reads_are_in_flight() {
    let rig = optimistic(1).await.with_table("u", &vec![tiny(); 3]).await;
    let start = Instant::now();
    assert_eq!(ask(&rig, "SELECT sum(id) FROM u").await.unwrap(), "135");
    assert_eq!(start.elapsed().as_millis() / LATENCY.as_millis(), 1);
    assert_eq!(requests(&rig), (1, 3, 0));
}

#[tokio::test(start_paused = true)]
async fn no_row_of_an_assumed_listing_leaves_or_is_written() {
    let rig = optimistic(2).await;
    put(&rig.store, "t/new.parquet", &row(100)).await;
    assert_eq!(ask(&rig, "SELECT sum(id) FROM t").await.unwrap(), "102");
    rig.store.delete(&"t/00000.parquet".into()).await.unwrap();
    ask(&rig, &format!("COPY t TO '{STORE}/copy.parquet'"))
        .await
        .unwrap();
    rig.store.delete(&"t/00001.parquet".into()).await.unwrap();
    ask(&rig, "CREATE TABLE m AS SELECT * FROM t")
        .await
        .unwrap();
    rig.open("c", "copy.parquet").await;
    let sums = ask(
        &rig,
        "SELECT (SELECT sum(id) FROM c) AS c, (SELECT sum(id) FROM m) AS m",
    )
    .await;
    assert_eq!(sums.unwrap(), "101\t100");
}

#[tokio::test(start_paused = true)]
async fn a_ttl_keeps_a_listing_until_it_ends_or_the_session_writes() {
    let rig = digits(&["0.parquet"]).await;
    rig.run("SET datafusion.runtime.list_files_cache_ttl = '1m'")
        .await;
    rig.open("t", "t/").await;
    let sum = async || ask(&rig, "SELECT sum(id) FROM t").await.unwrap();
    put(&rig.store, "t/1.parquet", &row(10)).await;
    rig.store.reset();
    assert_eq!((sum().await, requests(&rig).0), ("1".into(), 0));
    tokio::time::sleep(std::time::Duration::from_secs(61)).await;
    assert_eq!(sum().await, "11");
    rig.run(&format!("COPY (SELECT 100 AS id) TO '{STORE}/t/2.parquet'"))
        .await;
    assert_eq!(sum().await, "111");
    rig.run("INSERT INTO t VALUES (1000)").await;
    assert_eq!(sum().await, "1111");
}

#[tokio::test(start_paused = true)]
async fn a_table_reads_and_writes_on_the_store_that_it_was_created_on() {
    let rig = digits(&["f.parquet"]).await;
    rig.open("first", "t/").await;
    let second = Arc::new(store());
    put(&second, "t/f.parquet", &row(10)).await;
    (rig.ctx).register_object_store(&STORE.parse().unwrap(), Arc::clone(&second) as _);
    rig.open("second", "t/").await;
    rig.run("INSERT INTO first VALUES (100)").await;
    let sql = "SELECT (SELECT sum(id) FROM first) AS a, (SELECT sum(id) FROM second) AS b";
    assert_eq!(ask(&rig, sql).await.unwrap(), "101\t10");
}

#[tokio::test(start_paused = true)]
async fn a_statement_counts_its_files() {
    let rig = digits(&["d=1/0.parquet", "d=2/0.parquet", "d=2/1.parquet"]).await;
    let sql = format!("SELECT id FROM '{STORE}/t/' WHERE d = '1'");
    let frame = ReadAhead::sql(&rig.ctx, &sql).await.unwrap();
    let statement = Statement::of(&frame).unwrap();
    frame.collect().await.unwrap();
    assert_eq!((statement.files().listed, statement.files().pruned), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_to_datafusions_caches() {
    for way in Way::ALL {
        let rig = digits(&["0.parquet"]).await;
        way.select(&rig, "sum(id)", "t/").await.unwrap();
        let caches = &rig.ctx.runtime_env().cache_manager;
        let listings = caches.get_list_files_cache().unwrap().len();
        assert_eq!(
            (listings, caches.get_file_metadata_cache().len()),
            (0, 0),
            "{way:?}"
        );
    }
}
