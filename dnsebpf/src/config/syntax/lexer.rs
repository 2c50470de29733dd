//! Splits Corefile text into words, braces and line ends.

use std::iter::Peekable;
use std::str::CharIndices;
use std::sync::Arc;

use super::Word;
use crate::config::context::Context;
use crate::config::source::{Source, Span};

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
    /// Whether the text's braces pair up as they are written, once that has been worked out.
    is_balanced: Option<bool>,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a Arc<Source>, cx: &'a Context<'a>) -> Self {
        Self {
            source,
            cx,
            chars: source.text.char_indices().peekable(),
            pending_brace: None,
            is_balanced: None,
        }
    }

    /// Whether the braces that stand alone pair up.
    pub fn has_paired_braces(source: &'a Arc<Source>, cx: &'a Context<'a>) -> bool {
        let mut lexer = Self::new(source, cx);
        lexer.is_balanced = Some(true);
        let depth = lexer.try_fold(0_usize, |depth, token| match token {
            Token::Open(_) => Some(depth + 1),
            Token::Close(_) => depth.checked_sub(1),
            Token::Word(_) | Token::LineEnd => Some(depth),
        });
        depth == Some(0)
    }

    /// Whether nothing is left but white space and comments.
    pub fn is_at_end(&mut self) -> bool {
        let offset = self.skip_while(|_| false);
        let mut rest = self.source.text[offset..].trim_start();
        while let Some(comment) = rest.strip_prefix('#') {
            rest = comment.split_once('\n').unwrap_or_default().1.trim_start();
        }
        rest.is_empty()
    }

    /// A regular expression may end with `{`, but then no `}` is left over.
    fn lacks_a_brace(&mut self) -> bool {
        let (source, cx) = (self.source, self.cx);
        let check = || Self::has_paired_braces(source, cx);
        !*self.is_balanced.get_or_insert_with(check)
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
        let source = self.source;
        match &source.text[start..end] {
            "{" => return Token::Open(self.source.span(start..end)),
            "}" => return Token::Close(self.source.span(start..end)),
            // Report the missing space, but go on as if it were there. Otherwise every later brace
            // would be an error too.
            word if word.ends_with('{') && !word.ends_with("{{") && self.lacks_a_brace() => {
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
