//! All three schemes, through their one interface.

use std::path::{Path, PathBuf};

use veilmatch_kernels::Prg;
use veilmatch_login::*;
use veilmatch_templates::embedding::{Embeddings, FaceSynthesizer};
use veilmatch_templates::iris::{Layout, ReadOptions, Rules, Synthesizer, Template, read_people};
use veilmatch_templates::{IrisProfile, Profile};

const CONTEXT: Context<'static> = Context {
    server: "login.example",
    account: "account-1",
    nonce: [1; 32],
    channel: [2; 32],
};

fn shared_data(folder: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data")
        .join(folder);
    assert!(path.exists(), "no real data at {}", path.display());
    path
}

fn score(a: &[f64], b: &[f64]) -> i64 {
    quantise(a)
        .unwrap()
        .iter()
        .zip(quantise(b).unwrap().iter())
        .map(|(a, b)| a * b)
        .sum()
}

/// A seeded enrolment and login: the invitation, the upload, the record and the message.
fn seeded(scheme: Scheme, check: impl Fn(&Server<'_>, Policy, [&[u8]; 4], Sample<'_>)) {
    let face: Vec<f64> = (0..64)
        .map(|index| f64::from(index * 37 % 11) - 5.0)
        .collect();
    let layout: Layout = "2x32x2".parse().unwrap();
    let eye = Template::from_fn(layout, |column, channel| {
        ((column * column + channel) % 3 == 0, true)
    });
    let (policy, sample) = match scheme {
        Scheme::Lattice => (
            Policy::Iris {
                layout,
                rules: Rules::default(),
            },
            Sample::Iris(&eye),
        ),
        _ => (Policy::face(64, 0.5).unwrap(), Sample::Face(&face)),
    };
    let capture = CaptureKey::new(&[4; 32]);
    let mut rng = Prg::from_key(&[0; 16]);
    let server = Server {
        master: &[3; 32],
        capture_devices: &[capture.public()],
    };
    let invitation = server.invite(scheme, &policy, &CONTEXT, &mut rng).unwrap();
    let (key, upload) = Device::enrol(
        scheme,
        policy,
        &CONTEXT,
        &invitation,
        (sample, Some(&capture)),
        &mut rng,
    )
    .unwrap();
    let message = Device::new(&key)
        .unwrap()
        .login(&CONTEXT, (sample, Some(&capture)), &mut rng)
        .unwrap();
    check(
        &server,
        policy,
        [
            &invitation,
            &upload,
            &server.enrol(scheme, policy, &CONTEXT, &upload).unwrap(),
            &message,
        ],
        sample,
    );
}

#[test]
fn replays_relays_other_accounts_and_any_change_are_refused() {
    for scheme in [Scheme::Ristretto, Scheme::Pairing, Scheme::Lattice] {
        seeded(
            scheme,
            |server, policy, [invitation, upload, record, message], sample| {
                let login = |context: &Context<'_>, message: &[u8]| {
                    server
                        .login(&Account::new(record).unwrap(), &policy, context, message)
                        .map(Attempt::is_accepted)
                };
                assert_eq!(login(&CONTEXT, message), Ok(true));
                for other in [
                    Context {
                        nonce: [9; 32],
                        ..CONTEXT
                    },
                    Context {
                        channel: [9; 32],
                        ..CONTEXT
                    },
                    Context {
                        account: "account-2",
                        ..CONTEXT
                    },
                    Context {
                        server: "other.example",
                        ..CONTEXT
                    },
                ] {
                    assert_eq!(login(&other, message), Err(Error::Invalid));
                    assert!(server.enrol(scheme, policy, &other, upload).is_err());
                }
                // Every field is at least 14 bytes long. The lattice scheme's are all under one signature.
                let changes = |bytes: &[u8], step: usize| {
                    let flips = (0..bytes.len())
                        .step_by(step)
                        .map(|at| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat());
                    flips
                        .chain([
                            Vec::new(),
                            bytes[1..].to_vec(),
                            bytes[..bytes.len() - 1].to_vec(),
                            [bytes, &[0]].concat(),
                        ])
                        .collect::<Vec<_>>()
                };
                let step = if scheme == Scheme::Lattice { 997 } else { 14 };
                assert!(
                    changes(message, step)
                        .iter()
                        .all(|changed| login(&CONTEXT, changed) == Err(Error::Invalid)),
                    "{scheme:?}"
                );
                assert!(
                    changes(upload, 3 * step)
                        .iter()
                        .all(|changed| server.enrol(scheme, policy, &CONTEXT, changed).is_err()),
                    "{scheme:?}"
                );
                if scheme == Scheme::Ristretto {
                    assert!(changes(invitation, 1).iter().all(|changed| {
                        Device::enrol(
                            scheme,
                            policy,
                            &CONTEXT,
                            changed,
                            (sample, None),
                            &mut Prg::from_os(),
                        )
                        .is_err()
                    }));
                }
            },
        );
    }
}

