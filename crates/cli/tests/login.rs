//! `veilmatch login`, in one process and as a service.

mod common;

use std::fs;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use common::login::Login;
use common::process::{await_words, eventually};
use serde_json::{Value, json};
use veilmatch::kernels::Prg;
use veilmatch::login::service::Client;
use veilmatch::login::{Context, Device, Policy, Sample, Scheme};
use veilmatch::node::client::{Connection, Method};
use veilmatch::node::encoding::{Bytes, Fixed};
use veilmatch::node::keys::{self, SecretKey};
use veilmatch::node::tls::Endpoint;
use veilmatch::node::{Error, process};
use veilmatch::templates::embedding::Embeddings;
use veilmatch::templates::iris::Synthesizer;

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

/// Talks to the server over one connection, as the holder of a key file.
fn connected<T>(login: &Login, key: &str, talk: impl AsyncFnOnce(&mut Connection) -> T) -> T {
    let [own, server] = [key, "server.key"].map(|file| SecretKey::load(&login.path(file)).unwrap());
    process::client_runtime().unwrap().block_on(async {
        talk(
            &mut Connection::open(&Endpoint::new(&own), &login.address, server.public())
                .await
                .unwrap(),
        )
        .await
    })
}

/// The title of the problem that a request is refused with.
async fn refusal(connection: &mut Connection, path: &str, body: Value) -> String {
    match connection.post::<Value>(path, &body).await {
        Err(Error::Refused(problem)) => problem.title,
        other => panic!("{path} gave {other:?}"),
    }
}

/// Waits until `/readyz` says something that has these words in it.
fn await_readiness(login: &Login, words: &str) {
    await_words(words, || {
        let answer = connected(login, "server.key", async |connection| {
            connection.call(Method::GET, "/readyz", Vec::new()).await
        });
        match answer {
            Ok(text) => String::from_utf8_lossy_owned(text.into()),
            Err(cause) => cause.to_string(),
        }
    });
}

#[test]
fn run_takes_every_scheme_and_refuses_bad_input_by_name() {
    let login = Login::configured(&["--length", "512", "--threshold", "0.5"]);
    write_irises(&login);
    login.ok(&[
        "synth",
        "face",
        "--people",
        "2",
        "--occasion",
        "1",
        "-o",
        "faces.npy",
    ]);
    login.ok(&[
        "synth",
        "face",
        "--people",
        "1",
        "--length",
        "63",
        "-o",
        "short.npy",
    ]);
    let run = |template, probes, more: &[&'static str]| {
        [
            &["login", "run", "--template", template, "--probes", probes],
            more,
        ]
        .concat()
    };
    for arguments in [
        run("enrolled.npy", "faces.npy", &["--threshold", "0.5"]),
        run(
            "enrolled.npy",
            "faces.npy",
            &["--threshold", "0.5", "--scheme", "pairing"],
        ),
        run(
            "enrolled.json",
            "irises.jsonl",
            &["--scheme", "lattice", "--layout", "8x128x2"],
        ),
    ] {
        assert_eq!(
            login.json(&arguments),
            [
                json!({"probe": 0, "accepted": true}),
                json!({"probe": 1, "accepted": false})
            ]
        );
    }
    for (arguments, expected) in [
        (
            run("faces.npy", "faces.npy", &["--threshold", "0.5"]),
            "faces.npy: it holds 2 templates",
        ),
        (
            run("enrolled.npy", "short.npy", &["--threshold", "0.5"]),
            "short.npy, row 0: mixed lengths",
        ),
        (
            run("short.npy", "short.npy", &["--threshold", "0.5"]),
            "64 to 4,096 entries",
        ),
        (
            run("enrolled.npy", "faces.npy", &["--threshold", "2"]),
            "a similarity from -1 to 1",
        ),
        (
            run("enrolled.npy", "faces.npy", &[]),
            "need --profile, or a --threshold",
        ),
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
            [
                "login",
                "verify",
                "--config",
                "client.toml",
                "--device",
                scheme,
                file,
            ]
        };
        let rejection = login.run(&[&verify("stranger.npy")[..], &["--json"]].concat());
        assert_eq!(
            rejection,
            (Some(3), "{\"accepted\":false}\n".to_owned(), String::new())
        );
        let verdict = login.json(&verify("owner.npy")).remove(0);
        let (signed, signature) = verdict["token"].as_str().unwrap().rsplit_once('.').unwrap();
        let key = Bytes(
            decode(published["keys"][0]["x"].as_str().unwrap())
                .try_into()
                .unwrap(),
        );
        assert!(keys::verify(
            &key,
            signed.as_bytes(),
            &Bytes(decode(signature).try_into().unwrap())
        ));
        let claims: Value =
            serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        assert_eq!([&claims["sub"], &claims["iss"]], [scheme, "localhost"]);
        assert!((290..=300).contains(&(claims["exp"].as_u64().unwrap() - process::now())));
    }
}

