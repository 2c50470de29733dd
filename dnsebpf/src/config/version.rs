//! Tells one text of a source from another, so that an objection ends with the text it was made to.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// A digest of a source's text. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version(u64);

impl Version {
    pub fn of(text: &(impl Hash + ?Sized)) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// That of a fragment that has been deleted.
    pub fn deleted() -> Self {
        Self::of("")
    }
}

/// Why a text is set aside although it may load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Objection {
    pub version: Version,
    pub cause: String,
}

/// By the source's name.
pub(crate) type Objections = BTreeMap<String, Objection>;

/// The current version of each source that one load has met.
#[derive(Default)]
pub(super) struct Versions {
    pub objections: Objections,
    pub current: BTreeMap<String, Version>,
}

impl Versions {
    /// Records a source's current text, and returns the cause of any objection to it.
    pub fn note(&mut self, name: &str, text: &(impl Hash + ?Sized)) -> Option<String> {
        let version = Version::of(text);
        self.current.insert(name.to_owned(), version);
        let objection = self.objections.get(name)?;
        (objection.version == version).then(|| objection.cause.clone())
    }
}
