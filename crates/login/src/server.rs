//! The server and its accounts, over any scheme.

use veilmatch_kernels::{Prg, Secret};

use crate::decoy::decoy;
use crate::face::{pairing, ristretto};
use crate::label::{Label, enrolling};
use crate::{Attempt, Context, Error, Policy, Scheme, face_cutoff, lattice};

const ACCOUNT_MAGIC: &[u8] = b"veilmatch-account-1\n";
/// In format 2, the policy names a centre.
const CENTRED_MAGIC: &[u8] = b"veilmatch-account-2\n";

/// A view of what the server keeps of an enrolment.
pub struct Account<'a> {
    label: Label,
    body: &'a [u8],
}

impl<'a> Account<'a> {
    /// Reads what [`Server::enrol`] gave.
    pub fn new(record: &'a [u8]) -> Result<Self, Error> {
        let read = |magic| Label::read(magic, record);
        let Some((label, body)) = read(ACCOUNT_MAGIC).or_else(|| read(CENTRED_MAGIC)) else {
            return Err(Error::Input("the account's record is damaged".to_owned()));
        };
        Ok(Self { label, body })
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
    /// Only Ristretto has one: the server's half of the joint key. It is not an operator's token.
    pub fn invite(
        &self,
        scheme: Scheme,
        policy: &Policy,
        context: &Context<'_>,
        rng: &mut Prg,
    ) -> Result<Vec<u8>, Error> {
        let transcript = enrolling(scheme, policy, context)?;
        if scheme != Scheme::Ristretto {
            return Ok(Vec::new());
        }
        Ok(ristretto::invite(
            &transcript,
            self.master,
            &context.nonce,
            rng,
        ))
    }

    /// Checks a device's enrolment, and gives the record to keep.
    pub fn enrol(
        &self,
        scheme: Scheme,
        policy: Policy,
        context: &Context<'_>,
        upload: &[u8],
    ) -> Result<Secret<u8>, Error> {
        let transcript = enrolling(scheme, &policy, context)?;
        let length = policy.shape()[0] as usize;
        let body = match scheme {
            Scheme::Ristretto => {
                ristretto::admit(&transcript, &context.nonce, length, upload)?.into()
            }
            Scheme::Pairing => pairing::admit(&transcript, length, upload)?.into(),
            Scheme::Lattice => {
                lattice::Iris::new(&policy)?.admit(&transcript, self.capture_devices, upload)?
            }
        };
        let magic = if policy.centre_hash().is_some() {
            CENTRED_MAGIC
        } else {
            ACCOUNT_MAGIC
        };
        let label = Label {
            scheme,
            policy,
            enrolment: transcript.with(upload).digest(),
        };
        Ok(Secret::concat(&[&label.write(magic), &body]))
    }

    /// Checks a login's proof or signature, to be decided under the server's present policy.
    ///
    /// Pass None for an account that does not exist. That is refused after the work of a wrong proof,
    /// and so is an account of another scheme or shape than the message.
    pub fn login<'a, 'm: 'a>(
        &self,
        account: impl Into<Option<&'a Account<'m>>>,
        policy: &Policy,
        context: &Context<'_>,
        message: &'m [u8],
    ) -> Result<Attempt<'m>, Error> {
        let scheme = scheme_of(message, policy)?;
        // Fetched for every login, because the first one has to make it.
        let decoy = decoy(scheme, policy);
        if let Some(account) = account.into()
            && account.label.scheme == scheme
            && account.label.policy.shape() == policy.shape()
        {
            return self.check(account, policy, context, message);
        }
        let decoy = Account {
            label: Label {
                scheme,
                policy: *policy,
                enrolment: [0; 32],
            },
            body: &decoy,
        };
        drop(std::hint::black_box(
            self.check(&decoy, policy, context, message),
        ));
        Err(Error::Invalid)
    }

    fn check<'m>(
        &self,
        Account { label, body }: &Account<'m>,
        policy: &Policy,
        context: &Context<'_>,
        message: &'m [u8],
    ) -> Result<Attempt<'m>, Error> {
        let transcript = label.transcript(context);
        if let Policy::Face {
            length, threshold, ..
        } = *policy
        {
            let cutoff = face_cutoff(threshold);
            return if label.scheme == Scheme::Pairing {
                pairing::check(&transcript, body, length, cutoff, message)
            } else {
                ristretto::check(&transcript, self.master, body, length, cutoff, message)
            };
        }
        let Policy::Iris {
            rules: enrolled, ..
        } = label.policy
        else {
            return Err(Error::Invalid);
        };
        let iris = lattice::Iris::new(policy)?;
        iris.check(&transcript, self.capture_devices, enrolled, body, message)
    }
}

/// The scheme that a login is checked under. The message says which, so that the work shows nothing
/// of the account.
fn scheme_of(message: &[u8], policy: &Policy) -> Result<Scheme, Error> {
    let usual = policy.default_scheme();
    policy.check(usual)?;
    if let Policy::Face { length, .. } = *policy
        && message.len() == pairing::login_bytes(length)
    {
        return Ok(Scheme::Pairing);
    }
    Ok(usual)
}
