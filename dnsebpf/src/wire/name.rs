//! Domain names in wire form.

use std::borrow::Borrow;
use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use hickory_proto::rr;
use smallvec::SmallVec;

use super::WireError;

pub(super) const MAX_NAME_LEN: usize = 255;
pub(super) const MAX_LABEL_LEN: usize = 63;

pub(super) type NameBytes = SmallVec<[u8; 64]>;

/// An absolute name: uncompressed, in lower case, with its final zero.
///
/// It prints in zone-file form with its final dot, and with every unusual byte escaped.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(NameBytes);

impl Name {
    pub fn root() -> Self {
        Self(NameBytes::from_slice(&[0]))
    }

    /// Reads the uncompressed name at the start of `bytes`, and ignores what follows it.
    pub fn from_wire(bytes: &[u8]) -> Result<Self, WireError> {
        let mut end = 0;
        loop {
            let len = usize::from(*bytes.get(end).ok_or(WireError::Short)?);
            end += 1 + len;
            if len > MAX_LABEL_LEN || end > MAX_NAME_LEN {
                return Err(WireError::BadName);
            }
            if len == 0 {
                let mut name = NameBytes::from_slice(&bytes[..end]);
                // A length byte is at most 63, which is below 'A', so this cannot change one.
                name.make_ascii_lowercase();
                return Ok(Self(name));
            }
        }
    }

    pub fn from_labels<L: AsRef<[u8]>>(
        labels: impl IntoIterator<Item = L>,
    ) -> Result<Self, WireError> {
        let mut wire = NameBytes::new();
        for label in labels {
            let label = label.as_ref();
            if label.is_empty() || label.len() > MAX_LABEL_LEN {
                return Err(WireError::BadName);
            }
            wire.push(label.len() as u8);
            wire.extend_from_slice(label);
        }
        wire.push(0);
        Self::from_wire(&wire)
    }

    pub fn as_wire(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        usize::from(self.0.spilled()) * self.0.capacity()
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// The labels from left to right, without the root's empty one.
    pub fn labels(&self) -> impl Iterator<Item = &[u8]> {
        self.suffixes()
            .map(|suffix| &suffix[1..=usize::from(suffix[0])])
            .filter(|label| !label.is_empty())
    }

    /// The wire form of this name and of each ancestor, ending with the root. Each can be used to
    /// look up a map whose keys are `Name`s.
    pub fn suffixes(&self) -> impl Iterator<Item = &[u8]> {
        suffixes(&self.0)
    }

    /// Whether this is `zone` or a name below it.
    pub fn is_within(&self, zone: &Name) -> bool {
        self.suffixes().any(|suffix| suffix == zone.as_wire())
    }

    pub fn to_hickory(&self) -> rr::Name {
        rr::Name::from_labels(self.labels()).unwrap_or_else(|_| rr::Name::root())
    }

    pub fn from_hickory(name: &rr::Name) -> Result<Self, WireError> {
        Self::from_labels(name.iter())
    }
}

pub(super) fn suffixes(wire: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(wire), |rest| match rest.first() {
        Some(0) | None => None,
        Some(&len) => rest.get(1 + usize::from(len)..),
    })
}

/// `SmallVec`'s own copies one byte at a time.
impl Clone for Name {
    fn clone(&self) -> Self {
        Self(NameBytes::from_slice(&self.0))
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_wire().hash(state);
    }
}

/// Takes zone-file form, with `\X` and `\DDD` escapes. The final dot is optional.
impl FromStr for Name {
    type Err = WireError;

    fn from_str(text: &str) -> Result<Self, WireError> {
        if text == "." {
            return Ok(Self::root());
        }
        let mut labels = vec![Vec::new()];
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            let byte = match byte {
                b'.' => {
                    labels.push(Vec::new());
                    continue;
                }
                b'\\' => unescape(&mut bytes).ok_or(WireError::BadName)?,
                plain => plain,
            };
            labels.last_mut().ok_or(WireError::BadName)?.push(byte);
        }
        if labels.len() > 1 {
            labels.pop_if(|label| label.is_empty());
        }
        Self::from_labels(labels)
    }
}

fn unescape(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    let first = bytes.next()?;
    if !first.is_ascii_digit() {
        return Some(first);
    }
    let digits = [first, bytes.next()?, bytes.next()?];
    str::from_utf8(&digits).ok()?.parse().ok()
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return f.write_char('.');
        }
        for label in self.labels() {
            for &byte in label {
                match byte {
                    b'.' | b'\\' | b'"' | b'\'' | b'(' | b')' | b';' | b'@' => {
                        write!(f, "\\{}", char::from(byte))?;
                    }
                    b'!'..=b'~' => f.write_char(char::from(byte))?,
                    _ => write!(f, "\\{byte:03}")?,
                }
            }
            f.write_char('.')?;
        }
        Ok(())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