#[test]
fn enrolment_needs_a_fresh_token_and_operators_revoke_and_delete() {
    let login = Login::for_faces();
    assert!(
        login
            .fails(1, &["login", "invite", "--config", "client.toml", "first"])
            .contains("not an operator")
    );
    let token = login.operator("invite", "first");
    assert!(
        login
            .enrol_with("second", &token, &["enrolled.npy"])
            .contains("token is wrong")
    );
    assert!(
        login
            .enrol_with("first", &token, &["enrolled.npy", "--scheme", "lattice"])
            .contains("for irises")
    );
    assert!(
        login
            .enrol_with("first", &token, &["enrolled.npy", "--model", "dlib"])
            .contains("is enrolled")
    );
    fs::rename(login.path("first"), login.path("old")).unwrap();
    assert!(
        login
            .enrol_with("first", &token, &["stranger.npy"])
            .contains("token is wrong")
    );
    assert!(
        login
            .verify("old", &["owner.npy", "--model", "arcface"])
            .contains("those enrolled from \"dlib\"")
    );
    assert_eq!(
        login.verify("old", &["owner.npy", "--model", "dlib"]),
        "accepted"
    );

    login.operator("revoke", "first");
    assert!(
        login
            .verify("old", &["owner.npy", "--model", "dlib"])
            .contains("revoked")
    );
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
    ["victim", "attack"]
        .into_iter()
        .for_each(|account| login.enrol(account, &["enrolled.npy"]));
    let mut forged = fs::read(login.path("attack")).unwrap();
    forged[..4096].copy_from_slice(&fs::read(login.path("victim")).unwrap()[..4096]);
    login.write("forged", forged);
    (0..6).for_each(|_| assert!(login.verify("forged", &["owner.npy"]).contains("not valid")));
    assert_eq!(
        [
            login.verify("victim", &["stranger.npy"]),
            login.verify("victim", &["owner.npy"])
        ],
        ["rejected", "accepted"]
    );

    (0..2).for_each(|_| assert_eq!(login.verify("victim", &["stranger.npy"]), "rejected"));
    login.start();
    let guesses = veilmatch::kernels::threads::map_on(8, vec![(); 8], |()| {
        login.verify("victim", &["stranger.npy"])
    });
    assert_eq!(
        guesses
            .iter()
            .filter(|outcome| *outcome == "rejected")
            .count(),
        3
    );
    login.start();
    assert!(login.verify("victim", &["owner.npy"]).contains("locked"));
    login.operator("unlock", "victim");
    assert_eq!(login.verify("victim", &["owner.npy"]), "accepted");
}

#[test]
fn a_server_whose_proof_does_not_hold_is_at_fault_and_gets_no_enrolment() {
    let mut login = Login::configured(&["--length", "64", "--threshold", "0.8"]);
    login.start();
    let token = login.operator("invite", "account");
    // The proof is bound to the server's name.
    login.edit("client.toml", |text| text.replace("localhost", "elsewhere"));
    let client = Client::open(&login.path("client.toml")).unwrap();
    let device = login.path("device");
    let outcome = client.enrol(
        "account",
        &token,
        &device,
        Sample::Face(&[1.0; 64]),
        None,
        None,
    );
    assert!(matches!(outcome, Err(Error::Peer(_))), "{outcome:?}");
    assert!(!device.exists());
}

#[test]
fn the_owners_logins_give_a_thief_no_more_than_100_guesses() {
    let mut login = Login::configured(&["--length", "64", "--threshold", "0.8"]);
    login.edit("server.toml", |text| {
        text.replace("failure_budget = 100\n", "")
    });
    login.start();
    login.line("synth face --people 2 --length 64 -o faces.npy");
    let faces = Embeddings::read(&login.path("faces.npy")).unwrap();
    let client = Client::open(&login.path("client.toml")).unwrap();
    let device = login.path("device");
    let token = login.operator("invite", "account");
    client
        .enrol(
            "account",
            &token,
            &device,
            Sample::Face(&faces.row(0)),
            None,
            None,
        )
        .unwrap();
    let attempt = |person| client.verify(&device, Sample::Face(&faces.row(person)), None);
    for guess in 0..100 {
        if guess % 4 == 0 {
            assert!(attempt(0).unwrap().accepted);
        }
        assert!(!attempt(1).unwrap().accepted);
    }
    login.start();
    assert!(matches!(attempt(0), Err(Error::Refused(problem)) if problem.is("locked")));
    login.edit("server.toml", |text| {
        format!("failure_budget = 101\n{text}")
    });
    assert!(attempt(0).unwrap().accepted);
}

