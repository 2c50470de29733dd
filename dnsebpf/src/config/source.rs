//! The texts that a configuration is read from, and ranges within them.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::interner::Interner;
use super::provenance::Place;

/// To find a line's number, no more of a text than this is read.
const CHUNK_BYTES: usize = 256;

pub(super) static TEXTS: Interner<String> = Interner::new();

/// The text without a byte-order mark, and with `\n` ending each line.
pub(super) fn normalised(mut text: String) -> Arc<String> {
    if text.starts_with('\u{feff}') || text.contains('\r') {
        text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        text = text.replace('\r', "\n");
    }
    text.shrink_to_fit();
    TEXTS.intern(text)
}

/// A named text, from a file or a Kubernetes object.
#[derive(Debug)]
pub(super) struct Source {
    pub name: Arc<String>,
    pub text: Arc<String>,
    /// Where its relative imports start.
    pub directory: PathBuf,
    /// How many lines end before each chunk of the text.
    lines_before: OnceLock<Box<[u32]>>,
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str, directory: impl Into<PathBuf>) -> Arc<Self> {
        Self::shared(name, normalised(text.into()), directory)
    }

    /// `text` must be [`normalised`].
    pub fn shared(
        name: impl Into<String>,
        text: Arc<String>,
        directory: impl Into<PathBuf>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: Arc::new(name.into()),
            text,
            directory: directory.into(),
            lines_before: OnceLock::new(),
        })
    }

    fn line_at(&self, offset: usize) -> u32 {
        let text = self.text.as_bytes();
        let count = |part: &[u8]| part.iter().filter(|&&byte| byte == b'\n').count() as u32;
        let lines_before = self.lines_before.get_or_init(|| {
            let totals = text.chunks(CHUNK_BYTES).scan(0, |total, chunk| {
                *total += count(chunk);
                Some(*total)
            });
            [0].into_iter().chain(totals).collect()
        });
        let chunk = offset / CHUNK_BYTES;
        lines_before[chunk] + count(&text[chunk * CHUNK_BYTES..offset]) + 1
    }

    pub fn span(self: &Arc<Self>, bytes: Range<usize>) -> Span {
        Span {
            source: Arc::clone(self),
            // The limits on files and objects keep these far below 4 GiB.
            start: bytes.start as u32,
            end: bytes.end as u32,
        }
    }

    /// The span of `part`, which must be a slice of this source's text.
    pub fn span_of(self: &Arc<Self>, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        self.span(start..start + part.len())
    }
}

/// A range of bytes in a [`Source`], displayed as `FILE:LINE`.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub source: Arc<Source>,
    pub start: u32,
    end: u32,
}

impl Span {
    pub fn text(&self) -> &str {
        &self.source.text[self.start as usize..self.end as usize]
    }

    pub fn line(&self) -> usize {
        self.source.line_at(self.start as usize) as usize
    }

    pub fn place(&self) -> Place {
        Place {
            source: self.source.name.clone(),
            line: self.source.line_at(self.start as usize),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}
