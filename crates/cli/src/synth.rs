//! `veilmatch synth`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use veilmatch::templates::MAX_FILE_BYTES;
use veilmatch::templates::embedding::{FaceSynthesizer, write_npy};
use veilmatch::templates::iris::{Layout, Synthesizer};

use crate::failure::{Failure, in_file};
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
    /// Synthetic face embeddings, as npy. Row N is always person N, and another occasion is another capture.
    Face {
        /// How many rows to write.
        #[arg(long, default_value_t = 100)]
        people: u32,
        /// The first row's person. Start past a gallery's end to get strangers.
        #[arg(long, default_value_t = 0)]
        first: u32,
        /// Two occasions of one person have a cosine near 0.8, and two people one near 0.
        #[arg(long, default_value_t = 0)]
        occasion: u32,
        /// How many entries a vector has.
        #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..))]
        length: u16,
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
            Some(path) => Box::new(File::create_new(path).map_err(|error| in_file(path, error))?),
            None => Box::new(io::stdout()),
        }))
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Iris {
                people,
                duplicates,
                layout,
                common,
            } => Self::irises(people, duplicates, layout, &common),
            Self::Face { people, length, .. }
                if 4 * u64::from(people) * u64::from(length) > MAX_FILE_BYTES - 128 =>
            {
                Err(Failure::Input(format!(
                    "that would be over the {} GiB that a file may have",
                    MAX_FILE_BYTES >> 30
                )))
            }
            Self::Face {
                people,
                first,
                occasion,
                length,
                common,
            } => {
                let people = first as usize..first as usize + people as usize;
                let faces = FaceSynthesizer::new(length.into(), common.seed)
                    .captures(people, occasion)
                    .map_err(Failure::input)?;
                Ok(write_npy(&faces, common.writer()?)?)
            }
        }
    }

    fn irises(
        people: usize,
        duplicates: Option<usize>,
        layout: Layout,
        common: &Common,
    ) -> Result<(), Failure> {
        let duplicates = duplicates.unwrap_or(people / 10);
        if duplicates >= people.max(1) {
            return Err(Failure::Input(
                "--duplicates must be fewer than --people".to_owned(),
            ));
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
