fn main() {
    let name = "datafusion-datasource-parquet";
    readahead_upstream::build_shim(name, "src/mod.rs");
    println!("cargo::metadata=patched=1");
    // One of upstream's tests looks for its data beside its manifest.
    let out = std::env::var("OUT_DIR").expect("cargo sets it");
    println!("cargo::rustc-env=CARGO_MANIFEST_DIR={out}/{name}");
}
