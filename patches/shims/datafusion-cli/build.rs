fn main() {
    readahead_upstream::build_shim("datafusion-cli", "src/lib.rs");
}
