//! Aligned tables for people, and JSON for scripts. Everything that leaves here is escaped.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;

use super::escape;

/// A longer cell, such as a huge TXT record, sticks out and widens no other row.
const MAX_WIDTH: usize = 320;

/// Whatever read our output has ended, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct ReaderGone;

/// Prints `value` as one line of JSON, or as `text` renders it.
pub fn print<T: Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
    if json {
        write(&(escape::json(&serde_json::to_string(value)?) + "\n"))
    } else {
        write(&escape::lines(&text(value)))
    }
}

/// Prints a line that is not part of the result, on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape::lines(&text.to_string()));
}

pub fn clear_screen() -> Result<()> {
    write("\x1b[H\x1b[2J")
}

fn write(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => Ok(written?),
    }
}

/// Tells without writing, so that a command ends with its reader even when it has nothing to print.
pub fn is_reader_gone() -> bool {
    let stdout = io::stdout();
    // Errors and hang-ups are reported unasked.
    let mut output = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    poll(&mut output, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// Lays out rows in aligned columns, or nothing if there are none. If a heading starts with `>`,
/// its column is aligned to the right. An empty cell is shown as `-`.
pub fn table<'a>(
    headings: impl AsRef<[&'a str]>,
    rows: impl IntoIterator<Item = impl Into<Vec<String>>>,
) -> String {
    let headings = headings.as_ref();
    let titles = headings
        .iter()
        .map(|heading| heading.trim_start_matches('>').to_owned());
    let escaped = |row: Vec<String>| row.iter().map(|cell| escape::line(cell)).collect();
    let rows = rows.into_iter().map(Into::into).map(escaped);
    let rows: Vec<Vec<String>> = std::iter::once(titles.collect()).chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|width| *width <= MAX_WIDTH).max()
    };
    let widths: Vec<usize> = (0..headings.len()).filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for ((cell, heading), width) in row.iter().zip(headings).zip(&widths) {
            let cell = if cell.is_empty() { "-" } else { cell };
            line += &if heading.starts_with('>') {
                format!("{cell:>width$}  ")
            } else {
                format!("{cell:<width$}  ")
            };
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up() {
        let rows = [["a", "1000", ""], ["longer", "7", "x"]].map(|row| row.map(String::from));
        let expected = "NAME       N  NOTE\na       1000  -\nlonger     7  x\n";
        assert_eq!(super::table(["NAME", ">N", "NOTE"], rows), expected);
        assert_eq!(super::table(["NAME"], Vec::<[String; 1]>::new()), "");
    }

    #[test]
    fn a_cell_can_neither_start_a_row_nor_widen_the_others() {
        let huge = "x".repeat(70_000);
        let rows = [["a\nb", "1"], [&huge, "2"]].map(|row| row.map(String::from));
        let expected = format!("NAME    N\na\\010b  1\n{huge}  2\n");
        assert_eq!(super::table(["NAME", "N"], rows), expected);
    }
}
