//! Lets `COPY` write the text formats that open by name, such as `x.tsv` and `x.jsonl.gz`.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;

/// Gives a `COPY` without `STORED AS` the format and the options that its target's name implies.
pub(super) fn add_format(statement: &mut Statement) {
    let copy = match statement {
        Statement::Explain(explain) => return add_format(&mut explain.statement),
        Statement::CopyTo(copy) if copy.stored_as.is_none() => copy,
        _ => return,
    };
    let target = copy.target.to_lowercase();
    let (name, compression) = match target.rsplit_once('.') {
        Some((name, codec @ ("gz" | "zst" | "bz2" | "xz"))) => (name, Some(codec)),
        _ => (target.as_str(), None),
    };
    let (format, delimiter) = match name.rsplit_once('.') {
        Some((_, "csv")) => ("CSV", None),
        Some((_, "tsv")) => ("CSV", Some("\t")),
        Some((_, "json" | "jsonl" | "ndjson")) => ("JSON", None),
        _ => return,
    };
    copy.stored_as = Some(format.to_owned());
    for (option, value) in [
        ("format.compression", compression),
        ("format.delimiter", delimiter),
    ] {
        // First, since of two values for an option the later wins.
        if let Some(value) = value {
            let value = Value::SingleQuotedString(value.to_owned());
            copy.options.insert(0, (option.to_owned(), value));
        }
    }
}
