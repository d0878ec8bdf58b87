//! Results on standard output, and progress on standard error.

use std::io::{self, Write};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON object a line, and nothing else.
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints one result, as JSON or as the line for people.
    pub fn result(self, value: &impl Serialize, line: &str) -> io::Result<()> {
        if self.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
        } else {
            self.remark(line)
        }
    }

    /// Prints a heading or a summary, which JSON goes without.
    pub fn remark(self, line: &str) -> io::Result<()> {
        if self.json {
            Ok(())
        } else {
            writeln!(io::stdout(), "{}", line.trim_end())
        }
    }
}

/// A bar that shows on a terminal only, and is gone once dropped.
pub fn progress(total: usize, unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {msg}, {elapsed}")
        .expect("a valid template");
    let bar = ProgressBar::new(total as u64)
        .with_style(style)
        .with_message(unit)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(250));
    bar
}
