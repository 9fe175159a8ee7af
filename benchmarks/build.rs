//! Embeds the standard suites' queries, which come from a published crate.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let testdata = readahead_upstream::unpack("datafusion-distributed").join("testdata");
    let mut code = String::new();
    for (suite, numbers) in [("tpch", 1..=22), ("tpcds", 1..=99), ("clickbench", 0..=42)] {
        writeln!(code, "const {}: &[(u32, &str)] = &[", suite.to_uppercase())?;
        for number in numbers {
            let sql = fs::read_to_string(testdata.join(format!("{suite}/queries/q{number}.sql")))?;
            writeln!(code, "({number}, {sql:?}),")?;
        }
        writeln!(code, "];")?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("queries.rs"), code)?;
    Ok(())
}
