//! Timing an operation over all the processes that take part, and printing its row.

use std::cell::RefCell;
use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::common::Sandbox;
use crate::common::process::Running;
use crate::units::Units;

const LARGEST_GAP: f64 = 2.0;
const INTERPRETER: &str =
    "import os, sys, veilmatch\nfor line in sys.stdin: exec(line); print(flush=True)";

pub struct Sheet {
    pub units: Units,
    python: Option<RefCell<Running>>,
}

/// The CPU time of this process and its children, living or reaped.
fn family_cpu() -> f64 {
    let own = std::process::id().to_string();
    let ticks = |process: fs::DirEntry| {
        let stat = fs::read_to_string(process.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        (process.file_name() == *own || fields[1] == own).then(|| {
            fields[11..15]
                .iter()
                .map(|ticks| ticks.parse::<f64>().unwrap())
                .sum::<f64>()
        })
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(ticks)
        .sum::<f64>()
        / 100.0
}

/// Elapsed and CPU seconds for each of some numbered runs.
fn time(runs: usize, work: impl FnMut(usize)) -> [f64; 2] {
    let cpu = family_cpu();
    let started = Instant::now();
    (0..runs).for_each(work);
    let elapsed = started.elapsed().as_secs_f64();
    // CPU time comes in ticks of 10 ms, which say nothing about less than a few.
    let cpu = if elapsed < 0.1 {
        elapsed
    } else {
        family_cpu() - cpu
    };
    [elapsed, cpu].map(|seconds| seconds / runs as f64)
}

/// What a protocol takes with no sockets, files or encodings.
pub fn arithmetic(runs: usize, work: impl FnMut(usize)) -> f64 {
    time(runs, work)[1]
}

impl Sheet {
    pub fn new() -> Self {
        let python = std::env::var_os("PYTHON").map(|program| {
            let mut command = Command::new(program);
            Running(
                command
                    .args(["-c", INTERPRETER])
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .spawn()
                    .unwrap(),
            )
            .into()
        });
        let units = Units::measure();
        println!(
            "{units}\n\n{:44}{:8}{:>11}{:>11}{:>11}{:>6}",
            "", "", "elapsed ms", "CPU ms", "cost ms", "gap"
        );
        Self { units, python }
    }

    /// The gap is the greater of elapsed and CPU time, over the cost.
    pub fn row(
        &self,
        name: &str,
        interface: &str,
        cost: f64,
        runs: usize,
        work: impl FnMut(usize),
    ) {
        let [elapsed, cpu] = time(runs, work);
        let gap = elapsed.max(cpu) / cost;
        let [elapsed, cpu, cost] = [elapsed, cpu, cost].map(|seconds| 1e3 * seconds);
        let verdict = if gap > LARGEST_GAP { " MISSED" } else { "" };
        println!("{name:44}{interface:8}{elapsed:11.2}{cpu:11.2}{cost:11.2}{gap:6.1}{verdict}");
    }

    /// A row for a command, whose cost includes starting a process.
    pub fn command(
        &self,
        name: &str,
        cost: f64,
        runs: usize,
        sandbox: &Sandbox,
        line: impl Fn(usize) -> String,
    ) {
        self.row(name, "CLI", cost + self.units.process, runs, |run| {
            drop(sandbox.line(&line(run)))
        });
    }

    /// Runs a line of Python in a folder.
    pub fn prepare_python(&self, sandbox: &Sandbox, line: &str) {
        self.execute(&format!("os.chdir({:?}); {line}", sandbox.path("")));
    }

    /// A row for a line of Python, whose cost includes the exchange with the interpreter.
    pub fn python(&self, name: &str, cost: f64, runs: usize, line: impl Fn(usize) -> String) {
        if self.python.is_some() {
            let exchange = time(50, |_| self.execute("assert len([os])"))[0];
            self.row(name, "Python", cost + exchange, runs, |run| {
                self.execute(&line(run))
            });
        }
    }

    fn execute(&self, line: &str) {
        if let Some(python) = &self.python {
            let child = &mut python.borrow_mut().0;
            child
                .stdin
                .as_mut()
                .unwrap()
                .write_all(format!("{line}\n").as_bytes())
                .unwrap();
            child
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut [0])
                .expect(line);
        }
    }
}
