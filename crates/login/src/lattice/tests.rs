//! Thieves who edit the key file, and capture devices that sign what they should not.

use veilmatch_templates::iris::Synthesizer;

use super::*;

const BITS: usize = 256;
const SLOTS: usize = 31;
const COVERAGE: Coverage<'static> = Coverage::WithLabel(b"label");

fn iris() -> Iris {
    Iris::new(&Policy::Iris {
        layout: "2x64x2".parse().unwrap(),
        rules: Rules::default(),
    })
    .unwrap()
}

struct Enrolled {
    transcript: Transcript,
    capture: CaptureKey,
    eye: Template,
    key: Secret<u8>,
    upload: Vec<u8>,
    record: Secret<u8>,
}

impl Enrolled {
    fn new() -> Self {
        let transcript = Transcript::new("test");
        let capture = CaptureKey::new(&[1; 32]);
        let [Some(eye), _] = Synthesizer::new(iris().layout, 1).person(1).eyes else {
            panic!("no eye")
        };
        let (mut key, upload) = iris()
            .enrol(
                &transcript,
                Sample::Iris(&eye),
                Some(&capture),
                0,
                &mut Prg::from_os(),
            )
            .unwrap();
        Seal::new(&capture, COVERAGE).close(&mut key);
        let record = iris()
            .admit(&transcript, &[capture.public()], &upload)
            .unwrap();
        Self {
            transcript,
            capture,
            eye,
            key,
            upload,
            record,
        }
    }

    fn login(&self, key: impl Read) -> Result<Vec<u8>, Error> {
        let sample = Sample::Iris(&self.eye);
        iris().login(
            &self.transcript,
            key,
            COVERAGE,
            sample,
            Some(&self.capture),
            &mut Prg::from_os(),
        )
    }

    fn decide(&self, trusted: &[[u8; 32]], message: &[u8]) -> Result<bool, Error> {
        iris()
            .check(
                &self.transcript,
                trusted,
                Rules::default(),
                &self.record,
                message,
            )
            .map(Attempt::is_accepted)
    }
}

#[test]
fn a_stranger_who_echoes_the_servers_vector_is_refused() {
    let account = Enrolled::new();
    let stranger = CaptureKey::new(&[2; 32]);
    let both = [account.capture.public(), stranger.public()];

    // The echo scores perfectly, so only the signature stands in its way.
    let padded = Secret::<i32>::from_bytes(&account.record[48..][..4 * BITS]);
    assert!(
        padded.iter().all(|entry| entry.abs() == 1),
        "the server's vector shows the mask"
    );
    let public = &account.key[BITS..account.key.len() - SEAL_BYTES];
    let ciphertext = iris()
        .scheme
        .encrypt(public, &vec![padded; SLOTS], &mut Prg::from_os())
        .unwrap();
    let echo = [(BITS as u32).to_le_bytes().repeat(SLOTS), ciphertext].concat();
    assert_eq!(
        account.decide(&both, &stranger.signed(&account.transcript, echo.clone())),
        Err(Error::Invalid)
    );
    assert_eq!(
        account.decide(&both, &account.capture.signed(&account.transcript, echo)),
        Ok(true)
    );
}

#[test]
fn a_capture_device_that_is_not_trusted_neither_enrols_nor_logs_in() {
    let account = Enrolled::new();
    let others = [CaptureKey::new(&[2; 32]).public()];
    let message = account.login(&account.key[..]).unwrap();
    assert_eq!(
        account.decide(&[account.capture.public()], &message),
        Ok(true)
    );
    assert_eq!(account.decide(&others, &message), Err(Error::Invalid));
    assert_eq!(
        iris()
            .admit(&account.transcript, &others, &account.upload)
            .err(),
        Some(Error::Invalid)
    );
}

#[test]
fn a_signed_message_of_the_wrong_length_is_refused() {
    let account = Enrolled::new();
    let trusted = [account.capture.public()];
    let shortened = |signed: &[u8]| {
        account
            .capture
            .signed(&account.transcript, signed[..signed.len() - 65].to_vec())
    };
    let message = shortened(&account.login(&account.key[..]).unwrap());
    assert_eq!(account.decide(&trusted, &message), Err(Error::Invalid));
    let upload = shortened(&account.upload);
    assert_eq!(
        iris().admit(&account.transcript, &trusted, &upload).err(),
        Some(Error::Invalid)
    );
}

#[test]
fn one_impossible_score_fails_the_whole_attempt() {
    let beside_a_match = |dot: i64, overlap: u32| {
        iris().accepts(
            &[200, dot],
            [200, overlap].map(u32::to_le_bytes).as_flattened(),
        )
    };
    assert!(beside_a_match(0, 100));
    assert!(
        !beside_a_match(-102, 100),
        "more differing bits than common ones"
    );
    assert!(!beside_a_match(1, 100), "half a differing bit");
    assert!(
        !beside_a_match(0, BITS as u32 + 2),
        "more common bits than there are"
    );
}

#[test]
fn a_key_that_is_changed_cut_or_extended_signs_nothing() {
    let account = Enrolled::new();
    let key = &account.key[..];
    for at in [0, BITS, 9000, key.len() - SEAL_BYTES - 1, key.len() - 1] {
        let changed = [&key[..at], &[u8::from(key[at] == 0)], &key[at + 1..]].concat();
        assert_eq!(
            account.login(&changed[..]),
            Err(altered()),
            "byte {at} changed"
        );
        assert_eq!(account.login(&key[..at]), Err(altered()), "cut at {at}");
    }
    assert_eq!(account.login(key.chain(&[0][..])), Err(altered()));
}

/// How much is read would otherwise show whether the probe is masked at that bit.
#[test]
fn a_pad_out_of_bounds_is_refused_before_it_meets_the_probe() {
    let mut account = Enrolled::new();
    account.key[0] = 2;
    let mut unread = &account.key[..];
    assert_eq!(account.login(&mut unread), Err(altered()));
    assert_eq!(unread.len(), account.key.len() - BITS);
}

#[test]
fn the_largest_message_has_room_for_every_shape() {
    let policy = |layout: &str, rotations, mirror| Policy::Iris {
        layout: layout.parse().unwrap(),
        rules: Rules {
            rotations,
            mirror,
            ..Rules::default()
        },
    };
    let needed = |policy: Policy| {
        let iris = Iris::new(&policy).unwrap();
        let login = 4 * iris.slots() + iris.scheme.ciphertext_bytes(iris.slots());
        let enrolment = 32 + iris.scheme.key_bytes();
        login.max(enrolment) + ed25519_dalek::SIGNATURE_LENGTH
    };
    for layout in ["1x4x2", "8x128x2", "16x256x4", "16x344x4", "16x512x4"] {
        for (rotations, mirror) in [(0, false), (0, true), (15, false), (15, true), (127, true)] {
            let policy = policy(layout, rotations, mirror);
            assert!(needed(policy) < policy.largest_message(), "{policy:?}");
        }
    }
    // This layout keeps eight bytes of each entry, so its mirror images need room of their own.
    assert!(needed(policy("16x344x4", 15, true)) > policy("16x344x4", 15, false).largest_message());
}
