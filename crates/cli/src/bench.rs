//! `veilmatch bench`.

use std::error::Error;

use clap::Subcommand;
use veilmatch::bench::Figure;
use veilmatch::dedup::{Parameters, Reveal, Workers};
use veilmatch::kernels::Kernel;
use veilmatch::templates::iris::Layout;

use crate::dedup::backend::BackendChoice;
use crate::failure::Failure;
use crate::output::Format;

#[derive(Subcommand)]
pub enum Command {
    /// Three-party deduplication, beside the protocol of Bloemen et al. Takes 5 GB by default, or 40 GB on a GPU.
    Dedup {
        /// How many people are already enrolled. The default and the targets are 10,000, or 100,000 on a GPU.
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
        people: Option<u32>,
        #[command(flatten)]
        backend: BackendChoice,
        /// The instruction set: portable, avx2, avx512-vnni or neon.
        #[arg(long, default_value_t = Kernel::best())]
        kernel: Kernel,
        #[command(flatten)]
        format: Format,
    },
    /// All three login schemes, and the lattice encryption under the third, in CPU time.
    Login {
        #[command(flatten)]
        format: Format,
    },
    /// Two-party matching, in CPU time. Takes 5 GB by default.
    Gate {
        /// How many references there are. The targets are for a million.
        #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(2..=1 << 24))]
        references: u32,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Dedup {
                people,
                backend,
                kernel,
                format,
            } => Self::dedup(people, &backend, kernel, format),
            Self::Login { format } => print_figures(format, veilmatch::bench::login::run),
            Self::Gate { references, format } => print_figures(format, |report| {
                veilmatch::bench::gate::run(references as usize, report)
            }),
        }
    }

    fn dedup(
        people: Option<u32>,
        backend: &BackendChoice,
        kernel: Kernel,
        format: Format,
    ) -> Result<(), Failure> {
        let lean = Parameters::new(
            Layout::IRIS_MPC,
            veilmatch::bench::dedup::lean(),
            Reveal::Bit,
        )
        .map_err(|error| Failure::Other(error.to_string()))?;
        let workers = Workers {
            kernel,
            ..backend.workers(lean)?
        };
        let (usual, hardware) = match workers.accelerator {
            None => (
                10_000,
                format!("{kernel} kernel, {} threads a party", workers.threads),
            ),
            Some(cards) => (100_000, format!("all three parties on {cards:?}")),
        };
        let people = people.unwrap_or(usual);
        format.remark(&format!("{people} people, {hardware}"))?;
        format.remark(
            "lean: paired masks and no minimum overlap. CPU targets are scaled by the yardsticks.",
        )?;
        print_figures(format, |report| {
            veilmatch::bench::dedup::run(people as usize, workers, report)
        })
    }
}

fn print_figures(
    format: Format,
    bench: impl FnOnce(&mut dyn FnMut(Figure)) -> Result<(), Box<dyn Error>>,
) -> Result<(), Failure> {
    let mut case = String::new();
    let mut printed = Ok(());
    let mut print = |figure: Figure| {
        if figure.case != case {
            case.clone_from(&figure.case);
            format.remark(&format!("\n{case}"))?;
        }
        let target = if let Some(floor) = figure.at_least {
            format!("at least {}", rounded(floor))
        } else if let Some(ceiling) = figure.at_most {
            format!("at most {}", rounded(ceiling))
        } else {
            String::new()
        };
        let value = rounded(figure.value);
        let verdict = if figure.misses_target() { "MISSED" } else { "" };
        format.result(
            &figure,
            &format!(
                "  {:<36}{value:>9} {:<6} {target} {verdict}",
                figure.measure, figure.unit
            ),
        )
    };
    let outcome = bench(&mut |figure| {
        if printed.is_ok() {
            printed = print(figure);
        }
    });
    printed?;
    outcome.map_err(|error| Failure::Other(error.to_string()))
}

/// Three significant figures, or all the whole digits.
fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0
    } else {
        (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize
    };
    format!("{value:.decimals$}")
}
