fn main() {
    readahead_upstream::build_shim("datafusion-distributed", "src/lib.rs");
}
