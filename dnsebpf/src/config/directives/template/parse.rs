//! Reads the part of Go's text/template language that records need, and refuses the rest.

use std::iter::Peekable;

use super::tokens::{Token, tokens};
use crate::config::memory::ALLOCATION;
use crate::config::values::choice;

const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Text(String),
    Print(Expression),
    If {
        condition: Expression,
        then: Vec<Part>,
        otherwise: Vec<Part>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    Text(String),
    Number(u64),
    Field(Field),
    /// `.Group.NAME`, `index .Group NAME` or `index .Match N`
    Group(Box<Expression>),
    Call(Function, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Name,
    Zone,
    Class,
    Type,
    Regex,
    Remote,
    ClassNumber,
    TypeNumber,
    MessageId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    And,
    Eq,
    Ge,
    Gt,
    Le,
    Len,
    Lt,
    Ne,
    Not,
    Or,
    ParseInt,
    Printf,
    Slice,
}

const FIELDS: &[(&str, Field)] = &[
    (".Class", Field::Class),
    (".Message.Id", Field::MessageId),
    (".Name", Field::Name),
    (".Question.Name", Field::Name),
    (".Question.Qclass", Field::ClassNumber),
    (".Question.Qtype", Field::TypeNumber),
    (".Regex", Field::Regex),
    (".Remote", Field::Remote),
    (".Type", Field::Type),
    (".Zone", Field::Zone),
];

/// Each function, with the minimum and maximum number of its arguments.
const FUNCTIONS: &[(&str, (Function, usize, usize))] = &[
    ("and", (Function::And, 1, usize::MAX)),
    ("eq", (Function::Eq, 2, usize::MAX)),
    ("ge", (Function::Ge, 2, 2)),
    ("gt", (Function::Gt, 2, 2)),
    ("le", (Function::Le, 2, 2)),
    ("len", (Function::Len, 1, 1)),
    ("lt", (Function::Lt, 2, 2)),
    ("ne", (Function::Ne, 2, 2)),
    ("not", (Function::Not, 1, 1)),
    ("or", (Function::Or, 1, usize::MAX)),
    ("parseInt", (Function::ParseInt, 3, 3)),
    ("printf", (Function::Printf, 1, usize::MAX)),
    ("slice", (Function::Slice, 2, 3)),
];

/// The fields and named groups that a template refers to.
#[derive(Default)]
pub struct Reads {
    pub fields: Vec<Field>,
    pub groups: Vec<String>,
}

pub fn parse(text: &str) -> Result<(Vec<Part>, Reads), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("the template is longer than {MAX_BYTES} bytes"));
    }
    let mut parser = Parser {
        tokens: tokens(text)?.into_iter().peekable(),
        reads: Reads::default(),
    };
    let parts = parser.parts(0)?;
    match parser.tokens.next() {
        Some(_) => Err("`else` or `end` has no `if`".into()),
        None => Ok((parts, parser.reads)),
    }
}

/// The bytes that a syntax tree takes, apart from its text.
pub fn memory(parts: &Vec<Part>) -> usize {
    fn of_expression(expression: &Expression) -> usize {
        match expression {
            Expression::Number(_) | Expression::Field(_) => 0,
            Expression::Text(_) => ALLOCATION,
            Expression::Group(key) => 4 * ALLOCATION + of_expression(key),
            Expression::Call(_, arguments) => {
                let list = ALLOCATION + arguments.capacity() * size_of::<Expression>();
                list + arguments.iter().map(of_expression).sum::<usize>()
            }
        }
    }
    let of_part = |part: &Part| match part {
        Part::Text(_) => ALLOCATION,
        Part::Print(expression) => of_expression(expression),
        Part::If {
            condition,
            then,
            otherwise,
        } => of_expression(condition) + memory(then) + memory(otherwise),
    };
    ALLOCATION + parts.capacity() * size_of::<Part>() + parts.iter().map(of_part).sum::<usize>()
}

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<Token<'a>>>,
    reads: Reads,
}

impl<'a> Parser<'a> {
    fn take(&mut self, word: &'a str) -> bool {
        self.tokens.next_if_eq(&Token::Word(word)).is_some()
    }

    fn close(&mut self) -> Result<(), String> {
        if self.tokens.next_if_eq(&Token::Close).is_none() {
            return Err("the template has too much before a `}}`".into());
        }
        Ok(())
    }

