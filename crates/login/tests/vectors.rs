//! Every message, device key and account of a seeded run is pinned, so that a change of protocol or
//! format cannot pass for a change of style. A new value needs a new version.
//!
//! `vectors/` has the two face schemes' messages in full, for other implementations.

use veilmatch_kernels::Prg;
use veilmatch_login::*;
use veilmatch_templates::embedding::Centre;
use veilmatch_templates::iris::{Rules, Template};

const CONTEXT: Context<'static> = Context {
    server: "login.example",
    account: "account-1",
    nonce: [1; 32],
    channel: [2; 32],
};

/// All that one enrolment and one login send and store.
struct Run {
    scheme: Scheme,
    terms: Terms,
    face: Vec<f64>,
    eye: Template,
    capture: CaptureKey,
    invitation: Vec<u8>,
    key: Vec<u8>,
    upload: Vec<u8>,
    record: Vec<u8>,
    message: Vec<u8>,
}

fn rng(seed: u8) -> Prg {
    Prg::from_key(&[seed; 16])
}

impl Run {
    fn new(scheme: Scheme, terms: Terms) -> Self {
        let entry = |index: i32| f64::from(index * index * 37 % 101 - 50) / 7.0;
        let bit = |column: usize, channel: usize| {
            let is_set = (column * column + channel).is_multiple_of(3);
            (is_set, column != 5)
        };
        let mut run = Self {
            scheme,
            terms,
            face: (0..64).map(entry).collect(),
            eye: Template::from_fn("2x32x2".parse().unwrap(), bit),
            capture: CaptureKey::new(&[4; 32]),
            invitation: Vec::new(),
            key: Vec::new(),
            upload: Vec::new(),
            record: Vec::new(),
            message: Vec::new(),
        };
        run.invitation = run.invite();
        (run.key, run.upload) = run.enrol(&run.invitation).unwrap();
        run.record = run.admit(&run.upload).unwrap();
        run.message = run.log_in(&run.key).unwrap();
        assert_eq!(run.decide(&run.record, &run.message), Ok(true));
        run
    }

    fn face(scheme: Scheme) -> Self {
        Self::new(scheme, Policy::face(64, 0.5).unwrap().into())
    }

    fn centred(scheme: Scheme) -> Self {
        let centre = Centre::try_from(vec![0.0625f32; 64]).unwrap();
        Self::new(scheme, Terms::face(64, 0.5, Some(centre)).unwrap())
    }

    fn iris(mirror: bool) -> Self {
        let policy = Policy::Iris {
            layout: "2x32x2".parse().unwrap(),
            rules: Rules {
                mirror,
                ..Rules::default()
            },
        };
        Self::new(Scheme::Lattice, policy.into())
    }

