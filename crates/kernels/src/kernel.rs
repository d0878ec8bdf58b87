//! Run-time choice of instruction set.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction set that this CPU was found to have. Holding one is the proof.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Isa);

impl Kernel {
    /// Plain Rust, for any CPU.
    pub const PORTABLE: Self = Self(Isa::Portable);

    /// The back ends that this CPU can run, slowest first.
    pub fn available() -> Vec<Self> {
        let mut found = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") {
                found.push(Self(Isa::Avx2));
            }
            if has!("avx512bw") && has!("avx512vl") && has!("avx512dq") && has!("avx512vnni") {
                found.push(Self(Isa::Avx512));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            found.push(Self(Isa::Neon));
        }
        found
    }

    /// The fastest back end that this CPU can run.
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> =
            LazyLock::new(|| Kernel::available().pop().unwrap_or(Kernel::PORTABLE));
        *BEST
    }

    pub(crate) fn isa(self) -> Isa {
        self.0
    }

    /// Runs `work` compiled for this instruction set, so that its loops vectorise to full width.
    /// That covers only what is inlined into it: mark the closure `#[inline(always)]`.
    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        fn avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512bw,avx512vl,avx512dq,avx512vnni")]
        fn avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        match self.0 {
            // SAFETY: only `available` makes these variants, after detecting their features.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => unsafe { avx2(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => unsafe { avx512(work) },
            _ => work(),
        }
    }

    /// Sets each `target[i]` to `f(target[i], source[i])`, vectorised.
    #[inline(always)]
    pub fn update<T: Copy, S: Copy>(self, target: &mut [T], source: &[S], f: impl Fn(T, S) -> T) {
        assert_eq!(target.len(), source.len());
        self.run(
            #[inline(always)]
            move || {
                for (t, &s) in target.iter_mut().zip(source) {
                    *t = f(*t, s);
                }
            },
        );
    }

    /// Sets each `target[i]` to `f(target[i], first[i], second[i])`, vectorised.
    #[inline(always)]
    pub fn combine<T: Copy, S: Copy>(
        self,
        target: &mut [T],
        first: &[S],
        second: &[S],
        f: impl Fn(T, S, S) -> T,
    ) {
        assert!(target.len() == first.len() && target.len() == second.len());
        self.run(
            #[inline(always)]
            move || {
                for ((t, &a), &b) in target.iter_mut().zip(first).zip(second) {
                    *t = f(*t, a, b);
                }
            },
        );
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            Isa::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "avx512-vnni",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => "neon",
        })
    }
}

/// A name that is not of a kernel that this CPU can run.
#[derive(Debug, thiserror::Error)]
#[error("this CPU has no {wanted} kernel; it has {}", available.join(", "))]
pub struct NoSuchKernel {
    wanted: String,
    available: Vec<String>,
}

impl FromStr for Kernel {
    type Err = NoSuchKernel;

    fn from_str(name: &str) -> Result<Self, NoSuchKernel> {
        let available = Self::available();
        let names: Vec<String> = available.iter().map(Self::to_string).collect();
        match names.iter().position(|known| known == name) {
            Some(index) => Ok(available[index]),
            None => Err(NoSuchKernel {
                wanted: name.to_owned(),
                available: names,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn back_ends_parse_by_name_and_missing_ones_are_reported() {
        for name in ["portable", "avx2", "avx512-vnni", "neon"] {
            match name.parse::<Kernel>() {
                Ok(kernel) => assert_eq!(kernel.to_string(), name),
                // Written past the test harness's capture, so that a skip is never silent.
                Err(reason) => {
                    writeln!(std::io::stderr(), "SKIPPED kernel tests: {reason}").unwrap()
                }
            }
        }
        assert!(
            "mmx"
                .parse::<Kernel>()
                .unwrap_err()
                .to_string()
                .contains("portable")
        );
    }
}
