//! `veilmatch login`, in one process and as a service.

mod common;

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use common::login::Login;
use serde_json::{Value, json};
use veilmatch_kernels::Prg;
use veilmatch_login::{Context, Device, Sample};
use veilmatch_node::client::Connection;
use veilmatch_node::encoding::{Bytes, Fixed};
use veilmatch_node::keys::{self, SecretKey};
use veilmatch_node::tls::Endpoint;
use veilmatch_node::{Error, process};
use veilmatch_templates::embedding::Embeddings;
use veilmatch_templates::iris::Synthesizer;

fn write_irises(login: &Login) {
    let people = Synthesizer::new("8x128x2".parse().unwrap(), 1);
    let eyes = [people.person(1), people.again(1, 2), people.person(3)]
        .map(|person| serde_json::to_string(&person.eyes[0]).unwrap() + "\n");
    ["enrolled.json", "owner.json", "stranger.json"]
        .into_iter()
        .zip(&eyes)
        .for_each(|(file, eye)| login.write(file, eye));
    login.write("irises.jsonl", eyes[1..].concat());
}

#[test]
fn run_takes_every_scheme_and_refuses_bad_input_by_name() {
    let login = Login::configured(&["--length", "512", "--threshold", "0.5"]);
    write_irises(&login);
    login.ok(&["synth", "face", "--people", "2", "--occasion", "1", "-o", "faces.npy"]);
    login.ok(&["synth", "face", "--people", "1", "--length", "63", "-o", "short.npy"]);
    let run = |template, probes, more: &[&'static str]| {
        [&["login", "run", "--template", template, "--probes", probes], more].concat()
    };
    for arguments in [
        run("enrolled.npy", "faces.npy", &["--threshold", "0.5"]),
        run("enrolled.npy", "faces.npy", &["--threshold", "0.5", "--scheme", "pairing"]),
        run("enrolled.json", "irises.jsonl", &["--scheme", "lattice", "--layout", "8x128x2"]),
    ] {
        assert_eq!(
            login.json(&arguments),
            [json!({"probe": 0, "accepted": true}), json!({"probe": 1, "accepted": false})]
        );
    }
    for (arguments, expected) in [
        (run("faces.npy", "faces.npy", &["--threshold", "0.5"]), "faces.npy: it holds 2 templates"),
        (run("enrolled.npy", "short.npy", &["--threshold", "0.5"]), "short.npy: row 0: mixed lengths"),
        (run("short.npy", "short.npy", &["--threshold", "0.5"]), "64 to 4,096 entries"),
        (run("enrolled.npy", "faces.npy", &["--threshold", "2"]), "a similarity from -1 to 1"),
        (run("enrolled.npy", "faces.npy", &[]), "need --threshold"),
    ] {
        let error = login.fails(2, &arguments);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_login_earns_a_token_that_the_published_key_checks() {
    let login = Login::for_faces();
    let decode = |text: &str| URL_SAFE_NO_PAD.decode(text).unwrap();
    let published: Value =
        serde_json::from_str(&login.ok(&["login", "keys", "--config", "client.toml"])).unwrap();
    for scheme in ["ristretto", "pairing"] {
        login.enrol(scheme, &["enrolled.npy", "--scheme", scheme]);
        let verify = |file| {
            login.json(&["login", "verify", "--config", "client.toml", "--device", scheme, file]).remove(0)
        };
        assert_eq!(verify("stranger.npy"), json!({"accepted": false}));
        let verdict = verify("owner.npy");
        let (signed, signature) = verdict["token"].as_str().unwrap().rsplit_once('.').unwrap();
        let key = Bytes(decode(published["keys"][0]["x"].as_str().unwrap()).try_into().unwrap());
        assert!(keys::verify(&key, signed.as_bytes(), &Bytes(decode(signature).try_into().unwrap())));
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        assert_eq!([&claims["sub"], &claims["iss"]], [scheme, "localhost"]);
        assert!((290..=300).contains(&(claims["exp"].as_u64().unwrap() - process::now())));
    }
}

#[test]
fn enrolment_needs_a_fresh_token_and_operators_revoke_and_delete() {
    let login = Login::for_faces();
    assert!(
        login.fails(1, &["login", "invite", "--config", "client.toml", "first"]).contains("not an operator")
    );
    let token = login.operator("invite", "first");
    assert!(login.enrol_with("second", &token, &["enrolled.npy"]).contains("token is wrong"));
    assert!(
        login.enrol_with("first", &token, &["enrolled.npy", "--scheme", "lattice"]).contains("for irises")
    );
    assert!(login.enrol_with("first", &token, &["enrolled.npy", "--model", "dlib"]).contains("is enrolled"));
    fs::rename(login.path("first"), login.path("old")).unwrap();
    assert!(login.enrol_with("first", &token, &["stranger.npy"]).contains("token is wrong"));
    assert!(
        login.verify("old", &["owner.npy", "--model", "arcface"]).contains("those enrolled from \"dlib\"")
    );
    assert_eq!(login.verify("old", &["owner.npy", "--model", "dlib"]), "accepted");

    login.operator("revoke", "first");
    assert!(login.verify("old", &["owner.npy", "--model", "dlib"]).contains("revoked"));
    login.enrol("first", &["enrolled.npy"]);
    assert!(login.verify("old", &["owner.npy"]).contains("not valid"));
    assert_eq!(login.verify("first", &["owner.npy"]), "accepted");
    login.operator("delete", "first");
    assert!(login.verify("first", &["owner.npy"]).contains("not valid"));
    assert!(
        !fs::read(login.path("server-data/data.sqlite"))
            .unwrap()
            .windows(17)
            .any(|window| window == b"veilmatch-account")
    );
}

#[test]
fn the_lockout_is_exact_and_durable_and_strangers_cannot_trigger_it() {
    let mut login = Login::for_faces();
    ["victim", "attack"].into_iter().for_each(|account| login.enrol(account, &["enrolled.npy"]));
    let mut forged = fs::read(login.path("attack")).unwrap();
    forged[..4096].copy_from_slice(&fs::read(login.path("victim")).unwrap()[..4096]);
    login.write("forged", forged);
    (0..6).for_each(|_| assert!(login.verify("forged", &["owner.npy"]).contains("not valid")));
    assert_eq!(
        [login.verify("victim", &["stranger.npy"]), login.verify("victim", &["owner.npy"])],
        ["rejected", "accepted"]
    );

    (0..2).for_each(|_| assert_eq!(login.verify("victim", &["stranger.npy"]), "rejected"));
    login.start();
    let guesses =
        veilmatch_kernels::threads::map_on(8, vec![(); 8], |()| login.verify("victim", &["stranger.npy"]));
    assert_eq!(guesses.iter().filter(|outcome| *outcome == "rejected").count(), 3);
    login.start();
    assert!(login.verify("victim", &["owner.npy"]).contains("locked"));
    login.operator("unlock", "victim");
    assert_eq!(login.verify("victim", &["owner.npy"]), "accepted");
}

#[test]
fn a_nonce_serves_once_and_only_on_its_own_connection() {
    let login = Login::for_faces();
    login.enrol("owner", &["enrolled.npy"]);
    let (key_file, face) =
        (fs::read(login.path("owner")).unwrap(), Embeddings::read(&login.path("owner.npy")).unwrap().row(0));
    let server_key = SecretKey::load(&login.path("server.key")).unwrap().public();
    process::client_runtime().unwrap().block_on(async {
        let mut connection = Connection::open(&Endpoint::new(&SecretKey::generate()), &login.address, server_key).await.unwrap();
        let (mut last, own) = (Value::Null, connection.channel);
        // An honest login, its replay with and without a new challenge, and one relayed from another connection.
        for (asks, channel, expected) in [(true, Some(own), "accepted"), (false, None, "no challenge"), (true, None, "invalid"), (true, Some([0; 32]), "invalid")] {
            let challenge: Value = if asks { connection.post("/v1/challenge", &json!({"account": "owner"})).await.unwrap() } else { Value::Null };
            if let Some(channel) = channel {
                let context = Context { server: "localhost", account: "owner", nonce: challenge["nonce"].as_str().unwrap().parse::<Fixed<32>>().unwrap().0, channel };
                last = json!({"message": Bytes(Device::new(&key_file[4096..]).unwrap().login(&context, (Sample::Face(&face), None), &mut Prg::from_os()).unwrap())});
            }
            match connection.post::<Value>("/v1/response", &last).await {
                Err(Error::Refused(problem)) => assert_eq!(problem.title, expected),
                other => assert_eq!(other.unwrap()[expected], true),
            }
        }
    });
}

#[test]
fn irises_need_a_registered_capture_device() {
    let mut login = Login::configured(&["--layout", "8x128x2"]);
    write_irises(&login);
    assert!(login.fails(2, &["login", "serve", "--config", "server.toml"]).contains("registered none"));
    let [trusted, other] =
        ["trusted.key", "other.key"].map(|file| login.ok(&["keygen", file]).trim().to_owned());
    login.edit("server.toml", |text| {
        text.replace("capture_devices = []", &format!("capture_devices = [\"{trusted}\"]"))
    });
    login.start();
    let token = login.operator("invite", "owner");
    assert!(login.enrol_with("owner", &token, &["enrolled.json"]).contains("needs a capture device's key"));
    login.edit("client.toml", |text| text + "key = \"other.key\"\n");
    assert!(login.enrol_with("owner", &token, &["enrolled.json"]).contains("not valid"));
    login.edit("client.toml", |text| text.replace("other.key", "trusted.key"));
    assert!(login.enrol_with("owner", &token, &["enrolled.json"]).contains("is enrolled"));
    assert_eq!(
        [login.verify("owner", &["owner.json"]), login.verify("owner", &["stranger.json"])],
        ["accepted", "rejected"]
    );

    login.edit("server.toml", |text| text.replace(&trusted, &other));
    assert!(login.verify("owner", &["owner.json"]).contains("not valid"));
}

#[test]
fn a_bad_edit_of_the_policy_is_not_blamed_on_the_device() {
    let login = Login::for_faces();
    let token = login.operator("invite", "account") + "\n";
    assert!(login.enrol_with("account", &token, &["enrolled.npy"]).contains("is enrolled"));
    login.edit("server.toml", |text| {
        text.replace("max_failures = 5\n", "").replace("token_seconds = 300\n", "")
    });
    assert_eq!(login.verify("account", &["owner.npy"]), "accepted");
    login.edit("server.toml", |text| text.replace("threshold = 0.5", "threshold = 5.0"));
    assert!(login.verify("account", &["owner.npy"]).contains("its log says why"));
}
