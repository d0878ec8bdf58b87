//! Simple loops whose speed carries a target from the reference machine, an AMD Zen 3, to this one.

use std::hint::black_box;

use veilmatch_kernels::{Backend, Line, Prg, Secret};

use crate::measure::{Figure, median, time};

/// A yardstick's figure here, and its ratio to the reference machine's.
pub struct Yardstick {
    /// What was measured.
    pub figure: Figure,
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
    Yardstick { figure: Figure::new("yardstick", name, value, unit), scale: value / reference }
}

/// Wrapping 16-bit dot products of length 19,200, in cache, with vectors of at most 256 bits.
pub fn dot_product() -> Yardstick {
    const REPEATS: usize = 50_000;
    let backend = "avx2".parse().unwrap_or(Backend::best());
    let vectors: [Secret<Line>; 2] = [(); 2].map(|()| Prg::from_os().uniform(2 * 19_200 / size_of::<Line>()));
    measure("16-bit dot products", "M/s", 1.33, REPEATS as f64 / 1e6, || {
        for _ in 0..REPEATS {
            let [a, b] = black_box(vectors.each_ref().map(Secret::view::<u16>));
            black_box(backend.run(
                #[inline(always)]
                || a.iter().zip(b).fold(0u16, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(*b))),
            ));
        }
    })
}

/// Reading memory that no cache holds, on one core.
pub fn memory_read() -> Yardstick {
    let words = Prg::from_os().uniform::<u64>(64 << 20);
    measure("memory read", "GB/s", 18.0, size_of_val(&*words) as f64 / 1e9, || {
        black_box(Backend::best().run(
            #[inline(always)]
            || black_box(&*words).iter().fold(0, |sum, word| sum ^ word),
        ));
    })
}
