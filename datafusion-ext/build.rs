//! Tells a user who forgot `[patch.crates-io]` what to add.

fn main() {
    let patched = [
        "DEP_DATAFUSION_SCAN_HOOKS_PATCHED",
        "DEP_DATAFUSION_FETCH_HOOKS_PATCHED",
    ];
    if patched.iter().any(|key| std::env::var_os(key).is_none()) {
        for line in [
            "datafusion-readahead needs two patched DataFusion crates. Add this to your",
            "workspace's Cargo.toml, with the git URL that you use for datafusion-readahead:",
            "[patch.crates-io]",
            "datafusion-datasource = { git = \"<url>\" }",
            "datafusion-datasource-parquet = { git = \"<url>\" }",
        ] {
            println!("cargo::error={line}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
}
