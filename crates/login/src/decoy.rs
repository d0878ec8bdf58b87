//! Records that stand in for accounts that do not exist, so that refusing those takes the usual work.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use veilmatch_kernels::Prg;

use crate::face::{pairing, ristretto};
use crate::{CaptureKey, Policy, Scheme};

type Decoys = HashMap<(Scheme, [u64; 5]), Arc<[u8]>>;

/// The body of a record that a scheme checks as it would a real one. It is made once for each shape.
pub(crate) fn decoy(scheme: Scheme, policy: &Policy) -> Arc<[u8]> {
    static KNOWN: LazyLock<Mutex<Decoys>> = LazyLock::new(Mutex::default);
    let shape = policy.shape();
    let make = || match scheme {
        Scheme::Ristretto => ristretto::decoy(shape[0] as usize).into(),
        Scheme::Pairing => pairing::decoy(shape[0] as usize).into(),
        // Only the signer is looked at before the signature holds.
        Scheme::Lattice => CaptureKey::new(&Prg::from_os().uniform(1)[0])
            .public()
            .into(),
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry((scheme, shape)).or_insert_with(make).clone()
}

#[cfg(test)]
pub(crate) mod tests {
    use std::cell::Cell;

    use veilmatch_templates::iris::{Rules, Template};

    use super::*;
    use crate::{Account, Context, Device, Error, Sample, Server};

    thread_local! {
        static VERIFICATIONS: Cell<u32> = const { Cell::new(0) };
    }

    /// Notes that this thread has done all the arithmetic of a proof or a signature.
    pub fn count_verification() {
        VERIFICATIONS.set(VERIFICATIONS.get() + 1);
    }

    const CONTEXT: Context<'static> = Context {
        server: "server",
        account: "account",
        nonce: [1; 32],
        channel: [2; 32],
    };

    #[test]
    fn a_stranger_costs_the_same_work_whatever_account_is_or_is_not_there() {
        let capture = CaptureKey::new(&[4; 32]);
        let server = Server {
            master: &[3; 32],
            capture_devices: &[capture.public()],
        };
        let enrol = |scheme, policy, sample| {
            let mut rng = Prg::from_os();
            let sample = (sample, Some(&capture));
            let invitation = server.invite(scheme, &policy, &CONTEXT, &mut rng).unwrap();
            let (key, upload) =
                Device::enrol(scheme, policy, &CONTEXT, &invitation, sample, &mut rng).unwrap();
            let elsewhere = Context {
                nonce: [9; 32],
                ..CONTEXT
            };
            let wrong = Device::new(&key)
                .unwrap()
                .login(&elsewhere, sample, &mut rng)
                .unwrap();
            (
                policy,
                server.enrol(scheme, policy, &CONTEXT, &upload).unwrap(),
                wrong,
            )
        };
        let layout = "1x8x2".parse().unwrap();
        let eye = Template::from_fn(layout, |column, _| (column < 3, true));
        let enrolled = [
            enrol(
                Scheme::Ristretto,
                Policy::face(64, 0.5).unwrap(),
                Sample::Face(&[1.0; 64]),
            ),
            enrol(
                Scheme::Ristretto,
                Policy::face(65, 0.5).unwrap(),
                Sample::Face(&[1.0; 65]),
            ),
            enrol(
                Scheme::Pairing,
                Policy::face(64, 0.5).unwrap(),
                Sample::Face(&[1.0; 64]),
            ),
            enrol(
                Scheme::Lattice,
                Policy::Iris {
                    layout,
                    rules: Rules::default(),
                },
                Sample::Iris(&eye),
            ),
        ];

        for (policy, own_record, wrong) in &enrolled {
            let work = |server: &Server<'_>, record: Option<&[u8]>| {
                let account = record.map(|record| Account::new(record).unwrap());
                assert_eq!(
                    server
                        .login(account.as_ref(), policy, &CONTEXT, wrong)
                        .err(),
                    Some(Error::Invalid)
                );
                VERIFICATIONS.take()
            };
            VERIFICATIONS.set(0);
            let usual = work(&server, Some(own_record));
            assert!(usual > 0);
            assert_eq!(work(&server, None), usual, "no account");
            for (_, record, _) in &enrolled {
                assert_eq!(
                    work(&server, Some(record)),
                    usual,
                    "an account of any scheme and shape"
                );
            }
            let distrustful = Server {
                capture_devices: &[],
                ..server
            };
            assert_eq!(
                work(&distrustful, Some(own_record)),
                usual,
                "a capture device that was removed"
            );
        }
    }
}
