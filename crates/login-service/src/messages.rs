//! The API's JSON. Bytes are in base64.

use serde::{Deserialize, Serialize};
use veilmatch_login::{Policy, Scheme};
use veilmatch_node::encoding::{Bytes, Fixed, Hidden};
use veilmatch_templates::embedding::Centre;

/// Starts a login, or with a token an enrolment.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Hello {
    pub account: String,
    /// The operator's single-use enrolment token.
    pub token: Option<String>,
    /// For an enrolment: `ristretto`, `pairing` or `lattice`.
    #[cfg_attr(feature = "server", schema(value_type = Option<String>))]
    pub scheme: Option<Scheme>,
    /// The model that made the sample.
    pub model: Option<String>,
}

/// Good for one answer, on this connection, for two minutes.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub(crate) struct Challenge {
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub nonce: Fixed<32>,
    /// For an enrolment: the scheme, the policy and the server's first message.
    #[cfg_attr(feature = "server", schema(value_type = Option<Vec<Object>>))]
    pub enrolment: Option<(Scheme, Policy, Bytes)>,
    /// For an enrolment: the centre that the policy names, which the device keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "server", schema(value_type = Option<Vec<f32>>))]
    pub centre: Option<Centre>,
}

/// The device's enrolment or login message.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Response {
    #[cfg_attr(feature = "server", schema(value_type = String))]
    pub message: Hidden,
}

/// All that the device learns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Verdict {
    /// Whether the sample matched, or the enrolment is stored.
    pub accepted: bool,
    /// For an accepted login, a signed JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// What an operator can do to an account.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// Issue a token for one enrolment, which replaces any earlier one.
    Invite,
    /// Clear its failed attempts.
    Unlock,
    /// Refuse its logins until it enrols again.
    Revoke,
    /// Erase it.
    Delete,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Order {
    pub account: String,
    pub change: Change,
}