#[test]
fn removing_an_operator_voids_its_invitations_for_good() {
    let login = Login::for_faces();
    let second = login.line("keygen second.key");
    let alone = fs::read_to_string(login.path("server.toml")).unwrap();
    let both = alone.replace(
        "operators = [",
        &format!("operators = [{:?}, ", second.trim()),
    );
    login.write(
        "second.toml",
        fs::read_to_string(login.path("operator.toml"))
            .unwrap()
            .replace("operator.key", "second.key"),
    );
    let invite = || {
        login.edit("server.toml", |_| both.clone());
        login.line("login invite --config second.toml void")
    };
    let kept = login.operator("invite", "kept");

    // The key is put back with no request in between.
    let token = invite();
    login.edit("server.toml", |_| alone.clone());
    eventually(|| {
        let log = fs::read_to_string(login.path("server.log")).unwrap();
        if log.contains("invitations voided") {
            Ok(())
        } else {
            Err(log)
        }
    });
    login.edit("server.toml", |_| both.clone());
    assert!(
        login
            .enrol_with("void", &token, &["enrolled.npy"])
            .contains("token is wrong")
    );

    // The key is removed while an enrolment is under way.
    let hello = json!({"account": "void", "token": invite(), "scheme": "pairing"});
    connected(&login, "server.key", async |connection| {
        let challenge: Value = connection.post("/v1/challenge", &hello).await.unwrap();
        let nonce = challenge["nonce"]
            .as_str()
            .unwrap()
            .parse::<Fixed<32>>()
            .unwrap()
            .0;
        let context = Context {
            server: "localhost",
            account: "void",
            nonce,
            channel: connection.channel,
        };
        let policy = Policy::face(512, 0.5).unwrap();
        let sample = (Sample::Face(&[1.0; 512]), None);
        let (_, upload) = Device::enrol(
            Scheme::Pairing,
            policy,
            &context,
            &[],
            sample,
            &mut Prg::from_os(),
        )
        .unwrap();
        login.edit("server.toml", |_| alone.clone());
        assert_eq!(
            refusal(
                connection,
                "/v1/response",
                json!({"message": Bytes(upload)})
            )
            .await,
            "bad token"
        );
    });
    assert!(
        login
            .enrol_with("kept", &kept, &["enrolled.npy"])
            .contains("is enrolled")
    );
}

#[test]
fn a_refusal_shows_nothing_of_the_account_and_waits_out_the_lookup() {
    let login = Login::for_faces();
    login.enrol("known", &["enrolled.npy"]);
    login.enrol("revoked", &["enrolled.npy", "--scheme", "pairing"]);
    login.operator("revoke", "revoked");
    connected(&login, "server.key", async |connection| {
        for account in ["known", "revoked", "unknown"] {
            connection
                .post::<Value>("/v1/challenge", &json!({"account": account}))
                .await
                .unwrap();
            let started = Instant::now();
            assert_eq!(
                refusal(connection, "/v1/response", json!({"message": ""})).await,
                "invalid"
            );
            assert!(
                started.elapsed() >= Duration::from_millis(50),
                "{account} was refused early"
            );
        }
    });
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let login = Login::for_faces();
    let token = login.operator("invite", "account");
    for (path, body, expected) in [
        ("/v1/challenge", json!({"account": ""}), "malformed"),
        (
            "/v1/challenge",
            json!({"account": "account", "model": "a\nb"}),
            "malformed",
        ),
        (
            "/v1/challenge",
            json!({"account": "account", "token": "a\nb"}),
            "malformed",
        ),
        (
            "/v1/challenge",
            json!({"account": "account", "token": "wrong"}),
            "bad token",
        ),
        (
            "/v1/challenge",
            json!({"account": "account", "token": token, "scheme": "lattice"}),
            "not offered",
        ),
        (
            "/v1/challenge",
            json!({"account": "a".repeat(9000)}),
            "too large",
        ),
        (
            "/v1/response",
            json!({"message": "A".repeat(460_000)}),
            "too large",
        ),
        (
            "/v1/accounts",
            json!({"account": "", "change": "invite"}),
            "malformed",
        ),
    ] {
        let title = connected(&login, "operator.key", async |connection| {
            refusal(connection, path, body).await
        });
        assert_eq!(title, expected);
    }
}

#[test]
fn a_key_file_is_never_overwritten_or_used_with_another_server() {
    let login = Login::for_faces();
    login.enrol("account", &["enrolled.npy"]);
    assert!(
        login
            .enrol_with("account", "token", &["enrolled.npy"])
            .contains("exists already")
    );
    login.edit("client.toml", |text| text.replace("localhost", "elsewhere"));
    assert!(
        login
            .verify("account", &["owner.npy"])
            .contains("is for the server localhost")
    );
}

