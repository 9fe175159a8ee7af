fn main() {
    readahead_upstream::build_shim("datafusion-sqllogictest", "src/lib.rs");
}
