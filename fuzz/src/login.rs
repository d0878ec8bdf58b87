//! Login's messages, device keys and account records.

use veilmatch_ipfe::{Level, Parameters};
use veilmatch_kernels::Prg;
use veilmatch_login::{
    Account, CaptureKey, Context, Device, Error, Policy, Sample, Scheme, Server,
};
use veilmatch_templates::iris::{Rules, Synthesizer};

use crate::Target;
use crate::edits::Edits;

const CONTEXT: Context<'static> = Context {
    server: "server",
    account: "account",
    nonce: [1; 32],
    channel: [2; 32],
};

/// Each run edits one thing of an honest enrolment and login, and gives it to its reader.
fn steps(scheme: Scheme, policy: Policy, sample: Sample<'static>) -> Target {
    let capture = CaptureKey::new(&[3; 32]);
    let rng = || Prg::from_key(&[0; 16]);
    let server = Server {
        master: &[4; 32],
        capture_devices: vec![capture.public()].leak(),
    };
    let invitation = server
        .invite(scheme, &policy, &CONTEXT, &mut rng())
        .unwrap();
    let (key, upload) = Device::enrol(
        scheme,
        policy,
        &CONTEXT,
        &invitation,
        (sample, Some(&capture)),
        &mut rng(),
    )
    .unwrap();
    let record = server.enrol(scheme, policy, &CONTEXT, &upload).unwrap();
    let message = Device::new(&key)
        .unwrap()
        .login(&CONTEXT, (sample, Some(&capture)), &mut rng())
        .unwrap();
    Box::new(move |input| {
        let Some(&step) = input.first() else { return };
        let edited = |honest: &[u8]| Edits(input).apply(step.into(), honest);
        let sample = (sample, Some(&capture));
        let decide = |record: &[u8], message: &[u8]| {
            Ok::<_, Error>(
                server
                    .login(&Account::new(record)?, &policy, &CONTEXT, message)?
                    .is_accepted(),
            )
        };
        match step {
            0 => drop(Device::enrol(
                scheme,
                policy,
                &CONTEXT,
                &edited(&invitation),
                sample,
                &mut rng(),
            )),
            1 => drop(
                Device::new(&edited(&key))
                    .and_then(|device| device.login(&CONTEXT, sample, &mut rng())),
            ),
            2 => drop(decide(&edited(&record), &message)),
            3 => assert_eq!(
                server
                    .enrol(scheme, policy, &CONTEXT, &edited(&upload))
                    .err(),
                (edited(&upload) != upload).then_some(Error::Invalid)
            ),
            4 => assert_eq!(
                decide(&record, &edited(&message)),
                if edited(&message) == message {
                    Ok(true)
                } else {
                    Err(Error::Invalid)
                }
            ),
            _ => {}
        }
    })
}

pub fn faces() -> Target {
    let schemes = [Scheme::Ristretto, Scheme::Pairing].map(|scheme| {
        steps(
            scheme,
            Policy::face(64, 0.9).unwrap(),
            Sample::Face(&[1.0; 64]),
        )
    });
    Box::new(move |input| schemes[input.len() % 2](input))
}

/// A signature shields the lattice decoders in a login, so they are also called directly.
pub fn irises() -> Target {
    let layout = "1x8x2".parse().unwrap();
    let [Some(eye), _] = Synthesizer::new(layout, 1).person(1).eyes else {
        unreachable!()
    };
    let policy = Policy::Iris {
        layout,
        rules: Rules {
            rotations: 1,
            ..Rules::default()
        },
    };
    let login = steps(
        Scheme::Lattice,
        policy,
        Sample::Iris(Box::leak(Box::new(eye))),
    );

    let scheme = veilmatch_ipfe::Scheme::new(Parameters::derive(2, 9, 9, Level::Standard).unwrap());
    let rng = || Prg::from_key(&[0; 16]);
    let (master, public) = scheme.setup(&mut rng());
    let key = scheme.key_for(&master, &[1, -2]).unwrap();
    let ciphertext = scheme.encrypt(&public, &[[3, 4]], &mut rng()).unwrap();
    Box::new(move |input| match input.first() {
        Some(5) => drop(scheme.encrypt(&Edits(input).apply(5, &public), &[[3, 4]], &mut rng())),
        Some(6 | 7) => drop(scheme.decrypt(
            &Edits(input).apply(6, &key),
            &Edits(input).apply(7, &ciphertext),
        )),
        _ => login(input),
    })
}
