//! Enrolling and logging in with each scheme, on a real server.

use veilmatch::login::service::{Change, Client};
use veilmatch::login::{LocalLogin, Sample, Scheme};
use veilmatch::templates::embedding::Embeddings;
use veilmatch::templates::iris::Synthesizer;

use crate::common::login::Login;
use crate::sheet::{Sheet, arithmetic};

pub fn run(sheet: &Sheet) {
    for (scheme, word) in [
        (Scheme::Ristretto, "ristretto"),
        (Scheme::Pairing, "pairing"),
    ] {
        for length in ["96", "1536"] {
            let mut login = Login::configured(&["--length", length, "--threshold", "0.43"]);
            login.line(&format!(
                "synth face --length {length} --people 1 -o sample"
            ));
            sheet.prepare_python(&login, "sample = veilmatch.read_embeddings('sample')");
            let face = Embeddings::read(&login.path("sample")).unwrap().row(0);
            measure(
                sheet,
                &mut login,
                (scheme, word),
                length,
                Sample::Face(&face),
            );
        }
    }
    for layout in ["8x96x2", "20x240x2"] {
        let mut login = Login::configured(&[
            "--layout",
            layout,
            "--threshold",
            "0.31",
            "--rotations",
            "12",
        ]);
        let key = login.line("keygen capture.key");
        login.edit("server.toml", |text| {
            text.replace(
                "capture_devices = []",
                &format!("capture_devices = [{:?}]", key.trim()),
            )
        });
        login.edit("client.toml", |text| text + "key = \"capture.key\"\n");
        let [Some(eye), _] = Synthesizer::new(layout.parse().unwrap(), 1).person(1).eyes else {
            unreachable!()
        };
        login.write("sample", serde_json::to_string(&eye).unwrap());
        sheet.prepare_python(&login, "import json; sample = json.load(open('sample'))");
        measure(
            sheet,
            &mut login,
            (Scheme::Lattice, "lattice"),
            layout,
            Sample::Iris(&eye),
        );
    }
}

fn measure(
    sheet: &Sheet,
    login: &mut Login,
    (scheme, word): (Scheme, &str),
    size: &str,
    sample: Sample<'_>,
) {
    const ENROLMENTS: usize = 3;
    const LOGINS: usize = 10;
    let units = &sheet.units;
    let name = |what: &str| format!("login {what}, {word} {size}");
    login.start();
    let [client, operator] =
        ["client.toml", "operator.toml"].map(|file| Client::open(&login.path(file)).unwrap());
    let policy = client.policy().unwrap();
    let mut locals = Vec::new();
    let enrolling = arithmetic(ENROLMENTS, |_| {
        locals.push(LocalLogin::enrol(scheme, policy, sample).unwrap())
    });
    let proving = arithmetic(LOGINS, |_| assert!(locals[0].attempt(sample).unwrap()));
    let [key, record] = locals[0].sizes().map(|bytes| bytes as f64);
    let message = locals[0].prove(sample).unwrap().1.len() as f64;
    drop(locals);

    let invite = |interface: &str| {
        [0, 1, 2]
            .map(|run| format!("{interface}{run}"))
            .map(|account| {
                (
                    operator.change(&account, Change::Invite).unwrap().unwrap(),
                    account,
                )
            })
    };
    let [rust, cli, python] = ["rust", "cli", "python"].map(invite);
    let talking = units.handshake() + 4.0 * units.message;
    let cost = enrolling
        + talking
        + units.json(record)
        + units.store(record)
        + key * units.write
        + 2.0 * units.flush
        + units.commit;
    sheet.row(&name("enroll"), "Rust", cost, ENROLMENTS, |run| {
        let (token, account) = &rust[run];
        client
            .enrol(
                account,
                token,
                &login.path(account),
                sample,
                None,
                Some(scheme),
            )
            .unwrap();
    });
    sheet.command(&name("enroll"), cost, ENROLMENTS, login, |run| {
        let (token, account) = &cli[run];
        format!("login enroll --config client.toml --account {account} --token {token} --device {account} --scheme {word} sample")
    });
    sheet.prepare_python(login, "device = veilmatch.LoginClient('client.toml')");
    sheet.python(&name("enroll"), cost, ENROLMENTS, |run| {
        let (token, account) = &python[run];
        format!("device.enroll('{account}', '{token}', '{account}', sample, scheme='{word}')")
    });

    let cost = proving + talking + units.json(message) + units.load(record) + units.sign;
    sheet.row(&name("verify"), "Rust", cost, LOGINS, |_| {
        assert!(
            client
                .verify(&login.path("rust0"), sample, None)
                .unwrap()
                .accepted
        )
    });
    sheet.command(&name("verify"), cost, LOGINS, login, |_| {
        "login verify --config client.toml --device cli0 sample".into()
    });
    sheet.python(&name("verify"), cost, LOGINS, |_| {
        "assert device.verify('python0', sample)".into()
    });
}
