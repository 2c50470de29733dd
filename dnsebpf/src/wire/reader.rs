//! A bounds-checked cursor over an untrusted message.

use super::name::{MAX_LABEL_LEN, MAX_NAME_LEN, NameBytes};
use super::{Flags, HEADER_LEN, WireError};

/// The top bits of a byte that starts a compression pointer.
pub(super) const POINTER: u8 = 0xc0;

/// A name has at most this many labels, so a longer chain of pointers is only there to waste time.
const MAX_POINTERS: usize = 127;

pub(super) struct Header {
    pub id: u16,
    pub flags: Flags,
    pub questions: u16,
    pub counts: [u16; 3],
}

/// The fields between a record's owner and its data.
pub(super) struct RecordHeader {
    pub rtype: u16,
    pub class: u16,
    pub ttl: u32,
    pub data_len: usize,
}

pub(super) struct Reader<'a> {
    message: &'a [u8],
    pub position: usize,
}

impl<'a> Reader<'a> {
    pub fn at(message: &'a [u8], position: usize) -> Self {
        Self { message, position }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.message.get(self.position..).unwrap_or_default()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        let bytes = self.rest().get(..len).ok_or(WireError::Short)?;
        self.position += len;
        Ok(bytes)
    }

    pub fn u8(&mut self) -> Result<u8, WireError> {
        Ok(self.take(1)?[0])
    }

    pub fn u16(&mut self) -> Result<u16, WireError> {
        let bytes = self.take(2)?;
        Ok(u16::from_be_bytes([bytes[0], bytes[1]]))
    }

    pub fn header(&mut self) -> Result<Header, WireError> {
        Ok(Header {
            id: self.u16()?,
            flags: Flags(self.u16()?),
            questions: self.u16()?,
            counts: [self.u16()?, self.u16()?, self.u16()?],
        })
    }

    pub fn record_header(&mut self) -> Result<RecordHeader, WireError> {
        Ok(RecordHeader {
            rtype: self.u16()?,
            class: self.u16()?,
            ttl: u32::from(self.u16()?) << 16 | u32::from(self.u16()?),
            data_len: self.u16()?.into(),
        })
    }

    /// Steps over a name without following its pointer.
    pub fn skip_name(&mut self) -> Result<(), WireError> {
        loop {
            match self.u8()? {
                0 => return Ok(()),
                POINTER.. => return self.u8().map(drop),
                len => self.take(len.into())?,
            };
        }
    }

    /// Reads a name and expands its pointers, keeping its case.
    pub fn name(&mut self) -> Result<NameBytes, WireError> {
        let mut name = NameBytes::new();
        let mut cursor = Reader::at(self.message, self.position);
        self.skip_name()?;
        for _ in 0..=MAX_POINTERS {
            let start = cursor.position;
            let Some(target) = cursor.labels_until_pointer(&mut name)? else {
                return Ok(name);
            };
            // A pointer may only lead backwards, which rules out loops.
            if !(HEADER_LEN..start).contains(&target) {
                break;
            }
            cursor.position = target;
        }
        Err(WireError::BadPointer)
    }

    /// Steps over a name, and returns its expanded length.
    pub fn name_len(&mut self) -> Result<usize, WireError> {
        // Most queries have an OPT record, whose name is the root.
        match self.rest() {
            [0, ..] => Ok(self.take(1)?.len()),
            _ => Ok(self.name()?.len()),
        }
    }

    fn labels_until_pointer(&mut self, name: &mut NameBytes) -> Result<Option<usize>, WireError> {
        let (labels, mut len) = (self.rest(), 0);
        let target = loop {
            let byte = self.u8()?;
            if byte >= POINTER {
                break Some(u16::from_be_bytes([byte & !POINTER, self.u8()?]).into());
            }
            let label_len = usize::from(byte);
            len += 1 + label_len;
            if label_len > MAX_LABEL_LEN || name.len() + len > MAX_NAME_LEN {
                return Err(WireError::BadName);
            }
            if label_len == 0 {
                break None;
            }
            self.take(label_len)?;
        };
        name.extend_from_slice(&labels[..len]);
        Ok(target)
    }
}

pub(super) fn put_words(out: &mut Vec<u8>, words: &[u16]) {
    for word in words {
        out.extend_from_slice(&word.to_be_bytes());
    }
}
