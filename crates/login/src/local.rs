//! Device and server in one process.

use veilmatch_kernels::{Prg, Secret};
use zeroize::Zeroizing;

use crate::{Account, CaptureKey, Context, Device, Error, Policy, Sample, Scheme, Server, Terms};

/// The real protocol with both roles in this process. It is for trying and testing, and protects nothing.
pub struct LocalLogin {
    policy: Policy,
    master: Zeroizing<[u8; 32]>,
    capture: CaptureKey,
    key: Secret<u8>,
    record: Secret<u8>,
}

fn fresh_context() -> Context<'static> {
    Context {
        server: "local",
        account: "local",
        nonce: Prg::from_os().uniform(1)[0],
        channel: [0; 32],
    }
}

impl LocalLogin {
    /// Enrols one sample.
    pub fn enrol(
        scheme: Scheme,
        terms: impl Into<Terms>,
        sample: Sample<'_>,
    ) -> Result<Self, Error> {
        let terms = terms.into();
        terms.check_for_setup()?;
        let policy = terms.policy;
        let mut rng = Prg::from_os();
        let context = fresh_context();
        let master = Zeroizing::new(rng.uniform(1)[0]);
        let capture = CaptureKey::new(&rng.uniform(1)[0]);
        let server = Server {
            master: &master,
            capture_devices: &[capture.public()],
        };
        let invitation = server.invite(scheme, &policy, &context, &mut rng)?;
        let (key, upload) = Device::enrol(
            scheme,
            terms,
            &context,
            &invitation,
            (sample, Some(&capture)),
            &mut rng,
        )?;
        let record = server.enrol(scheme, policy, &context, &upload)?;
        Ok(Self {
            policy,
            master,
            capture,
            key,
            record,
        })
    }

    /// The device's half of a login.
    pub fn prove(&self, sample: Sample<'_>) -> Result<(Context<'static>, Vec<u8>), Error> {
        let context = fresh_context();
        let device = Device::new(&self.key)?;
        let captured = (sample, Some(&self.capture));
        let message = device.login(&context, captured, &mut Prg::from_os())?;
        Ok((context, message))
    }

    /// The server's half.
    pub fn decide(&self, context: &Context<'_>, message: &[u8]) -> Result<bool, Error> {
        let server = Server {
            master: &self.master,
            capture_devices: &[self.capture.public()],
        };
        let account = Account::new(&self.record)?;
        let attempt = server.login(&account, &self.policy, context, message)?;
        Ok(attempt.is_accepted())
    }

    /// Logs in once, and says whether that was accepted.
    pub fn attempt(&self, sample: Sample<'_>) -> Result<bool, Error> {
        let (context, message) = self.prove(sample)?;
        self.decide(&context, &message)
    }

    /// The sizes of the device's key and of the server's record.
    pub fn sizes(&self) -> [usize; 2] {
        [self.key.len(), self.record.len()]
    }
}
