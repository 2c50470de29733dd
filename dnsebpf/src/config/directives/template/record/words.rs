//! The words of a zone file, and their escapes (RFC 1035, section 5.1).

use crate::config::zone::{MAX_LABEL, MAX_NAME};

/// Splits the first record of `text` into words. Quotes are removed, and escapes are kept.
pub fn split(text: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let (mut is_quoted, mut depth) = (false, 0_u32);
    let mut chars = text.trim_start().chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => (word.get_or_insert_default()).extend([c].into_iter().chain(chars.next())),
            '"' if is_quoted => {
                is_quoted = false;
                words.extend(word.take());
            }
            '"' => {
                is_quoted = true;
                // SVCB's `key="value"` is one word.
                words.extend(word.take_if(|word| !word.ends_with('=')));
                word.get_or_insert_default();
            }
            _ if is_quoted => word.get_or_insert_default().push(c),
            ';' => while chars.next_if(|&c| c != '\n').is_some() {},
            '(' => depth += 1,
            ')' => depth = depth.checked_sub(1).ok_or("a `)` closes nothing")?,
            '\n' if depth == 0 => break,
            _ if c.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    if is_quoted || depth > 0 {
        return Err("a quote or a parenthesis is never closed".into());
    }
    words.extend(word);
    Ok(words)
}

/// Undoes `\X` and `\DDD`, and splits at each `separator` that is not escaped.
pub fn unescape_split(word: &str, separator: Option<u8>) -> Result<Vec<Vec<u8>>, String> {
    let (mut parts, mut part) = (Vec::new(), Vec::new());
    let mut rest = word.as_bytes();
    while let Some(&byte) = rest.split_off_first() {
        if Some(byte) == separator {
            parts.push(std::mem::take(&mut part));
        } else if byte != b'\\' {
            part.push(byte);
        } else if let Some((digits, after)) = rest.split_at_checked(3)
            && digits.iter().all(u8::is_ascii_digit)
        {
            let code = String::from_utf8_lossy(digits).parse();
            part.push(code.map_err(|_| format!("`{word}` has an escape above 255"))?);
            rest = after;
        } else {
            part.extend(rest.split_off_first());
        }
    }
    parts.push(part);
    Ok(parts)
}

pub fn text(word: &str) -> Result<Vec<u8>, String> {
    Ok(unescape_split(word, None)?.concat())
}

/// Puts the length in front.
pub fn counted(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let length = u8::try_from(bytes.len()).map_err(|_| "a string is longer than 255 bytes")?;
    Ok([&[length], bytes].concat())
}

/// A name in wire form.
pub fn name(word: &str) -> Result<Vec<u8>, String> {
    if word == "." || word == "@" {
        return Ok(vec![0]);
    }
    let mut labels = unescape_split(word, Some(b'.'))?;
    labels.pop_if(|label| label.is_empty());
    let mut wire = Vec::new();
    for label in &labels {
        wire.extend(counted(label)?);
    }
    wire.push(0);
    let is_valid = |label: &Vec<u8>| (1..=MAX_LABEL).contains(&label.len());
    if labels.is_empty() || !labels.iter().all(is_valid) || wire.len() > MAX_NAME {
        return Err(format!("`{word}` is not a domain name"));
    }
    Ok(wire)
}

/// Seconds, or a time with units such as `1h30m`.
pub fn seconds(word: &str) -> Result<u32, String> {
    let piece = |piece: &str| {
        let digits = piece.trim_end_matches(char::is_alphabetic);
        let scale = match piece[digits.len()..].to_ascii_lowercase().as_str() {
            "" | "s" => 1,
            "m" => 60,
            "h" => 3600,
            "d" => 86_400,
            "w" => 7 * 86_400,
            _ => return None,
        };
        digits.parse::<u32>().ok()?.checked_mul(scale)
    };
    let mut pieces = word.split_inclusive(char::is_alphabetic);
    let total = pieces.try_fold(0_u32, |total, it| total.checked_add(piece(it)?));
    total.ok_or_else(|| format!("`{word}` is not a TTL"))
}
