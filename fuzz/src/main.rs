//! Every parser and wire decoder that veilmatch has of its own. `TARGET` names the one to fuzz.
#![no_main]

mod dedup;
mod edits;
mod files;
mod gate;
mod login;

use std::cell::LazyCell;

type Target = Box<dyn Fn(&[u8])>;

fn chosen() -> Target {
    match std::env::var("TARGET").expect("TARGET is set").as_str() {
        "people" => files::people(),
        "embeddings" => files::embeddings(),
        "labels" => files::labels(),
        "settings" => files::settings(),
        "frames" => dedup::frames(),
        "envelopes" => Box::new(veilmatch_dedup_service::fuzz_target()),
        "peers" => dedup::peers(),
        "gate" => gate::dealt(),
        "dealerless" => gate::dealerless(),
        "faces" => login::faces(),
        "irises" => login::irises(),
        other => panic!("there is no target {other}"),
    }
}

thread_local!(static TARGET: LazyCell<Target> = const { LazyCell::new(chosen) });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.with(|target| target(input)));
