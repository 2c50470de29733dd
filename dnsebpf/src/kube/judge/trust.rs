//! Whether what a watch holds can be relied on.

use std::time::Duration;

use crate::kube::health::REFUSAL_GRACE;
use crate::kube::query::Query;
use crate::kube::ruling::{Reason, Ruling};
use crate::kube::table::{Progress, Rows, WatchState};

/// Twice the longest pause between a watch's attempts.
const TIME_TO_RECOVER: Duration = Duration::from_secs(10);

/// In an outage what was last read stays in force. A watch that fails while the API works is
/// missing changes that the CNI may get.
#[derive(Clone, Copy)]
pub struct Trust {
    api_works: bool,
}

impl Trust {
    /// `witness` is a table whose watch shows whether the API works.
    pub fn by<T>(witness: &Rows<T>) -> Self {
        let is_steady = |it: Progress| it.is_following && it.since.elapsed() > TIME_TO_RECOVER;
        Self {
            api_works: witness.watches().all(|(_, _, it)| is_steady(it)),
        }
    }

    pub fn doubt(self, query: &Query, progress: Progress) -> Option<Ruling> {
        let refused_for = progress.refused_since.map(|since| since.elapsed());
        let keeps_failing = !progress.is_following && progress.since.elapsed() > TIME_TO_RECOVER;
        // The witness may be refused too, so a lasting refusal needs none.
        let has_fallen_behind = refused_for > Some(REFUSAL_GRACE)
            || (self.api_works && (refused_for.is_some() || keeps_failing));
        if progress.state == WatchState::Listed && !has_fallen_behind {
            return None;
        }
        let name = query.resource.qualified_name();
        Some(if refused_for.is_some() {
            Reason::MissingRight.because(format!("we may not {}", query.right()))
        } else if has_fallen_behind {
            Reason::NotRead.because(format!("the watch of {name} fails"))
        } else {
            Reason::NotRead.because(format!("{name} have not been listed yet"))
        })
    }

    /// The doubt about the first of a table's watches that has one.
    pub fn doubt_about<T>(self, rows: &Rows<T>) -> Option<Ruling> {
        (rows.watches()).find_map(|(_, query, progress)| self.doubt(query, progress))
    }

    /// Whether the table has all of a namespace's objects.
    pub fn knows<T>(self, rows: &Rows<T>, namespace: &str) -> bool {
        self.doubt_about(rows).is_none() && rows.is_complete(namespace)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::kube::resource::Kind;

    #[test]
    fn a_failing_watch_is_relied_on_only_while_that_may_be_an_outage() {
        let ago = |seconds| Instant::now() - Duration::from_secs(seconds);
        for (api_works, failing_for, refused_for, expected) in [
            (false, 40, None, None),
            (false, 40, Some(1), None),
            (false, 40, Some(40), Some(Reason::MissingRight)),
            (true, 1, None, None),
            (true, 40, None, Some(Reason::NotRead)),
            (true, 1, Some(1), Some(Reason::MissingRight)),
        ] {
            let progress = Progress {
                state: WatchState::Listed,
                listed_at: None,
                is_following: false,
                since: ago(failing_for),
                refused_since: refused_for.map(ago),
            };
            let doubt = Trust { api_works }.doubt(&Query::all(Kind::NetworkPolicy), progress);
            assert_eq!(
                doubt.map(|it| it.reason),
                expected,
                "{api_works} {progress:?}"
            );
        }
    }
}
