//! What comes back up the chain.

use std::fmt::Display;

use crate::wire::{Answer, ResponseCode, WireError};

#[derive(Clone, Debug)]
pub struct Response {
    pub answer: Answer,
    /// The directive that made it. The chain fills it in when it is empty.
    pub plugin: &'static str,
    /// Why the query failed here, as opposed to upstream. `errors` logs it, and it is never cached.
    pub error: Option<String>,
}

impl Response {
    /// SERVFAIL, made here.
    pub fn failure(cause: impl Display) -> Self {
        Self::error(ResponseCode::ServFail, cause)
    }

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