    /// Reads up to an `else`, an `end` or the end of the text.
    fn parts(&mut self, depth: usize) -> Result<Vec<Part>, String> {
        let mut parts = Vec::new();
        loop {
            parts.push(match self.tokens.peek() {
                None | Some(Token::Word("else" | "end")) => {
                    parts.shrink_to_fit();
                    return Ok(parts);
                }
                Some(&Token::Text(text)) => {
                    self.tokens.next();
                    Part::Text(text.into())
                }
                Some(Token::Word("if")) => {
                    self.tokens.next();
                    self.conditional(depth + 1)?
                }
                Some(_) => Part::Print(self.action(depth)?),
            });
        }
    }

    fn conditional(&mut self, depth: usize) -> Result<Part, String> {
        let condition = self.action(depth)?;
        let then = self.parts(depth)?;
        let mut otherwise = Vec::new();
        if self.take("else") {
            if self.take("if") {
                otherwise.push(self.conditional(depth + 1)?);
                return Ok(Part::If {
                    condition,
                    then,
                    otherwise,
                });
            }
            self.close()?;
            otherwise = self.parts(depth)?;
        }
        if !self.take("end") {
            return Err("`if` has no `end`".into());
        }
        self.close()?;
        Ok(Part::If {
            condition,
            then,
            otherwise,
        })
    }

    fn action(&mut self, depth: usize) -> Result<Expression, String> {
        let expression = self.pipeline(depth)?;
        self.close()?;
        Ok(expression)
    }

    fn pipeline(&mut self, mut depth: usize) -> Result<Expression, String> {
        let mut value = self.command(None, depth)?;
        while self.take("|") {
            depth += 1;
            value = self.command(Some(value), depth)?;
        }
        Ok(value)
    }

    /// Parses a function call or a single value. `piped` is the value before a `|`, which becomes
    /// the call's last argument.
    fn command(&mut self, piped: Option<Expression>, depth: usize) -> Result<Expression, String> {
        if depth > MAX_NESTING {
            return Err(format!("the template nests deeper than {MAX_NESTING}"));
        }
        let name = match self.tokens.peek() {
            Some(&Token::Word(name)) if name.starts_with(char::is_alphabetic) => name,
            _ if piped.is_some() => return Err("a function must follow `|`".into()),
            _ => return self.operand(depth),
        };
        self.tokens.next();
        if name == "index" {
            if !self.take(".Match") && !self.take(".Group") {
                return Err("`index` takes .Match or .Group".into());
            }
            let key = match piped {
                Some(key) => key,
                None => self.operand(depth)?,
            };
            return Ok(Expression::Group(key.into()));
        }
        let (function, fewest, most) = choice(FUNCTIONS)(name)
            .map_err(|error| format!("not supported in a template: {error}, index, if"))?;
        let mut arguments = Vec::new();
        while !matches!(
            self.tokens.peek(),
            None | Some(Token::Close | Token::Word(")" | "|"))
        ) {
            arguments.push(self.operand(depth)?);
        }
        arguments.extend(piped);
        if !(fewest..=most).contains(&arguments.len()) {
            return Err(format!(
                "`{name}` cannot take {} arguments",
                arguments.len()
            ));
        }
        if let (Function::Printf, [Expression::Text(format), values @ ..]) =
            (function, arguments.as_slice())
        {
            super::render::check_format(format, values.len())?;
        }
        Ok(Expression::Call(function, arguments))
    }

    fn operand(&mut self, depth: usize) -> Result<Expression, String> {
        let word = match self.tokens.next() {
            Some(Token::Quoted(text)) => return Ok(Expression::Text(text)),
            Some(Token::Word(word)) => word,
            _ => return Err("a value is missing in the template".into()),
        };
        if word == "(" {
            let inner = self.pipeline(depth + 1)?;
            return if self.take(")") {
                Ok(inner)
            } else {
                Err("`(` is never closed in the template".into())
            };
        }
        if let Some(name) = word.strip_prefix(".Group.") {
            self.reads.groups.push(name.into());
            return Ok(Expression::Group(Expression::Text(name.into()).into()));
        }
        if let Ok(number) = word.parse() {
            return Ok(Expression::Number(number));
        }
        let field = choice(FIELDS)(word)
            .map_err(|error| format!("not supported in a template: {error}, .Group.NAME"))?;
        self.reads.fields.push(field);
        Ok(Expression::Field(field))
    }
}
