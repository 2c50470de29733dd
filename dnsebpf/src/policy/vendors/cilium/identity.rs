//! Which labels are part of a Cilium identity. Its selectors see no others.

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use super::{ACCOUNT_LABEL, NAMESPACE_LABELS};
use crate::policy::condition::Field;
use crate::policy::meter::Meter;
use crate::policy::truth::{Doubt, Truth};

/// The keys that some version leaves out by default start with these.
const LEFT_OUT: [&str; 13] = [
    "annotation",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "controller-uid",
    "etcd_node",
    "io.kubernetes",
    "k8s.io",
    "kubernetes.io",
    "pod-template-",
    "statefulset.kubernetes.io/pod-name",
    "topology.kubernetes.io",
];

const MAX_SETTING_BYTES: usize = 4096;
const MAX_REGEX_BYTES: usize = 1 << 20;
/// What a search costs, in the steps of a [`Meter`].
const STEPS_PER_SEARCH: usize = 4;

pub enum LabelFilter {
    Known {
        /// If there are any, other labels are left out.
        included: Option<Regex>,
        excluded: Option<Regex>,
    },
    Unknown,
}

impl LabelFilter {
    /// `setting` holds patterns for the start of a key, such as `k8s:app` or `!job-name`.
    pub fn new(setting: &str, has_file: bool) -> Self {
        let is_readable = !has_file && setting.len() <= MAX_SETTING_BYTES;
        is_readable
            .then(|| Self::parse(setting))
            .flatten()
            .unwrap_or(Self::Unknown)
    }

    fn parse(setting: &str) -> Option<Self> {
        let (mut included, mut excluded) = (Vec::new(), Vec::new());
        let mut has_list = false;
        for word in setting
            .split([' ', ',', '\n', '\t'])
            .filter(|it| !it.is_empty())
        {
            let (source, pattern) = word.split_once(':').unwrap_or(("k8s", word));
            has_list |= !pattern.starts_with('!');
            match (source, pattern.strip_prefix('!')) {
                (_, Some(pattern)) => excluded.push(pattern),
                ("k8s", None) => included.push(pattern),
                (_, None) => {}
            }
        }
        let compile = |is_needed: bool, patterns: &[&str]| {
            let config = Regex::config().nfa_size_limit(Some(MAX_REGEX_BYTES));
            let build = || Regex::builder().configure(config).build_many(patterns).ok();
            if is_needed {
                build().map(Some)
            } else {
                Some(None)
            }
        };
        Some(Self::Known {
            included: compile(has_list, &included)?,
            excluded: compile(!excluded.is_empty(), &excluded)?,
        })
    }

    /// This is never a sure no, because the defaults differ between versions.
    pub fn keeps(&self, field: &Field, meter: &Meter) -> Truth {
        let is_kept = match field {
            Field::PodLabel(key) | Field::NodeLabel(key) => {
                !LEFT_OUT.iter().any(|front| key.starts_with(front))
                    && self.passes("", key, key.starts_with("app.kubernetes.io"), meter)
            }
            Field::NamespaceLabel(key) => self.passes(NAMESPACE_LABELS, key, true, meter),
            Field::Account => self.passes("", ACCOUNT_LABEL, false, meter),
            _ => true,
        };
        Truth::from(is_kept).or(Truth::Maybe(Doubt::IdentityLabel))
    }

    fn passes(&self, front: &str, key: &str, is_always_listed: bool, meter: &Meter) -> bool {
        let Self::Known { included, excluded } = self else {
            return false;
        };
        let matches = |regex: &Regex| {
            meter.spend(STEPS_PER_SEARCH);
            regex.is_match(Input::new(&[front, key].concat()).anchored(Anchored::Yes))
        };
        !key.contains("beta.kubernetes.io")
            && !excluded.as_ref().is_some_and(matches)
            && (is_always_listed || included.as_ref().is_none_or(matches))
    }
}
