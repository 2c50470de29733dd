//! Splits Corefile text into words, braces and line ends.

use std::iter::Peekable;
use std::str::CharIndices;
use std::sync::Arc;

use super::Word;
use crate::config::context::Context;
use crate::config::report::{Source, Span};

pub enum Token {
    Word(Word),
    Open(Span),
    Close(Span),
    LineEnd,
}

pub struct Lexer<'a> {
    source: &'a Arc<Source>,
    cx: &'a Context<'a>,
    chars: Peekable<CharIndices<'a>>,
    /// A `{` that was written at the end of a word, and is the next token.
    pending_brace: Option<Span>,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a Arc<Source>, cx: &'a Context<'a>) -> Self {
        Self {
            source,
            cx,
            chars: source.text.char_indices().peekable(),
            pending_brace: None,
        }
    }

    /// Skips characters while `accept` is true, and returns the offset reached.
    fn skip_while(&mut self, accept: impl Fn(char) -> bool) -> usize {
        while self.chars.next_if(|&(_, c)| accept(c)).is_some() {}
        self.chars
            .peek()
            .map_or(self.source.text.len(), |&(offset, _)| offset)
    }

    fn quoted(&mut self, start: usize) -> Option<Token> {
        let mut text = String::new();
        while let Some((offset, c)) = self.chars.next() {
            match c {
                '"' => {
                    let span = self.source.span(start..offset + 1);
                    text.shrink_to_fit();
                    return Some(Token::Word(Word::with_value(span, text)));
                }
                '\\' => match self.chars.next() {
                    Some((_, '"')) => text.push('"'),
                    Some((_, other)) => text.extend(['\\', other]),
                    None => {}
                },
                _ => text.push(c),
            }
        }
        self.cx.error(
            self.source
                .span(start..start + 1)
                .problem("this quote is never closed"),
        );
        None
    }

    fn bare(&mut self, start: usize) -> Token {
        let mut end = self.skip_while(|c| !c.is_whitespace() && c != '#');
        match &self.source.text[start..end] {
            "{" => return Token::Open(self.source.span(start..end)),
            "}" => return Token::Close(self.source.span(start..end)),
            // Report the missing space, but go on as if it were there. Otherwise every later brace
            // would be an error too.
            word if word.ends_with('{') && !word.ends_with("{{") => {
                end -= 1;
                let brace = self.source.span(end..end + 1);
                self.cx.error(brace.problem("put a space before `{`"));
                self.pending_brace = Some(brace);
            }
            _ => {}
        }
        Token::Word(Word::new(self.source.span(start..end)))
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        if let Some(brace) = self.pending_brace.take() {
            return Some(Token::Open(brace));
        }
        loop {
            match self.chars.next()? {
                (_, '\n') => return Some(Token::LineEnd),
                (_, '#') => _ = self.skip_while(|c| c != '\n'),
                (start, '"') => return self.quoted(start),
                (_, c) if c.is_whitespace() => {}
                (start, _) => return Some(self.bare(start)),
            }
        }
    }
}
