//! Expands a template for one query.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;

use hickory_proto::rr::{DNSClass, RecordType};

use super::parse::{Expression, Field, Function, Part};
use crate::config::{Pattern, Zone};

const MAX_OUTPUT_BYTES: usize = 16_384;

/// The facts about a query that a template can refer to.
pub struct TemplateData<'a> {
    /// The query's name, in lower case and with the final dot.
    pub name: &'a str,
    pub zone: &'a Zone,
    pub class: u16,
    pub record_type: u16,
    pub message_id: u16,
    pub remote: IpAddr,
    pub pattern: &'a Pattern,
    pub groups: &'a [&'a str],
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Text(String),
    Number(u64),
    Bool(bool),
}

impl Value {
    fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::Number(number) => *number != 0,
            Self::Bool(value) => *value,
        }
    }

    fn compare(&self, other: &Self) -> Result<Ordering, String> {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => Ok(a.cmp(b)),
            (Self::Number(a), Self::Number(b)) => Ok(a.cmp(b)),
            (Self::Bool(a), Self::Bool(b)) => Ok(a.cmp(b)),
            _ => Err(format!("cannot compare {self:?} with {other:?}")),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Bool(value) => value.fmt(f),
        }
    }
}

impl TemplateData<'_> {
    pub(super) fn write(&self, parts: &[Part], output: &mut String) -> Result<(), String> {
        for part in parts {
            match part {
                Part::Text(text) => output.push_str(text),
                Part::Print(expression) => output.push_str(&self.value(expression)?.to_string()),
                Part::If {
                    condition,
                    then,
                    otherwise,
                } => {
                    let is_true = self.value(condition)?.is_true();
                    let branch = if is_true { then } else { otherwise };
                    self.write(branch, output)?;
                }
            }
            if output.len() > MAX_OUTPUT_BYTES {
                return Err(format!("it gives more than {MAX_OUTPUT_BYTES} bytes"));
            }
        }
        Ok(())
    }

    fn value(&self, expression: &Expression) -> Result<Value, String> {
        match expression {
            Expression::Text(text) => Ok(Value::Text(text.clone())),
            Expression::Number(number) => Ok(Value::Number(*number)),
            Expression::Field(field) => Ok(self.field(*field)),
            Expression::Group(key) => {
                let key = self.value(key)?.to_string();
                let index = key.parse().ok().or_else(|| self.pattern.group_index(&key));
                let group = index.and_then(|index| self.groups.get(index));
                Ok(Value::Text(
                    group
                        .ok_or_else(|| format!("the match has no group `{key}`"))?
                        .to_string(),
                ))
            }
            // As in Go, `and` and `or` return the first argument that decides the result, and do
            // not evaluate the rest.
            Expression::Call(function @ (Function::And | Function::Or), arguments) => {
                let mut last = Value::Bool(false);
                for argument in arguments {
                    last = self.value(argument)?;
                    if last.is_true() == (*function == Function::Or) {
                        break;
                    }
                }
                Ok(last)
            }
            Expression::Call(function, arguments) => {
                let values: Result<Vec<Value>, String> = arguments
                    .iter()
                    .map(|argument| self.value(argument))
                    .collect();
                call(*function, &values?)
            }
        }
    }

    fn field(&self, field: Field) -> Value {
        Value::Text(match field {
            Field::Name => self.name.into(),
            Field::Zone => self.zone.to_string(),
            Field::Class => DNSClass::from(self.class).to_string(),
            Field::Type => RecordType::from(self.record_type).to_string(),
            Field::Regex => self.pattern.as_str().into(),
            Field::Remote => self.remote.to_string(),
            Field::ClassNumber => return Value::Number(self.class.into()),
            Field::TypeNumber => return Value::Number(self.record_type.into()),
            Field::MessageId => return Value::Number(self.message_id.into()),
        })
    }
}

fn call(function: Function, values: &[Value]) -> Result<Value, String> {
    use Value::{Bool, Number, Text};
    let slice = |text: &str, start: u64, end: u64| {
        let part = text
            .get(start as usize..end as usize)
            .map(|part| Text(part.into()));
        part.ok_or_else(|| format!("cannot slice `{text}` from {start} to {end}"))
    };
    Ok(match (function, values) {
        (Function::Eq, [first, others @ ..]) => Bool(others.contains(first)),
        (Function::Ne, [a, b]) => Bool(a.compare(b)?.is_ne()),
        (Function::Lt, [a, b]) => Bool(a.compare(b)?.is_lt()),
        (Function::Le, [a, b]) => Bool(a.compare(b)?.is_le()),
        (Function::Gt, [a, b]) => Bool(a.compare(b)?.is_gt()),
        (Function::Ge, [a, b]) => Bool(a.compare(b)?.is_ge()),
        (Function::Not, [value]) => Bool(!value.is_true()),
        (Function::Len, [Text(text)]) => Number(text.len() as u64),
        (Function::Slice, [Text(text), Number(start)]) => slice(text, *start, text.len() as u64)?,
        (Function::Slice, [Text(text), Number(start), Number(end)]) => slice(text, *start, *end)?,
        (Function::Printf, [Text(format), values @ ..]) => Text(printf(format, values)?),
        (Function::ParseInt, [Text(text), Number(base @ 2..=36), Number(bits @ 0..=64)]) => {
            let fits = |number: &u64| *bits == 0 || number.unbounded_shr(*bits as u32) == 0;
            let number = u64::from_str_radix(text, *base as u32).ok().filter(fits);
            Number(
                number.ok_or_else(|| {
                    format!("`{text}` is not a number of {bits} bits in base {base}")
                })?,
            )
        }
        _ => return Err(format!("{function:?} cannot take {values:?}")),
    })
}

pub(super) fn check_format(format: &str, value_count: usize) -> Result<(), String> {
    printf(format, &vec![Value::Number(0); value_count]).map(drop)
}

/// The part of Go's `printf` that we support: `%%`, and `%s`, `%v`, `%d`, `%x` and `%X` with an
/// optional width.
fn printf(format: &str, values: &[Value]) -> Result<String, String> {
    let mismatch = || format!("`{format}` does not have one verb for each value");
    let mut values = values.iter();
    let mut output = String::new();
    let mut rest = format;
    while let Some((text, spec)) = rest.split_once('%') {
        output.push_str(text);
        let (width, after) = spec.split_at(
            spec.find(|c: char| !c.is_ascii_digit())
                .ok_or_else(mismatch)?,
        );
        let mut chars = after.chars();
        let verb = chars.next();
        rest = chars.as_str();
        if verb == Some('%') {
            output.push('%');
            continue;
        }
        let formatted = match (verb, values.next().ok_or_else(mismatch)?) {
            (Some('s' | 'v'), value) | (Some('d'), value @ Value::Number(_)) => value.to_string(),
            (Some('x'), Value::Number(number)) => format!("{number:x}"),
            (Some('X'), Value::Number(number)) => format!("{number:X}"),
            _ => {
                return Err(format!(
                    "in `{format}`, only %s and %v, and for numbers %d, %x and %X, are supported"
                ));
            }
        };
        let fill = if width.starts_with('0') { "0" } else { " " };
        let width = usize::from(width.parse::<u8>().unwrap_or(0));
        output += &fill.repeat(width.saturating_sub(formatted.len()));
        output += &formatted;
    }
    if values.next().is_some() {
        Err(mismatch())
    } else {
        Ok(output + rest)
    }
}
