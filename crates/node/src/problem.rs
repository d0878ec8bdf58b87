//! Errors as RFC 7807 gives them.

use serde::{Deserialize, Serialize};

use crate::Error;

const TYPE_PREFIX: &str = "urn:veilmatch:problem:";

/// An RFC 7807 problem.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[error("{detail}")]
pub struct Problem {
    /// A stable name, such as `urn:veilmatch:problem:quota`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The name, in words.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// What happened this time.
    pub detail: String,
}

/// The kinds of problem that one service has, so that its clients need not match on text.
pub trait Kind: Copy {
    /// The HTTP status, and lower-case words joined by hyphens.
    fn status_and_name(self) -> (u16, &'static str);
}

impl Problem {
    /// A problem of a kind.
    pub fn of(kind: impl Kind, detail: impl ToString) -> Self {
        let (status, name) = kind.status_and_name();
        Self::new(status, name, detail)
    }

    /// Whether this problem is of that kind.
    pub fn is_of(&self, kind: impl Kind) -> bool {
        let (_, name) = kind.status_and_name();
        self.is(name)
    }

    /// Whether the service cannot work just now, so that sending again may help.
    pub fn is_transient(&self) -> bool {
        self.status == 503
    }

    /// A problem whose `name` is lower-case words joined by hyphens.
    pub fn new(status: u16, name: &str, detail: impl ToString) -> Self {
        Self {
            kind: format!("{TYPE_PREFIX}{name}"),
            title: name.replace('-', " "),
            status,
            detail: detail.to_string(),
        }
    }

    /// The service cannot work just now, and sending again is safe.
    pub fn unavailable(detail: impl ToString) -> Self {
        Self::new(503, "unavailable", detail)
    }

    /// The request could not be read.
    pub fn malformed(detail: impl ToString) -> Self {
        Self::new(400, "malformed", detail)
    }

    /// A body is not the JSON that was expected. The parser's own message could quote all of it.
    pub fn unparsable(error: serde_json::Error) -> Self {
        let fault = if error.is_eof() {
            "is cut short"
        } else {
            "does not follow /openapi.json"
        };
        Self::malformed(format!(
            "the body {fault}, at line {} column {}",
            error.line(),
            error.column()
        ))
    }

    /// Whether this problem has that name.
    pub fn is(&self, name: &str) -> bool {
        self.kind.strip_prefix(TYPE_PREFIX) == Some(name)
    }
}

#[cfg(feature = "server")]
impl axum::response::IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        use axum::http::{StatusCode, header};

        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (
            status,
            [(header::CONTENT_TYPE, "application/problem+json")],
            axum::Json(self),
        )
            .into_response()
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        if problem.is_transient() {
            Self::unavailable(problem)
        } else {
            Self::Refused(problem)
        }
    }
}

impl From<Error> for Problem {
    /// A cause that names this host's files goes to its log, and not to the caller.
    fn from(error: Error) -> Self {
        let fault = match &error {
            Error::Refused(problem) => return problem.clone(),
            Error::Unavailable(cause) => return Self::unavailable(cause),
            Error::Peer(_) => "a peer of the service broke the protocol",
            Error::Input(_) | Error::Storage(_) | Error::Corrupt(_) => {
                "the service could not use its files"
            }
        };
        tracing::error!(cause = %error, "a request failed");
        Self::new(500, "internal", format!("{fault}; its log says why"))
    }
}
