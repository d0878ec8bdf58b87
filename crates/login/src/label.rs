//! What ties a device key and an account to one enrolment.

use serde::{Deserialize, Serialize};

use crate::context::Transcript;
use crate::{Context, Error, Policy, Scheme};

/// A device key's label fits this, so that the rest can be written in place.
pub(crate) const LABEL_BYTES: usize = 1024;

/// What a device key and an account both start with, as JSON padded with spaces.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Label {
    pub scheme: Scheme,
    pub policy: Policy,
    pub enrolment: [u8; 32],
}

impl Label {
    pub fn write(&self, magic: &[u8]) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("a label is plain data");
        let mut bytes = [magic, &json].concat();
        assert!(bytes.len() <= LABEL_BYTES);
        bytes.resize(LABEL_BYTES, b' ');
        bytes
    }

    pub fn read<'a>(magic: &[u8], bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (label, body) = bytes.split_at_checked(LABEL_BYTES)?;
        let json = label.strip_prefix(magic)?;
        let label: Self = serde_json::from_slice(json).ok()?;
        label.policy.check(label.scheme).ok()?;
        Some((label, body))
    }

    pub fn transcript(&self, context: &Context<'_>) -> Transcript {
        Transcript::begin("login", self.scheme, &self.policy, &self.enrolment, context)
    }
}

pub(crate) fn enrolling(
    scheme: Scheme,
    policy: &Policy,
    context: &Context<'_>,
) -> Result<Transcript, Error> {
    policy.check(scheme)?;
    Ok(Transcript::begin("enrolment", scheme, policy, &[], context))
}
