//! The bounded list of the questions whose answers differ.

use std::collections::HashMap;

use super::Key;
use super::report::Difference;
use super::sample::Answers;
use crate::compare::Summary;
use crate::wire::type_name;

const MAX_DIFFERENCES: usize = 500;
/// A listed difference holds this much of each answer.
const MAX_RECORDS_LISTED: usize = 8;
const MAX_TEXT_LISTED: usize = 256;

#[derive(Default)]
pub(super) struct Differences(pub HashMap<Key, Difference>);

impl Differences {
    /// Adds or replaces a difference, if there is room.
    pub fn list(&mut self, answers: &Answers, ours: Summary, theirs: Summary) {
        let key = &answers.key;
        if self.0.len() < MAX_DIFFERENCES || self.0.contains_key(key) {
            let difference = Difference {
                name: key.0.to_string(),
                qtype: type_name(key.1).into_owned(),
                dnsebpf: abridged(ours),
                answered_by: answers.ours.plugin.to_owned(),
                error: answers.ours.error.as_deref().map(shortened),
                cluster_dns: abridged(theirs),
            };
            self.0.insert(key.clone(), difference);
        }
    }
}

fn abridged(mut summary: Summary) -> Summary {
    let left_out = summary.records.len().saturating_sub(MAX_RECORDS_LISTED);
    let listed = summary.records.iter().take(MAX_RECORDS_LISTED);
    summary.records = listed.map(|record| shortened(record)).collect();
    if left_out > 0 {
        summary.records.push(format!("and {left_out} more"));
    }
    summary
}

fn shortened(text: &str) -> String {
    match text.floor_char_boundary(MAX_TEXT_LISTED) {
        end if end < text.len() => format!("{}...", &text[..end]),
        _ => text.to_owned(),
    }
}
