//! What counts as a failed, a refused and a slow query, for every tool and metric.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::ResponseCode;

/// A cold look-up across the Internet takes less, and no stub resolver has yet asked again.
pub(crate) const SLOW: Duration = Duration::from_millis(500);

/// What was wrong with a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Trouble {
    /// SERVFAIL, or any other error but REFUSED.
    Failed,
    /// REFUSED, by the daemon or by an upstream.
    Refused,
    /// An answer or a denial that took [`SLOW`] or longer.
    Slow,
}

impl Trouble {
    /// NXDOMAIN and an empty NOERROR are answers: every walk along a search list gets several.
    #[inline]
    pub fn of(rcode: ResponseCode, duration: Duration) -> Option<Self> {
        match rcode {
            ResponseCode::NoError | ResponseCode::NXDomain => {
                (duration >= SLOW).then_some(Self::Slow)
            }
            ResponseCode::Refused => Some(Self::Refused),
            _ => Some(Self::Failed),
        }
    }

    /// Whether the client was left without an answer.
    pub fn is_failure(self) -> bool {
        self != Self::Slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_no_trouble_unless_it_is_slow_and_a_slow_error_is_an_error() {
        use ResponseCode::*;
        let fast = SLOW - Duration::from_millis(1);
        for (rcode, when_fast, when_slow) in [
            (NoError, None, Trouble::Slow),
            (NXDomain, None, Trouble::Slow),
            (Refused, Some(Trouble::Refused), Trouble::Refused),
            (ServFail, Some(Trouble::Failed), Trouble::Failed),
            (FormErr, Some(Trouble::Failed), Trouble::Failed),
        ] {
            assert_eq!(Trouble::of(rcode, fast), when_fast, "{rcode}");
            assert_eq!(Trouble::of(rcode, SLOW), Some(when_slow), "{rcode}");
        }
    }
}
