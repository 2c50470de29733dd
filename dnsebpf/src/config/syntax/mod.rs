//! The Corefile's grammar, with no knowledge of what directives mean.
//!
//! `lexer` splits text into [`Word`]s, and `tree` groups those into [`Node`]s by lines and braces.
//! `imports` then walks the tree, replacing each `import` and having `variables` expand each word.

mod imports;
mod lexer;
mod tree;
mod variables;

use std::sync::Arc;

use self::lexer::Lexer;
use super::context::Context;
use super::report::Problem;
use super::source::{Source, Span};

pub(super) use imports::{MAX_IMPORTS, snippet_name};
pub(super) use tree::MAX_WORDS;
pub(super) use variables::{CLUSTER_DNS, UPSTREAM_SERVERS, render as render_variables};

/// A Corefile can have 200,000 words, so most hold no text of their own.
#[derive(Clone, Debug)]
pub(super) struct Word {
    pub span: Span,
    /// Its text, where that is not simply what was written: after a variable, or in quotes.
    value: Option<Arc<String>>,
}

impl Word {
    pub fn new(span: Span) -> Self {
        Self { span, value: None }
    }

    fn with_value(span: Span, text: String) -> Self {
        let value = Some(text.into());
        Self { span, value }
    }

    pub fn text(&self) -> &str {
        match &self.value {
            Some(text) => text,
            None => self.span.text(),
        }
    }

    pub fn is(&self, keyword: &str) -> bool {
        self.text().eq_ignore_ascii_case(keyword)
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.span.problem(message)
    }

    pub fn parse<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        read(self.text()).map_err(|message| self.problem(message))
    }
}

/// A line of words, and the lines between its braces: a server block, a directive or an option.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub name: Word,
    pub arguments: Box<[Word]>,
    pub body: Option<Box<[Node]>>,
}

impl Node {
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        std::iter::once(&self.name).chain(&self.arguments)
    }

    pub fn children(&self) -> &[Node] {
        self.body.as_deref().unwrap_or_default()
    }
}

/// Reads a whole Corefile. Each node's words are a block's keys.
pub(super) fn server_blocks(source: &Arc<Source>, cx: &Context) -> Vec<Node> {
    imports::expand(source, 0, cx)
}

/// Reads a text that is `depth` braces deep, and expands nothing in it.
pub(super) fn as_written(source: &Arc<Source>, depth: usize, cx: &Context) -> Vec<Node> {
    tree::parse(source, depth, &mut 0, cx).unwrap_or_default()
}

/// Whether a text splits into words without an error, and its braces pair up.
pub(super) fn is_balanced(source: &Arc<Source>, cx: &Context) -> bool {
    Lexer::has_paired_braces(source, cx) && !cx.has_errors()
}

/// Reads the inside of a server block.
pub(super) fn directives(source: &Arc<Source>, cx: &Context) -> Vec<Node> {
    imports::expand(source, 1, cx)
}
