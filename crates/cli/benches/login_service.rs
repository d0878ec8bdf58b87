//! Logins a second through the real server, with the devices on the same cores.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Instant;

use common::login::Login;
use veilmatch::kernels::threads;
use veilmatch::login::Sample;
use veilmatch::login::service::Client;
use veilmatch::templates::embedding::Embeddings;

fn main() {
    let login = Login::for_faces();
    let face = Embeddings::read(&login.path("owner.npy")).unwrap().row(0);
    for (scheme, count) in [("ristretto", 200), ("pairing", 40)] {
        login.enrol(scheme, &["enrolled.npy", "--scheme", scheme]);
        let client = Client::open(&login.path("client.toml")).unwrap();
        let started = Instant::now();
        threads::map_on(2 * threads::cores(), vec![(); count], |()| {
            assert!(
                client
                    .verify(&login.path(scheme), Sample::Face(&face), None)
                    .unwrap()
                    .accepted
            )
        });
        println!(
            "{scheme}: {:.1} logins a second",
            count as f64 / started.elapsed().as_secs_f64()
        );
        let started = Instant::now();
        assert_eq!(login.verify(scheme, &["owner.npy"]), "accepted");
        println!(
            "{scheme}: one `login verify` takes {} ms",
            started.elapsed().as_millis()
        );
    }
}
