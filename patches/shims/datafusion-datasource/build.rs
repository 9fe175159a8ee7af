fn main() {
    readahead_upstream::build_shim("datafusion-datasource", "src/mod.rs");
    println!("cargo::metadata=patched=1");
}
