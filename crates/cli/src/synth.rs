//! `veilmatch synth`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use veilmatch_templates::iris::{Layout, Synthesizer};

use crate::failure::Failure;
use crate::output::progress;

#[derive(Subcommand)]
pub enum Command {
    /// People with two synthetic irises each, as JSON lines, some of them enrolling twice.
    Iris {
        /// How many lines to write.
        #[arg(long, default_value_t = 100)]
        people: usize,
        /// How many of them repeat someone earlier [default: a tenth].
        #[arg(long)]
        duplicates: Option<usize>,
        /// Rows, columns and bits per cell.
        #[arg(long, default_value_t = Layout::OPEN_IRIS, value_name = "RxCxK")]
        layout: Layout,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Common {
    /// The same seed gives the same data.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// A new file to write, in place of standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Common {
    fn writer(&self) -> Result<BufWriter<Box<dyn Write>>, Failure> {
        Ok(BufWriter::new(match &self.output {
            Some(path) => Box::new(
                File::create_new(path)
                    .map_err(|error| Failure::Input(format!("{}: {error}", path.display())))?,
            ),
            None => Box::new(io::stdout()),
        }))
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Iris { people, duplicates, layout, common } = self;
        let duplicates = duplicates.unwrap_or(people / 10);
        if duplicates >= people.max(1) {
            return Err(Failure::Input("--duplicates must be fewer than --people".to_owned()));
        }
        let mut writer = common.writer()?;
        for person in progress(people, "people")
            .wrap_iter(Synthesizer::new(layout, common.seed).enrolments(people, duplicates))
        {
            serde_json::to_writer(&mut writer, &person).map_err(io::Error::from)?;
            writeln!(writer)?;
        }
        Ok(writer.flush()?)
    }
}
