//! The messages of `tests/vectors`, made again byte for byte.

use std::path::Path;

use serde_json::{Value, json};
use veilmatch_kernels::Prg;

use super::{pairing, ristretto};
use crate::label::{Label, enrolling};
use crate::{Account, Context, Policy, Scheme, Server};

const CONTEXT: Context<'static> = Context {
    server: "login.example",
    account: "account-1",
    nonce: [1; 32],
    channel: [2; 32],
};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `VEILMATCH_WRITE_VECTORS=1` writes them anew, which is for a new protocol version only.
#[test]
fn messages_equal_the_test_vectors() {
    let embedding: Vec<f64> = (0..64)
        .map(|index| f64::from(index * 37 % 11) - 5.0)
        .collect();
    let length = embedding
        .iter()
        .map(|entry| entry * entry)
        .sum::<f64>()
        .sqrt();
    // How a device rounds is its own affair. In the vectors it is to the nearest.
    let face: Vec<i64> = embedding
        .iter()
        .map(|entry| (600.0 * entry / length).round() as i64)
        .collect();
    let policy = Policy::face(64, 0.5).unwrap();
    let server = Server {
        master: &[3; 32],
        capture_devices: &[],
    };

    for (scheme, name) in [
        (Scheme::Ristretto, "ristretto"),
        (Scheme::Pairing, "pairing"),
    ] {
        let rng = &mut Prg::from_key(&[0; 16]);
        let invitation = server.invite(scheme, &policy, &CONTEXT, rng).unwrap();
        let transcript = enrolling(scheme, &policy, &CONTEXT).unwrap();
        let (key, upload) = match scheme {
            Scheme::Pairing => pairing::enrol(&transcript, &face, rng),
            _ => ristretto::enrol(&transcript, &invitation, &face, rng).unwrap(),
        };
        let record = server.enrol(scheme, policy, &CONTEXT, &upload).unwrap();
        let account = Account::new(&record).unwrap();
        let transcript = Label {
            scheme,
            policy,
            enrolment: account.enrolment(),
        }
        .transcript(&CONTEXT);
        let login = if scheme == Scheme::Pairing {
            pairing::login
        } else {
            ristretto::login
        };
        let message = login(&transcript, &key, &face, rng).unwrap();

        let vector = json!({
            "version": 1,
            "scheme": name,
            "server": CONTEXT.server,
            "account": CONTEXT.account,
            "nonce": hex(&CONTEXT.nonce),
            "channel": hex(&CONTEXT.channel),
            "master": hex(server.master),
            "embedding": embedding,
            "threshold": 0.5,
            "accepted": server.login(&account, &policy, &CONTEXT, &message).unwrap().is_accepted(),
            "invitation": hex(&invitation),
            "enrolment": hex(&upload),
            "login": hex(&message),
        });
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/vectors/{name}-1.json"));
        if std::env::var_os("VEILMATCH_WRITE_VECTORS").is_some() {
            std::fs::write(&path, format!("{vector:#}\n")).unwrap();
        }
        assert!(
            serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap() == vector,
            "{name}"
        );
    }
}
