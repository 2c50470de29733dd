//! Groups one file's words into lines and nests them by their braces.

use std::sync::Arc;

use super::lexer::{Lexer, Token};
use super::{Node, Word, snippet_name};
use crate::config::context::Context;
use crate::config::report::{Parsed, Problem};
use crate::config::source::{Source, Span};

/// Valid files nest only two deep: a server block, and a directive's options.
const MAX_NESTING: usize = 8;
/// The limit for all files together, with imports expanded.
pub const MAX_WORDS: usize = 200_000;

/// `depth` is how many braces are open where the file is imported. `word_count` counts the words of
/// every file that has been read.
pub fn parse(
    source: &Arc<Source>,
    depth: usize,
    word_count: &mut usize,
    cx: &Context,
) -> Parsed<Vec<Node>> {
    let mut parser = Parser {
        lexer: Lexer::new(source, cx),
        cx,
        word_count,
        last_closed: None,
        is_level_unknown: false,
        ends_with_brace: false,
    };
    parser.nodes(depth, None)
}

pub fn too_many_words(word: &Word) -> Problem {
    word.problem(format!(
        "the configuration has more than the limit of {MAX_WORDS} words"
    ))
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    cx: &'a Context<'a>,
    word_count: &'a mut usize,
    last_closed: Option<Span>,
    /// In a snippet, or in a server block with no braces, depth does not say what a brace belongs to.
    is_level_unknown: bool,
    /// Whether the text ends with a `}` that closed something.
    ends_with_brace: bool,
}

impl Parser<'_> {
    /// Reads up to the brace that closes `opening`, or to the end of the text. Returns an error
    /// only for an exceeded limit. Other errors are reported, and parsing goes on.
    fn nodes(&mut self, depth: usize, opening: Option<&Span>) -> Parsed<Vec<Node>> {
        let mut nodes: Vec<Node> = Vec::new();
        // The words that follow the last node's name.
        let mut arguments: Vec<Word> = Vec::new();
        let (mut in_line, mut lacks_braces) = (false, false);
        while let Some(token) = self.lexer.next() {
            let current = nodes.last_mut().filter(|node| node.body.is_none());
            match token {
                Token::Word(word) => {
                    *self.word_count += 1;
                    if *self.word_count > MAX_WORDS {
                        return Err(too_many_words(&word));
                    }
                    if current.is_some() && in_line {
                        arguments.push(word);
                    } else {
                        lacks_braces |= current.is_some_and(|node| !node.name.is("import"));
                        end_line(&mut nodes, &mut arguments);
                        nodes.push(Node {
                            name: word,
                            arguments: Box::default(),
                            body: None,
                        });
                    }
                    in_line = true;
                }
                Token::LineEnd => {
                    // A trailing comma carries a block's keys onto the next line.
                    let last_word = current.map(|node| arguments.last().unwrap_or(&node.name));
                    let continues =
                        depth == 0 && last_word.is_some_and(|it| it.text().ends_with(','));
                    in_line = in_line && continues;
                }
                Token::Open(brace) => {
                    if depth >= MAX_NESTING {
                        return Err(brace.problem(format!(
                            "braces nest deeper than the limit of {MAX_NESTING}"
                        )));
                    }
                    if current.is_none() {
                        self.cx
                            .error(brace.problem("this `{` follows no zone or directive"));
                    } else if !in_line && depth > 0 && !self.is_level_unknown {
                        self.cx.error(
                            brace.problem("this `{` belongs at the end of its directive's line"),
                        );
                    }
                    if depth == 0 {
                        let is_snippet = current.as_deref().and_then(snippet_name).is_some();
                        self.is_level_unknown = is_snippet || lacks_braces;
                    }
                    let body = self.nodes(depth + 1, Some(&brace))?;
                    if let Some(node) = current {
                        node.body = Some(body.into());
                    }
                    in_line = false;
                }
                Token::Close(brace) if opening.is_some() => {
                    if in_line && depth == 1 && !self.is_level_unknown {
                        self.cx.error(
                            brace.problem("a server block's `}` belongs on a line of its own"),
                        );
                    }
                    self.ends_with_brace = self.lexer.is_at_end();
                    self.last_closed = Some(brace);
                    end_line(&mut nodes, &mut arguments);
                    return Ok(nodes);
                }
                Token::Close(brace) => {
                    // CoreDNS takes one at the very end for a zone, and loads the rest.
                    let is_harmless = depth == 0 && !nodes.is_empty() && self.lexer.is_at_end();
                    self.report_stray_brace(&brace, is_harmless);
                }
            }
        }
        if let Some(brace) = opening {
            // CoreDNS lets the `}` of a last directive close its server block too.
            // A file that was cut off there looks the same.
            let problem = brace.problem("this `{` is never closed");
            match self.ends_with_brace && depth == 1 && !self.is_level_unknown {
                true => self.cx.slip(problem),
                false => self.cx.error(problem),
            }
        }
        end_line(&mut nodes, &mut arguments);
        Ok(nodes)
    }

    fn report_stray_brace(&mut self, brace: &Span, is_harmless: bool) {
        let earlier = self.last_closed.take();
        let hint = earlier
            .map(|closed| format!(": the last block already ended on line {}", closed.line()));
        let message = format!("stray `}}` closes nothing{}", hint.unwrap_or_default());
        let problem = brace.problem(message);
        match is_harmless {
            true => self.cx.warn(problem),
            false => self.cx.error(problem),
        }
    }
}

/// Gives the last node its arguments, in an allocation of just their size.
fn end_line(nodes: &mut [Node], arguments: &mut Vec<Word>) {
    if let Some(node) = nodes.last_mut() {
        node.arguments = arguments.drain(..).collect();
    }
}
