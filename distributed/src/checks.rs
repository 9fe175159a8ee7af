//! What must hold on a cluster.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use tokio::time::{sleep, timeout};

use crate::cluster::{Process, coordinator};
use crate::{Options, tpch};

const SCAN: &str = "SELECT l_shipmode, max(l_comment) FROM lineitem GROUP BY 1";

pub(crate) async fn run(options: &Options) -> Result<()> {
    let workers = [Process::start()?, Process::start()?];
    let cluster = coordinator(options, &workers)?;
    let node = SessionContext::new();
    node.register_object_store(&options.bucket, options.store()?);
    tpch::create_tables(options, [&node, &cluster]).await?;

    answers_are_one_nodes(&node, &cluster).await?;
    workers_find_a_nan(options, &cluster).await?;
    workers_use_the_coordinators_settings(&cluster).await?;
    let [_survivor, victim] = workers;
    a_lost_worker_is_an_error(&cluster, victim).await
}

/// Runs `statements`, and returns the lines of their output, sorted.
async fn lines(session: &SessionContext, statements: &[impl AsRef<str>]) -> Result<Vec<String>> {
    let mut lines = vec![];
    for sql in statements {
        let mut batches = session.sql(sql.as_ref()).await?.collect().await?;
        batches.retain(|batch| batch.num_rows() > 0);
        let text = pretty_format_batches(&batches)?.to_string();
        lines.extend(text.lines().map(str::to_owned));
    }
    lines.sort();
    Ok(lines)
}

async fn answers_are_one_nodes(node: &SessionContext, cluster: &SessionContext) -> Result<()> {
    let mut totals = [("off", Duration::ZERO), ("adaptive", Duration::ZERO)];
    for number in 1..=22 {
        let statements = tpch::statements(number)?;
        let expected = lines(node, &statements).await?;
        print!("Q{number:<2}");
        for (policy, total) in &mut totals {
            cluster
                .sql(&format!("SET readahead.policy = '{policy}'"))
                .await?;
            let started = Instant::now();
            let found = lines(cluster, &statements).await;
            let found = found.with_context(|| format!("Q{number} under {policy}"))?;
            let elapsed = started.elapsed();
            ensure!(
                found == expected,
                "Q{number} under {policy} differs from one node's answer"
            );
            print!("  {policy} {:>5} ms", elapsed.as_millis());
            *total += elapsed;
        }
        println!();
    }
    let [off, adaptive] = totals.map(|(_, total)| total.as_secs_f64());
    println!(
        "In all: off {off:.1} s, adaptive {adaptive:.1} s, {:.2} times as fast",
        off / adaptive
    );
    println!("ok: the answers are those of one node");
    Ok(())
}

async fn workers_find_a_nan(options: &Options, cluster: &SessionContext) -> Result<()> {
    let url = options.bucket.join("floats.parquet")?;
    let floats = "SELECT *, CASE l_linenumber WHEN 7 THEN 'NaN'::DOUBLE ELSE 1 END AS f";
    let writer = SessionContext::new();
    writer.register_object_store(&options.bucket, options.store()?);
    let lineitem = options.bucket.join("tpch/lineitem.parquet")?;
    (writer.register_parquet("lineitem", lineitem, Default::default())).await?;
    lines(
        &writer,
        &[format!("COPY ({floats} FROM lineitem) TO '{url}'")],
    )
    .await?;
    (cluster.register_parquet("floats", url, Default::default())).await?;

    let count = "SELECT l_orderkey % 2 AS odd, count(*) AS n FROM";
    let sql = format!("{count} floats WHERE f > 1 GROUP BY 1");
    let plan = lines(cluster, &[format!("EXPLAIN ANALYZE {sql}")])
        .await?
        .join("\n");
    ensure!(
        plan.contains("t1: DataSourceExec"),
        "no two workers scan:\n{plan}"
    );
    let expected = format!("{count} lineitem WHERE l_linenumber = 7 GROUP BY 1");
    ensure!(
        lines(cluster, &[sql]).await? == lines(&writer, &[expected]).await?,
        "the workers lose rows with a NaN"
    );
    println!("ok: the workers find a NaN that the bounds leave out");
    Ok(())
}

async fn workers_use_the_coordinators_settings(cluster: &SessionContext) -> Result<()> {
    let explain = format!("EXPLAIN ANALYZE {SCAN}");
    for (policy, budget) in [("streaming", "1MB"), ("pipelined", "0")] {
        let statements = [
            &format!("SET readahead.policy = '{policy}'"),
            &format!("SET readahead.budget = '{budget}'"),
            &explain,
        ];
        let plan = lines(cluster, &statements).await?.join("\n");
        // Only a metric that has crossed the network is written with brackets.
        let policies: Vec<_> = plan.split("readahead_policy").skip(1).collect();
        let is_ours = |rest: &&str| rest.starts_with(&format!("[{policy}]"));
        ensure!(
            plan.contains("t1: DataSourceExec")
                && !policies.is_empty()
                && policies.iter().all(is_ours),
            "two workers did not both scan under {policy}:\n{plan}"
        );
        ensure!(
            plan.contains("readahead_bytes=0,") == (budget == "0"),
            "the workers ignored a budget of {budget}:\n{plan}"
        );
    }
    println!("ok: the workers read ahead with the coordinator's settings");
    Ok(())
}

async fn a_lost_worker_is_an_error(cluster: &SessionContext, victim: Process) -> Result<()> {
    // One row group at a time, so that the scan outlasts the worker.
    cluster.sql("SET readahead.policy = 'pipelined'").await?;
    cluster.sql("SET readahead.budget = 0").await?;
    let rows = cluster.sql(SCAN).await?.execute_stream().await?;
    let query = datafusion::physical_plan::common::collect(rows);
    let kill = async {
        sleep(Duration::from_millis(150)).await;
        drop(victim);
    };
    match tokio::join!(timeout(Duration::from_secs(60), query), kill).0 {
        Ok(Err(error)) => println!(
            "ok: losing a worker is an error: {}",
            error.strip_backtrace()
        ),
        Ok(Ok(_)) => bail!("the query ended before its worker was lost: raise --latency"),
        Err(_) => bail!("the query hangs after losing a worker"),
    }
    Ok(())
}
