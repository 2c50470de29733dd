//! What comes back up the chain.

use std::fmt::Display;

use super::Plugin;
use crate::wire::{Answer, ResponseCode, WireError};

#[derive(Clone, Debug)]
pub struct Response {
    pub answer: Answer,
    /// The `plugin` label that it is counted under. If it is left empty, the chain fills in the
    /// name of the handler that returned it.
    pub plugin: &'static str,
    /// Why the query failed here, as opposed to upstream. `errors` logs it, and it is never cached.
    pub error: Option<String>,
}

impl Response {
    pub(crate) fn made_by(&self) -> Option<Plugin> {
        Plugin::from_label(self.plugin)
    }

    /// Whether it says what the name has or lacks, as opposed to reporting a failure.
    pub(crate) fn is_definite(&self) -> bool {
        self.error.is_none()
            && matches!(
                self.answer.rcode,
                ResponseCode::NoError | ResponseCode::NXDomain
            )
    }

    /// A SERVFAIL of our own.
    pub fn failure(cause: impl Display) -> Self {
        Self::error(ResponseCode::ServFail, cause)
    }

    #[cold]
    pub fn error(rcode: ResponseCode, cause: impl Display) -> Self {
        Self {
            error: Some(cause.to_string()),
            ..Answer::empty(rcode).into()
        }
    }
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            plugin: "",
            error: None,
        }
    }
}

impl From<Result<Answer, WireError>> for Response {
    fn from(built: Result<Answer, WireError>) -> Self {
        built.map_or_else(Self::failure, Self::from)
    }
}
