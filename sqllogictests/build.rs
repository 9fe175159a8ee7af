fn main() {
    let corpus = readahead_upstream::unpack("datafusion-sqllogictest");
    println!("cargo::rustc-env=CORPUS_CRATE={}", corpus.display());
}
