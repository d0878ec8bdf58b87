//! Every operation through every interface, beside what its arithmetic and bytes should cost.
//! Linux only. Python rows need `PYTHON` to name an interpreter that has the package.
//! An argument picks some of `files`, `dedup`, `gate` and `login`.

#[path = "../../tests/common/mod.rs"]
mod common;
mod dedup;
mod files;
mod gate;
mod login;
mod sheet;
mod units;

use sheet::Sheet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let chosen: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let sheet = Sheet::new();
    let jobs = [
        ("files", files::run as fn(&Sheet)),
        ("dedup", dedup::run),
        ("gate", gate::run),
        ("login", login::run),
    ];
    for (name, run) in jobs {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            run(&sheet);
        }
    }
}
