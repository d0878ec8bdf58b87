//! Simple loops whose speed carries a target from the reference machine, an AMD Zen 3, to this one.

use std::hint::black_box;
use std::process::Command;

use veilmatch_kernels::{Kernel, Line, Prg, Secret};

use crate::measure::{Figure, median, time};

/// A yardstick's figure here, and its ratio to the reference machine's.
pub struct Yardstick {
    /// What was measured.
    pub(crate) figure: Figure,
    /// How many times faster this machine is.
    pub scale: f64,
}

fn measure(
    name: &'static str,
    unit: &'static str,
    reference: f64,
    amount: f64,
    mut work: impl FnMut(),
) -> Yardstick {
    let value = median((0..7).map(|_| amount / time(&mut work).1.cpu));
    Yardstick {
        figure: Figure::new("yardstick", name, value, unit),
        scale: value / reference,
    }
}

/// Wrapping 16-bit dot products of length 19,200, in cache, with vectors of at most 256 bits.
pub fn dot_product() -> Yardstick {
    const REPEATS: usize = 50_000;
    let kernel = "avx2".parse().unwrap_or(Kernel::best());
    let vectors: [Secret<Line>; 2] =
        [(); 2].map(|()| Prg::from_os().uniform(2 * 19_200 / size_of::<Line>()));
    measure(
        "16-bit dot products",
        "M/s",
        1.33,
        REPEATS as f64 / 1e6,
        || {
            for _ in 0..REPEATS {
                let [a, b] = black_box(vectors.each_ref().map(Secret::view::<u16>));
                black_box(kernel.run(
                    #[inline(always)]
                    || {
                        a.iter()
                            .zip(b)
                            .fold(0u16, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b)))
                    },
                ));
            }
        },
    )
}

/// Reading memory that no cache holds, on one core.
pub(crate) fn memory_read() -> Yardstick {
    let words = Prg::from_os().uniform::<u64>(64 << 20);
    measure(
        "memory read",
        "GB/s",
        18.0,
        size_of_val(&*words) as f64 / 1e9,
        || {
            black_box(Kernel::best().run(
                #[inline(always)]
                || black_box(&*words).iter().fold(0, |sum, word| sum ^ word),
            ));
        },
    )
}

/// What `openssl speed` measures. Without OpenSSL, targets are left as they are.
fn openssl(
    name: &'static str,
    unit: &'static str,
    reference: f64,
    arguments: &str,
    per_unit: f64,
) -> Yardstick {
    let output = Command::new("openssl")
        .args(["speed", "-seconds", "1"])
        .args(arguments.split(' '))
        .output()
        .ok();
    let last_word = output.and_then(|output| {
        String::from_utf8(output.stdout)
            .ok()?
            .split_whitespace()
            .last()?
            .trim_end_matches('k')
            .parse::<f64>()
            .ok()
    });
    match last_word.map(|value| value / per_unit) {
        Some(value) => Yardstick {
            figure: Figure::new("yardstick", name, value, unit),
            scale: value / reference,
        },
        None => Yardstick {
            figure: Figure::new("yardstick", "no openssl, so targets are scaled by", 1.0, ""),
            scale: 1.0,
        },
    }
}

/// AES-128 on one core.
pub(crate) fn aes() -> Yardstick {
    openssl(
        "OpenSSL's AES-128",
        "GB/s",
        9.8,
        "-bytes 16384 -evp aes-128-ecb",
        1e6,
    )
}

/// X25519 on one core.
pub(crate) fn curve() -> Yardstick {
    openssl("OpenSSL's X25519", "a second", 27_500.0, "ecdhx25519", 1.0)
}