    fn with_server<T>(&self, work: impl FnOnce(Server<'_>, Policy) -> T) -> T {
        let server = Server {
            master: &[3; 32],
            capture_devices: &[self.capture.public()],
        };
        work(server, self.terms.policy)
    }

    fn captured(&self) -> (Sample<'_>, Option<&CaptureKey>) {
        match self.scheme {
            Scheme::Lattice => (Sample::Iris(&self.eye), Some(&self.capture)),
            _ => (Sample::Face(&self.face), None),
        }
    }

    fn invite(&self) -> Vec<u8> {
        self.with_server(|server, policy| {
            server.invite(self.scheme, &policy, &CONTEXT, &mut rng(5))
        })
        .unwrap()
    }

    fn enrol(&self, invitation: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Error> {
        let (key, upload) = Device::enrol(
            self.scheme,
            self.terms.clone(),
            &CONTEXT,
            invitation,
            self.captured(),
            &mut rng(6),
        )?;
        Ok((key.to_vec(), upload))
    }

    fn admit(&self, upload: &[u8]) -> Result<Vec<u8>, Error> {
        let record =
            self.with_server(|server, policy| server.enrol(self.scheme, policy, &CONTEXT, upload))?;
        Ok(record.to_vec())
    }

    fn log_in(&self, key: &[u8]) -> Result<Vec<u8>, Error> {
        Device::new(key)?.login(&CONTEXT, self.captured(), &mut rng(7))
    }

    fn decide(&self, record: &[u8], message: &[u8]) -> Result<bool, Error> {
        let account = Account::new(record)?;
        let attempt =
            self.with_server(|server, policy| server.login(&account, &policy, &CONTEXT, message))?;
        Ok(attempt.is_accepted())
    }

    /// The hash, name and size of each thing that is sent or stored.
    fn digests(&self) -> [String; 5] {
        let line = |name: &str, bytes: &[u8]| {
            let hash = blake3::hash(bytes).to_hex();
            format!("{hash:.32} {name}, {} bytes", bytes.len())
        };
        [
            line("invitation", &self.invitation),
            line("device key", &self.key),
            line("enrolment", &self.upload),
            line("account", &self.record),
            line("login", &self.message),
        ]
    }
}

#[test]
fn ristretto_is_unchanged() {
    let pinned = [
        "770bb03f8bb61492b2f88e4bf839334f invitation, 96 bytes",
        "2d2491ca81830d0911f13ffefa2119cf device key, 5184 bytes",
        "42d4f0a3cf7ba0c7a2a0450655861637 enrolment, 4192 bytes",
        "55f0810d7fcd0980d9cf285a3dd24b3a account, 5184 bytes",
        "832499892826ec9b95fd2ee53333f5d1 login, 4448 bytes",
    ];
    assert_eq!(Run::face(Scheme::Ristretto).digests(), pinned);
}

#[test]
fn ristretto_with_a_centre_is_unchanged() {
    let pinned = [
        "b611d0c1cc282bbab378c466c1adf5d5 invitation, 96 bytes",
        "06c8a49286d97aa2e9ab7654c23abef8 device key, 5440 bytes",
        "ee3f1113312c9daa6d0104cfec982d22 enrolment, 4192 bytes",
        "e0cb04c7707cc1c1e81d48083f4caa34 account, 5184 bytes",
        "a26dc707e0cd818b52c6cbd8e01f5985 login, 4448 bytes",
    ];
    assert_eq!(Run::centred(Scheme::Ristretto).digests(), pinned);
}

#[test]
fn pairing_is_unchanged() {
    let pinned = [
        "af1349b9f5f9a1a6a0404dea36dcc949 invitation, 0 bytes",
        "8ae8ed26109d86af6512cdcb42f719e6 device key, 1056 bytes",
        "41d9b936d276867a1b933c11e32bc115 enrolment, 9520 bytes",
        "bda3006438d7a56859636ee2d9392c66 account, 19936 bytes",
        "d90a96fd0823cac2491ad1f9304378a9 login, 7600 bytes",
    ];
    assert_eq!(Run::face(Scheme::Pairing).digests(), pinned);
}

#[test]
fn pairing_with_a_centre_is_unchanged() {
    let pinned = [
        "af1349b9f5f9a1a6a0404dea36dcc949 invitation, 0 bytes",
        "e681c6b27357006d0697cd621688faed device key, 1312 bytes",
        "0596d5eb9d6e2a9514c4d441af4fdcc3 enrolment, 9520 bytes",
        "9c2673e62b24147ed6ee27ea0a275946 account, 19936 bytes",
        "29ccca17787d147b55d9256db2ce8675 login, 7600 bytes",
    ];
    assert_eq!(Run::centred(Scheme::Pairing).digests(), pinned);
}

#[test]
fn lattice_is_unchanged() {
    let pinned = [
        "af1349b9f5f9a1a6a0404dea36dcc949 invitation, 0 bytes",
        "fa871a4d1a3724cb038ac49efced0c5c device key, 6292656 bytes",
        "187256e3f68f053aea17acb2137ba0d9 enrolment, 42096 bytes",
        "7e71636455f329663db0422601945eae account, 43056 bytes",
        "df1ce7a24347f1d453ebcf9de4a8cbf1 login, 57548 bytes",
    ];
    assert_eq!(Run::iris(false).digests(), pinned);
}

#[test]
fn lattice_with_mirror_images_is_unchanged() {
    let pinned = [
        "af1349b9f5f9a1a6a0404dea36dcc949 invitation, 0 bytes",
        "a5b1408ec50e37eb032221042bf698cc device key, 6292656 bytes",
        "d996c0b1c03cde78e29a9a2e01ca1099 enrolment, 42096 bytes",
        "61491788a887dc9352575714a1adec9a account, 43056 bytes",
        "b30bf894cd2bca7edec6ec133e052b28 login, 73544 bytes",
    ];
    assert_eq!(Run::iris(true).digests(), pinned);
}

/// The bytes of a key or an account, under a version that does not exist.
fn from_the_future(stored: &[u8]) -> Vec<u8> {
    let newline = stored.iter().position(|&byte| byte == b'\n').unwrap();
    let mut changed = stored.to_vec();
    changed[newline - 1] = b'9';
    changed
}

fn cut_short(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len() - 1]
}

#[test]
fn anything_cut_short_or_of_an_unknown_version_is_refused() {
    let runs = [
        Run::face(Scheme::Ristretto),
        Run::face(Scheme::Pairing),
        Run::centred(Scheme::Ristretto),
        Run::iris(false),
    ];
    for run in runs {
        if run.scheme == Scheme::Ristretto {
            assert_eq!(run.enrol(cut_short(&run.invitation)), Err(Error::Invalid));
        }
        assert_eq!(run.admit(cut_short(&run.upload)), Err(Error::Invalid));
        let short_login = run.decide(&run.record, cut_short(&run.message));
        assert_eq!(short_login, Err(Error::Invalid));

        assert!(run.log_in(cut_short(&run.key)).is_err());
        assert!(run.log_in(&from_the_future(&run.key)).is_err());
        assert_ne!(run.decide(cut_short(&run.record), &run.message), Ok(true));
        assert!(Account::new(&from_the_future(&run.record)).is_err());
    }
}
