//! Clocks, memory and the form that results take.

use std::time::Instant;

use cpu_time::ProcessTime;
use serde::Serialize;

/// One measured number.
#[derive(Clone, Debug, Serialize)]
pub struct Figure {
    /// What was run.
    pub case: String,
    /// What was measured.
    pub measure: &'static str,
    /// The result.
    pub value: f64,
    /// The result's unit.
    pub unit: &'static str,
    /// The floor for this machine, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_least: Option<f64>,
    /// The ceiling for this machine, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_most: Option<f64>,
}

impl Figure {
    pub(crate) fn new(case: &str, measure: &'static str, value: f64, unit: &'static str) -> Self {
        Self {
            case: case.to_owned(),
            measure,
            value,
            unit,
            at_least: None,
            at_most: None,
        }
    }

    pub(crate) fn at_least(self, floor: impl Into<Option<f64>>) -> Self {
        Self {
            at_least: floor.into(),
            ..self
        }
    }

    pub(crate) fn at_most(self, ceiling: impl Into<Option<f64>>) -> Self {
        Self {
            at_most: ceiling.into(),
            ..self
        }
    }

    /// Whether the value is on the wrong side of a target.
    pub fn misses_target(&self) -> bool {
        self.at_least.is_some_and(|floor| self.value < floor)
            || self.at_most.is_some_and(|ceiling| self.value > ceiling)
    }
}

/// How long something took, in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// Over all threads, in the kernel too.
    pub cpu: f64,
    pub wall: f64,
}

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (T, Timing) {
    let cpu = ProcessTime::now();
    let wall = Instant::now();
    let result = work();
    (
        result,
        Timing {
            cpu: cpu.elapsed().as_secs_f64(),
            wall: wall.elapsed().as_secs_f64(),
        },
    )
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The most memory this process has held, in bytes, where the system says.
pub(crate) fn peak_memory() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}