#[test]
fn the_server_is_ready_only_while_it_can_count_a_failure() {
    let login = Login::for_faces();
    login.enrol("account", &["enrolled.npy"]);
    await_readiness(&login, "ready\n");

    let data = login.path("server-data/data.sqlite");
    fs::rename(&data, login.path("away")).unwrap();
    await_readiness(&login, "cannot be read and written");
    fs::rename(login.path("away"), &data).unwrap();
    await_readiness(&login, "ready\n");

    let holder = rusqlite::Connection::open(&data).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    await_readiness(&login, "does not answer");
    drop(holder);
    await_readiness(&login, "ready\n");

    let settings = fs::read_to_string(login.path("server.toml")).unwrap();
    for (old, new, cause) in [
        ("length = 512", "length = 4096", "needs a restart"),
        ("threshold = 0.5", "threshold = 5.0", "from -1 to 1"),
        ("operators", "operator", "unreadable"),
    ] {
        login.edit("server.toml", |_| settings.replace(old, new));
        await_readiness(&login, cause);
    }
    login.edit("server.toml", |_| settings);
    await_readiness(&login, "ready\n");
    assert_eq!(login.verify("account", &["owner.npy"]), "accepted");
}

#[test]
fn a_nonce_serves_once_and_only_on_its_own_connection() {
    let login = Login::for_faces();
    login.enrol("owner", &["enrolled.npy"]);
    let key_file = fs::read(login.path("owner")).unwrap();
    let face = Embeddings::read(&login.path("owner.npy")).unwrap().row(0);
    connected(&login, "server.key", async |connection| {
        let mut last = Value::Null;
        let own = connection.channel;
        // An honest login, its replay with and without a new challenge, and one relayed from another connection.
        for (asks, channel, expected) in [
            (true, Some(own), "accepted"),
            (false, None, "no challenge"),
            (true, None, "invalid"),
            (true, Some([0; 32]), "invalid"),
        ] {
            let challenge: Value = if asks {
                connection
                    .post("/v1/challenge", &json!({"account": "owner"}))
                    .await
                    .unwrap()
            } else {
                Value::Null
            };
            if let Some(channel) = channel {
                let context = Context {
                    server: "localhost",
                    account: "owner",
                    nonce: challenge["nonce"]
                        .as_str()
                        .unwrap()
                        .parse::<Fixed<32>>()
                        .unwrap()
                        .0,
                    channel,
                };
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
    assert!(
        login
            .fails(2, &["login", "serve", "--config", "server.toml"])
            .contains("registered none")
    );
    let [trusted, other] =
        ["trusted.key", "other.key"].map(|file| login.ok(&["keygen", file]).trim().to_owned());
    login.edit("server.toml", |text| {
        text.replace(
            "capture_devices = []",
            &format!("capture_devices = [\"{trusted}\"]"),
        )
    });
    login.start();
    let token = login.operator("invite", "owner");
    assert!(
        login
            .enrol_with("owner", &token, &["enrolled.json"])
            .contains("needs a capture device's key")
    );
    login.edit("client.toml", |text| text + "key = \"other.key\"\n");
    assert!(
        login
            .enrol_with("owner", &token, &["enrolled.json"])
            .contains("not valid")
    );
    login.edit("client.toml", |text| {
        text.replace("other.key", "trusted.key")
    });
    assert!(
        login
            .enrol_with("owner", &token, &["enrolled.json"])
            .contains("is enrolled")
    );
    assert_eq!(
        [
            login.verify("owner", &["owner.json"]),
            login.verify("owner", &["stranger.json"])
        ],
        ["accepted", "rejected"]
    );

    login.edit("server.toml", |text| text.replace(&trusted, &other));
    assert!(login.verify("owner", &["owner.json"]).contains("not valid"));
}

#[test]
fn a_bad_edit_of_the_policy_is_not_blamed_on_the_device() {
    let login = Login::for_faces();
    let token = login.operator("invite", "account") + "\n";
    assert!(
        login
            .enrol_with("account", &token, &["enrolled.npy"])
            .contains("is enrolled")
    );
    login.edit("server.toml", |text| {
        text.replace("max_failures = 5\n", "")
            .replace("token_seconds = 300\n", "")
    });
    assert_eq!(login.verify("account", &["owner.npy"]), "accepted");
    login.edit("server.toml", |text| {
        text.replace("threshold = 0.5", "threshold = 5.0")
    });
    assert!(
        login
            .verify("account", &["owner.npy"])
            .contains("its log says why")
    );
}
