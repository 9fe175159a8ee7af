//! Progress bars on standard error. They are hidden where that is no terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) fn bar(length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:40} {percent:>3}% {wide_msg}");
    ProgressBar::new(length as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
