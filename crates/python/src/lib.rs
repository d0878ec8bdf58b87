//! The native half of the Python package. Settings come in, and small results go out, as JSON.

mod convert;
mod dedup;
mod embeddings;
mod gate;
mod ipfe;
mod irises;
mod login;
mod settings;
mod station;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| veilmatch_cli::run(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        dedup::{People, Registry},
        embeddings::{check_edges, embeddings_in_file, embeddings_in_text, table_shape},
        gate::{Gate, Sensor},
        ipfe::{Encryption, MasterKey},
        irises::{parse_eye, read_people},
        login::{Login, LoginClient},
        main,
        settings::Settings,
        station::{AuditCursor, Station},
    };
}
