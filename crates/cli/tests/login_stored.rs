//! Login's samples in `stored/`, beyond the plain logins of format 1.

mod common;

use std::fs;
use std::path::Path;

use common::login::Login;

/// A running server with a copy of a sample.
fn serve(sample: &str) -> Login {
    let mut login = Login::unconfigured();
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored")
        .join(sample)
        .join(".");
    assert!(
        std::process::Command::new("cp")
            .arg("-R")
            .arg(source)
            .arg(login.path(""))
            .status()
            .unwrap()
            .success()
    );
    for file in ["server.toml", "client.toml"] {
        login.edit(file, |text| text.replace("127.0.0.1:7600", &login.address));
    }
    login.start();
    login
}

#[test]
fn an_iris_key_of_format_2_logs_in() {
    assert_eq!(
        serve("2/iris-login").verify("lattice.device", &["owner.json"]),
        "accepted"
    );
}

#[test]
fn an_iris_key_of_format_1_gets_nowhere_with_other_rules_in_its_label() {
    let login = serve("1/iris-login");
    let key = fs::read(login.path("lattice.device")).unwrap();
    let (text, sealed) = key.split_at(4096 + 1024);
    for (old, new) in [
        (r#""min_valid":0.4"#, r#""min_valid":0.1"#),
        (r#""paired_masks":false"#, r#""paired_masks":true "#),
    ] {
        login.write(
            "edited.device",
            [
                str::from_utf8(text).unwrap().replace(old, new).as_bytes(),
                sealed,
            ]
            .concat(),
        );
        assert!(
            login
                .verify("edited.device", &["owner.json"])
                .contains("not valid"),
            "{new}"
        );
    }

    login.edit("server.toml", |text| {
        text.replace("min_valid = 0.4", "min_valid = 0.5")
    });
    assert_eq!(
        login.verify("lattice.device", &["owner.json"]),
        "accepted",
        "a device keeps its own rules"
    );
}

/// Its template was rounded to a length of 594, not 600, which lowers its scores by a hundredth.
#[test]
fn an_account_of_format_1_with_a_whole_number_embedding_logs_in() {
    let login = serve("2/login-before-upgrade");
    assert_eq!(login.verify("signs.device", &["owner.json"]), "accepted");
    assert_eq!(login.verify("signs.device", &["stranger.json"]), "rejected");
}

#[test]
fn a_key_and_an_account_with_a_centre_log_in() {
    let login = serve("2/centred-login");
    assert_eq!(login.verify("ristretto.device", &["owner.csv"]), "accepted");
    assert_eq!(
        login.verify("ristretto.device", &["stranger.csv"]),
        "rejected"
    );
}
