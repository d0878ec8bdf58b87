//! Results that have a line for each person: as text, as JSON or for a spreadsheet.

use std::io::{self, BufWriter, Stdout, Write};

use clap::Args;
use serde::Serialize;
use veilmatch::templates::spreadsheet::SheetWriter;

use crate::output::Format;

#[derive(Args, Clone, Copy)]
pub struct ListFormat {
    #[command(flatten)]
    format: Format,
    /// Print CSV that opens in a spreadsheet, and nothing else.
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub enum List {
    Text(BufWriter<Stdout>),
    Json(BufWriter<Stdout>),
    Sheet(Box<SheetWriter<Stdout>>),
}

impl ListFormat {
    /// A list whose sheet has these `headings`, and whose text has this `title` unless that is empty.
    pub fn start(self, headings: &[&str], title: &str) -> io::Result<List> {
        if self.csv {
            return Ok(List::Sheet(
                SheetWriter::new(io::stdout(), headings)?.into(),
            ));
        }
        let mut output = BufWriter::new(io::stdout());
        if self.format.json {
            return Ok(List::Json(output));
        }
        if !title.is_empty() {
            writeln!(output, "{title}")?;
        }
        Ok(List::Text(output))
    }
}

impl List {
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    pub fn add<const N: usize>(
        &mut self,
        value: &impl Serialize,
        cells: impl FnOnce() -> [String; N],
        line: impl FnOnce() -> String,
    ) -> io::Result<()> {
        match self {
            // What another person wrote must not steer the terminal, or pass for a line of its own.
            Self::Text(output) => writeln!(
                output,
                "{}",
                line().replace(char::is_control, " ").trim_end()
            ),
            Self::Json(output) => writeln!(output, "{}", serde_json::to_string(value)?),
            Self::Sheet(sheet) => sheet.row(&cells()),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Text(output) | Self::Json(output) => output.flush(),
            Self::Sheet(sheet) => sheet.flush(),
        }
    }

    /// The summary ends a text, and goes to standard error beside the other forms.
    pub fn finish(mut self, summary: &str) -> io::Result<()> {
        self.flush()?;
        if self.is_text() {
            writeln!(io::stdout(), "{summary}")
        } else {
            writeln!(io::stderr(), "{}", summary.trim_start())
        }
    }
}