#[test]
fn no_byte_of_an_iris_keys_label_can_be_changed() {
    let layout = "1x8x2".parse().unwrap();
    let eye = Template::from_fn(layout, |column, _| (column < 3, true));
    let capture = CaptureKey::new(&[4; 32]);
    let sample = (Sample::Iris(&eye), Some(&capture));
    let policy = Policy::Iris {
        layout,
        rules: Rules::default(),
    };
    let (key, _) = Device::enrol(
        Scheme::Lattice,
        policy,
        &CONTEXT,
        &[],
        sample,
        &mut Prg::from_os(),
    )
    .unwrap();
    let (label, body) = key.split_at(Device::LABEL_BYTES);
    let login = |label: &str| {
        Device::new(label.as_bytes())?.login_from(body, &CONTEXT, sample, &mut Prg::from_os())
    };
    let label = str::from_utf8(label).unwrap();
    assert!(login(label).is_ok());
    for (old, new) in [
        (r#""min_valid":0.4"#, r#""min_valid":0.1"#),
        (r#""threshold":0.345"#, r#""threshold":0.499"#),
        ("device-key-2", "device-key-1"),
        (" ", "\n"),
    ] {
        let refusal = login(&label.replacen(old, new, 1)).unwrap_err();
        assert!(refusal.to_string().contains("altered"), "{new}: {refusal}");
    }
}

#[test]
fn more_rotations_than_the_columns_hold_are_refused_at_setup_only() {
    let layout: Layout = "2x8x2".parse().unwrap();
    let rules = |rotations| Rules {
        rotations,
        ..Rules::default()
    };
    assert!(Terms::iris(layout, rules(4)).is_ok());
    let refusal = Terms::iris(layout, rules(5)).unwrap_err();
    assert!(refusal.to_string().contains("too few for 5 rotations"));

    let policy = Policy::Iris {
        layout,
        rules: rules(5),
    };
    let eye = Template::from_fn(layout, |column, _| (column < 3, true));
    let login = LocalLogin::enrol(Scheme::Lattice, policy, Sample::Iris(&eye));
    assert_eq!(login.err(), Some(refusal));
    let profile = Profile::Iris(IrisProfile {
        model: None,
        layout,
        threshold: Rules::default().threshold,
    });
    assert!(Terms::try_from(profile).is_err());
    assert_eq!(
        policy.check(Scheme::Lattice),
        Ok(()),
        "a server that exists"
    );
}

#[test]
fn an_account_of_another_shape_is_refused_and_a_bad_policy_is_named() {
    seeded(Scheme::Lattice, |server, _, [_, _, record, message], _| {
        let account = Account::new(record).unwrap();
        // As many bits and rotations as were enrolled, so that only the shape tells them apart.
        let reshaped = Policy::Iris {
            layout: "1x64x2".parse().unwrap(),
            rules: Rules::default(),
        };
        assert_eq!(
            server.login(&account, &reshaped, &CONTEXT, message).err(),
            Some(Error::Invalid)
        );
    });
    seeded(
        Scheme::Ristretto,
        |server, _, [_, upload, record, message], _| {
            let account = Account::new(record).unwrap();
            let bad = Policy::Face {
                length: 64,
                threshold: -5.0,
                centre_hash: None,
            };
            assert!(matches!(
                server.login(&account, &bad, &CONTEXT, message),
                Err(Error::Input(_))
            ));
            assert!(matches!(
                server.enrol(Scheme::Ristretto, bad, &CONTEXT, upload),
                Err(Error::Input(_))
            ));
        },
    );
}

#[test]
fn an_embedding_that_is_not_finite_and_a_label_with_an_impossible_policy_are_refused() {
    for entry in [f64::NAN, f64::INFINITY] {
        assert!(
            quantise(&[entry; 64])
                .unwrap_err()
                .to_string()
                .contains("NaN or infinity")
        );
    }
    seeded(Scheme::Ristretto, |_, _, [_, _, record, _], _| {
        let label = str::from_utf8(&record[..Device::LABEL_BYTES]).unwrap();
        assert!(Account::new(label.as_bytes()).is_ok());
        assert!(
            Account::new(label.replace(r#""length":64"#, r#""length":63"#).as_bytes()).is_err()
        );
    });
}

#[test]
fn embeddings_of_signs_are_decided_by_their_cosine() {
    let template: Vec<f64> = (0..1024)
        .map(|index| if index % 3 == 0 { -1.0 } else { 1.0 })
        .collect();
    let mut probe = template.clone();
    // A cosine of 0.6406.
    probe[..184].iter_mut().for_each(|entry| *entry = -*entry);
    for scheme in [Scheme::Ristretto, Scheme::Pairing] {
        for (threshold, accepted) in [(0.635, true), (0.646, false)] {
            let policy = Policy::face(1024, threshold).unwrap();
            let login = LocalLogin::enrol(scheme, policy, Sample::Face(&template)).unwrap();
            assert_eq!(
                login.attempt(Sample::Face(&probe)),
                Ok(accepted),
                "{scheme:?} at {threshold}"
            );
        }
    }
}

#[test]
fn faces_are_decided_exactly_at_the_threshold_at_every_length() {
    for (scheme, length) in [
        (Scheme::Ristretto, 64),
        (Scheme::Ristretto, 4096),
        (Scheme::Pairing, 65),
        (Scheme::Pairing, 512),
    ] {
        let [template, probe] = [0, 1].map(|occasion| {
            FaceSynthesizer::new(length, 1)
                .captures(0..1, occasion)
                .unwrap()
                .row(0)
        });
        for (above, accepted) in [(0, true), (1, false)] {
            let policy = Policy::face(
                length,
                (score(&template, &probe) + above) as f64 / 360_000.0,
            )
            .unwrap();
            assert_eq!(
                LocalLogin::enrol(scheme, policy, Sample::Face(&template))
                    .unwrap()
                    .attempt(Sample::Face(&probe)),
                Ok(accepted)
            );
        }
    }
    assert!(
        [(63, 0.5), (4097, 0.5), (64, 1.1), (64, f64::NAN)]
            .iter()
            .all(|&(length, threshold)| Policy::face(length, threshold).is_err())
    );
}

#[test]
#[ignore = "needs the real templates in ../shared/data"]
fn real_faces_are_decided_as_in_plaintext_and_near_floating_point() {
    let folder = shared_data("face");
    for (file, threshold) in [("orl_128.npy", 0.94), ("orl_512.npy", 0.47)] {
        let faces = Embeddings::read(&folder.join(file)).unwrap();
        let (rows, quantised): (Vec<_>, Vec<_>) = faces
            .rows()
            .map(|row| {
                (
                    veilmatch_templates::embedding::unit_vector(&row).unwrap(),
                    quantise(&row).unwrap(),
                )
            })
            .unzip();
        let accepts = |a: usize, b: usize| {
            quantised[a]
                .iter()
                .zip(quantised[b].iter())
                .map(|(a, b)| a * b)
                .sum::<i64>()
                >= face_cutoff(threshold)
        };
        let mut pairs: Vec<(f64, usize, usize)> = (0..250)
            .flat_map(|a| (0..a).map(move |b| (a, b)))
            .map(|(a, b)| {
                (
                    rows[a]
                        .iter()
                        .zip(rows[b].iter())
                        .map(|(a, b)| a * b)
                        .sum::<f64>()
                        - threshold,
                    a,
                    b,
                )
            })
            .collect();
        let differing: Vec<f64> = pairs
            .iter()
            .filter(|&&(margin, a, b)| (margin >= 0.0) != accepts(a, b))
            .map(|pair| pair.0.abs())
            .collect();
        println!(
            "{file}: {} of {} pairs differ from floating point, by {differing:.5?}",
            differing.len(),
            pairs.len()
        );
        assert!(differing.iter().all(|&margin| margin < 0.004));

        // The pairs nearest the threshold, and a spread of the rest.
        pairs.sort_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
        for (index, &(_, a, b)) in pairs[..12]
            .iter()
            .chain(pairs.iter().step_by(4000))
            .enumerate()
        {
            let scheme = if index % 4 == 0 {
                Scheme::Pairing
            } else {
                Scheme::Ristretto
            };
            let login = LocalLogin::enrol(
                scheme,
                Policy::face(faces.length(), threshold).unwrap(),
                Sample::Face(&faces.row(a)),
            )
            .unwrap();
            assert_eq!(
                login.attempt(Sample::Face(&faces.row(b))),
                Ok(accepts(a, b))
            );
        }
    }
}

#[test]
fn irises_are_decided_exactly_at_the_threshold_the_last_rotation_and_the_least_overlap() {
    let layout: Layout = "8x128x2".parse().unwrap();
    let rules = Rules {
        mirror: true,
        min_valid: "0.1".parse().unwrap(),
        ..Rules::default()
    };
    let [Some(eye), Some(other)] = Synthesizer::new(layout, 1).person(1).eyes else {
        panic!("two eyes")
    };
    // The first `valid` of the eye's valid bits, with the first `flips` flipped.
    let probe = |valid: usize, flips: usize| {
        let mut seen = 0;
        Template::from_fn(layout, |column, channel| {
            let (set, is_valid) = eye.bit(column, channel);
            seen += usize::from(is_valid);
            (set ^ (seen <= flips), is_valid && seen <= valid)
        })
    };
    let login = LocalLogin::enrol(
        Scheme::Lattice,
        Policy::Iris { layout, rules },
        Sample::Iris(&eye),
    )
    .unwrap();
    let cases = [
        (probe(1000, 344).rotated(15), true),
        (probe(1000, 345), false),
        (eye.rotated(-15), true),
        (eye.rotated(16), false),
        (probe(256, 0), true),
        (probe(255, 0), false),
        (eye.mirrored(), true),
        (other, false),
    ];
    for (index, (probe, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            rules.eyes_match(&probe, &eye) || rules.eyes_match(&probe.mirrored(), &eye),
            expected
        );
        assert_eq!(
            login.attempt(Sample::Iris(&probe)),
            Ok(expected),
            "case {index}"
        );
    }
    assert!(
        matches!(login.attempt(Sample::Iris(&probe(204, 0))), Err(Error::Input(cause)) if cause.contains("too few valid bits"))
    );
}

#[test]
#[ignore = "needs the real templates in ../shared/data"]
fn real_irises_are_decided_as_in_plaintext() {
    let folder = shared_data("iris");
    for (prefix, threshold, accepted) in [("openiris", "0.045", 4), ("irismpc", "0.345", 1)] {
        let mut files: Vec<_> = std::fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap())
            .filter(|file| file.file_name().to_string_lossy().starts_with(prefix))
            .map(|file| file.path())
            .collect();
        files.sort();
        let (layout, people) = read_people(&files, ReadOptions::default()).unwrap();
        let eyes: Vec<_> = people.iter().flat_map(|person| &person.eyes[0]).collect();
        let rules = Rules {
            threshold: threshold.parse().unwrap(),
            ..Rules::default()
        };
        let login = LocalLogin::enrol(
            Scheme::Lattice,
            Policy::Iris { layout, rules },
            Sample::Iris(eyes[0]),
        )
        .unwrap();
        let verdicts: Vec<bool> = eyes
            .iter()
            .map(|eye| login.attempt(Sample::Iris(eye)).unwrap())
            .collect();
        assert_eq!(
            verdicts,
            eyes.iter()
                .map(|eye| rules.eyes_match(eye, eyes[0]))
                .collect::<Vec<_>>()
        );
        assert_eq!(
            verdicts.iter().filter(|&&verdict| verdict).count(),
            accepted
        );
    }
}
