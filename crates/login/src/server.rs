//! The server and its accounts, over any scheme.

use veilmatch_kernels::{Prg, Secret};

use crate::face::{pairing, ristretto};
use crate::label::{Label, enrolling};
use crate::{Attempt, Context, Error, Policy, Scheme, face_cutoff, lattice};

const ACCOUNT_MAGIC: &[u8] = b"veilmatch-account-1\n";

/// A view of what the server keeps of an enrolment.
pub struct Account<'a> {
    label: Label,
    body: &'a [u8],
}

impl<'a> Account<'a> {
    /// Reads what [`Server::enrol`] gave.
    pub fn new(record: &'a [u8]) -> Result<Self, Error> {
        Label::read(ACCOUNT_MAGIC, record)
            .map(|(label, body)| Self { label, body })
            .ok_or_else(|| Error::Input("the account's record is damaged".to_owned()))
    }

    /// What tells this enrolment from any other under the same name.
    pub fn enrolment(&self) -> [u8; 32] {
        self.label.enrolment
    }
}

/// The side that decides.
pub struct Server<'a> {
    /// The secret from which each Ristretto enrolment's key follows.
    pub master: &'a [u8; 32],
    /// The public keys of the capture devices that are trusted with the lattice scheme.
    pub capture_devices: &'a [[u8; 32]],
}

impl Server<'_> {
    /// The message that starts an enrolment. The context's nonce names it, and must be fresh.
    pub fn invite(
        &self,
        scheme: Scheme,
        policy: &Policy,
        context: &Context<'_>,
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let transcript = enrolling(scheme, policy, context)?;
        Ok(if scheme == Scheme::Ristretto {
            ristretto::invite(&transcript, self.master, &context.nonce, rng)
        } else {
            Vec::new()
        })
    }

    /// Checks a device's enrolment, and gives the record to keep.
    pub fn enrol(
        &self,
        scheme: Scheme,
        policy: Policy,
        context: &Context<'_>,
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let (transcript, length) = (enrolling(scheme, &policy, context)?, policy.shape()[0] as usize);
        let body = match scheme {
            Scheme::Ristretto => ristretto::admit(&transcript, &context.nonce, length, upload)?.into(),
            Scheme::Pairing => pairing::admit(&transcript, length, upload)?.into(),
            Scheme::Lattice => {
                lattice::Iris::new(&policy)?.admit(&transcript, self.capture_devices, upload)?
            }
        };
        Ok(Secret::concat(&[
            &Label { scheme, policy, enrolment: transcript.with(upload).digest() }.write(ACCOUNT_MAGIC),
            &body,
        ]))
    }

    /// Checks a login's proof or signature, to be decided under the server's present policy.
    pub fn login<'m>(
        &self,
        account: &Account<'m>,
        policy: &Policy,
        context: &Context<'_>,
        message: &'m [u8],
    ) -> Result<Attempt<'m>, Error> {
        let (transcript, scheme) = (account.label.transcript(context), account.label.scheme);
        if policy.shape() != account.label.policy.shape() {
            return Err(Error::Invalid);
        }
        policy.check(scheme)?;
        match (*policy, scheme) {
            (Policy::Face { length, threshold }, Scheme::Pairing) => {
                pairing::check(&transcript, account.body, length, face_cutoff(threshold), message)
            }
            (Policy::Face { length, threshold }, _) => ristretto::check(
                &transcript,
                self.master,
                account.body,
                length,
                face_cutoff(threshold),
                message,
            ),
            (Policy::Iris { .. }, _) => {
                lattice::Iris::new(policy)?.check(&transcript, self.capture_devices, account.body, message)
            }
        }
    }
}
