//! Aligned tables for people, and JSON for scripts.

use std::io::{self, Write};

use serde::Serialize;

/// Prints `value` as one line of JSON, or as `text` renders it.
pub fn print<T: Serialize>(
    json: bool,
    value: &T,
    text: impl FnOnce(&T) -> String,
) -> io::Result<()> {
    let text = if json {
        serde_json::to_string(value)? + "\n"
    } else {
        text(value)
    };
    io::stdout().write_all(text.as_bytes())
}

/// Lays out rows in aligned columns. If a heading starts with `>`, its column is aligned to the
/// right. An empty cell is shown as `-`.
pub fn table<'a>(
    headings: impl AsRef<[&'a str]>,
    rows: impl IntoIterator<Item = impl Into<Vec<String>>>,
) -> String {
    let headings = headings.as_ref();
    let titles = headings
        .iter()
        .map(|heading| heading.trim_start_matches('>').to_owned());
    let rows = std::iter::once(titles.collect()).chain(rows.into_iter().map(Into::into));
    let rows: Vec<Vec<String>> = rows.collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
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
    }
}
