//! Splits a Go template into text and the words of its actions.

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Text(&'a str),
    /// A field, a function, a keyword, a number, or one of `(`, `)` and `|`.
    Word(&'a str),
    Quoted(String),
    /// `}}`
    Close,
}

pub fn tokens(mut rest: &str) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    while let Some((text, action)) = rest.split_once("{{") {
        // `{{- ` removes the white space before it, and `-}}` the white space after it.
        if let Some(action) = action.strip_prefix("- ") {
            tokens.push(Token::Text(text.trim_end()));
            rest = action;
        } else {
            tokens.push(Token::Text(text));
            rest = action;
        }
        let first = tokens.len();
        rest = loop {
            rest = rest.trim_start();
            if let Some(after) = rest.strip_prefix("}}") {
                break after;
            }
            if let Some(after) = rest.strip_prefix("-}}") {
                break after.trim_start();
            }
            if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment
                    .split_once("*/")
                    .ok_or("a comment in the template is never closed")?
                    .1;
                continue;
            }
            let (token, after) = action_token(rest)?;
            tokens.push(token);
            rest = after;
        };
        if tokens.len() > first {
            tokens.push(Token::Close);
        }
    }
    tokens.push(Token::Text(rest));
    tokens.retain(|token| *token != Token::Text(""));
    Ok(tokens)
}

fn action_token(text: &str) -> Result<(Token<'_>, &str), String> {
    let length = match text.chars().next().ok_or("`{{` is never closed")? {
        quote @ ('"' | '`') => {
            let (inside, after) = text[1..]
                .split_once(quote)
                .ok_or("a string in the template is never closed")?;
            if quote == '"' && inside.contains('\\') {
                return Err(
                    "escapes in a template's strings are not supported: use a `raw` string".into(),
                );
            }
            return Ok((Token::Quoted(inside.into()), after));
        }
        '(' | ')' | '|' | '}' => 1,
        _ => text
            .find(|c: char| c.is_whitespace() || "()|}".contains(c))
            .unwrap_or(text.len()),
    };
    let (word, after) = text.split_at(length);
    Ok((Token::Word(word), after))
}
