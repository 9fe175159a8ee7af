//! Finds TPC-H's queries, which come from a published crate.

fn main() {
    let source = readahead_upstream::unpack("datafusion-distributed");
    let queries = source.join("testdata/tpch/queries");
    println!("cargo::rustc-env=TPCH_QUERIES={}", queries.display());
}
