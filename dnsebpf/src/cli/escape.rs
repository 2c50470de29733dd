//! Keeps text that others chose from controlling a terminal.
//!
//! Names and record data come from packets, and a whole reply may come from a node that is not to
//! be trusted. All output passes through here, so no command has to know which parts those are.

use std::fmt::Write;

/// Control codes, and the characters that reorder or hide the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}'
        )
}

/// Text that must stay on one line. Unsafe bytes become `\DDD`, as in a zone file.
pub fn line(text: &str) -> String {
    replace(text, is_unsafe, decimal)
}

/// Like [`line`], but keeps line feeds and tabs.
pub fn lines(text: &str) -> String {
    replace(text, |c| is_unsafe(c) && !matches!(c, '\n' | '\t'), decimal)
}

/// Compact JSON with the same meaning. serde escapes only the control codes below U+0020.
pub fn json(text: &str) -> String {
    replace(text, is_unsafe, |escaped, character| {
        let _ = write!(escaped, "\\u{:04x}", u32::from(character));
    })
}

fn decimal(escaped: &mut String, character: char) {
    for byte in character.encode_utf8(&mut [0; 4]).bytes() {
        let _ = write!(escaped, "\\{byte:03}");
    }
}

fn replace(text: &str, wanted: impl Fn(char) -> bool, write: impl Fn(&mut String, char)) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if wanted(character) {
            write(&mut escaped, character);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\r\n\u{7f}\u{9b}\u{202e}é";

    #[test]
    fn text_loses_every_control_code() {
        assert_eq!(line(HOSTILE), r"a\027[2J\013\010\127\194\155\226\128\174é");
        assert_eq!(lines("a\r\n\tb"), "a\\013\n\tb");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let escaped = json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!escaped.contains(is_unsafe), "{escaped:?}");
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), HOSTILE);
    }
}
