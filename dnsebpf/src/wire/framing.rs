//! Messages on a stream: each follows its length, in two bytes (RFC 1035, section 4.2.2).

const PREFIX_LEN: usize = 2;

/// The length that the first message declares, once its prefix has arrived.
pub(crate) fn declared_len(bytes: &[u8]) -> Option<usize> {
    let prefix = bytes.first_chunk()?;
    Some(u16::from_be_bytes(*prefix).into())
}

/// The first message and the bytes after it, once that message has arrived whole.
pub(crate) fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let len = declared_len(bytes)?;
    bytes[PREFIX_LEN..].split_at_checked(len)
}

/// The whole messages at the start of `bytes`.
pub(crate) fn messages(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let frames = std::iter::successors(split_frame(bytes), |(_, rest)| split_frame(rest));
    frames.map(|(message, _)| message)
}

/// Appends a prefix to `out`, and after it the message that `write` appends.
pub(crate) fn append_frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + PREFIX_LEN;
    out.resize(start, 0);
    write(out);
    let len = (out.len() - start) as u16;
    out[start - PREFIX_LEN..start].copy_from_slice(&len.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_split_off_only_once_it_is_whole() {
        let mut stream = Vec::new();
        append_frame(&mut stream, |out| out.extend([7; 300]));
        append_frame(&mut stream, |_| {});
        assert_eq!(stream[..3], [1, 44, 7]);
        assert_eq!(declared_len(&stream[..1]), None);
        assert_eq!(declared_len(&stream[..2]), Some(300));
        assert_eq!(split_frame(&stream[..301]), None);
        assert_eq!(split_frame(&stream), Some((&[7; 300][..], &[0, 0][..])));
        assert!(messages(&stream).map(<[u8]>::len).eq([300, 0]));
    }
}
