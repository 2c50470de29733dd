//! Calico's selector language.
//!
//! ```text
//! or      = and { "||" and }
//! and     = operand { "&&" operand }
//! operand = { "!" } ( "(" or ")" | "all()" | "global()" | "has(" key ")" | key test )
//! test    = ( "==" | "!=" | "contains" | "starts with" | "ends with" ) text
//!         | [ "not" ] "in" "{" [ text { "," text } ] "}"
//! ```

use crate::policy::condition::{Comparison, Condition};
use crate::policy::json::{Read, shortened};

/// Bounds the recursion here, and wherever the condition is used.
const MAX_DEPTH: usize = 16;

/// What a selector's words mean, which depends on the field that it is in.
pub struct Vocabulary {
    pub compare: fn(&str, Comparison) -> Condition,
    pub all: Condition,
    pub global: Condition,
}

pub fn parse(text: &str, vocabulary: &Vocabulary) -> Read<Condition> {
    let mut parser = Parser {
        rest: text,
        vocabulary,
    };
    if parser.is_at_end() {
        return Ok(vocabulary.all.clone());
    }
    let condition = parser.or(0).filter(|_| parser.is_at_end());
    condition.ok_or_else(|| format!("the selector `{}` is not understood", shortened(text)))
}

struct Parser<'a> {
    rest: &'a str,
    vocabulary: &'a Vocabulary,
}

fn is_in_key(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_./-".contains(character)
}

impl<'a> Parser<'a> {
    fn or(&mut self, depth: usize) -> Option<Condition> {
        let mut parts = vec![self.and(depth)?];
        while self.takes("||") {
            parts.push(self.and(depth)?);
        }
        Some(Condition::any(parts))
    }

    fn and(&mut self, depth: usize) -> Option<Condition> {
        let mut parts = vec![self.operand(depth)?];
        while self.takes("&&") {
            parts.push(self.operand(depth)?);
        }
        Some(Condition::all(parts))
    }

    fn operand(&mut self, depth: usize) -> Option<Condition> {
        let mut is_negated = false;
        while self.takes("!") {
            is_negated = !is_negated;
        }
        let enclosed = if self.takes("(") {
            (depth < MAX_DEPTH).then(|| self.or(depth + 1))??
        } else if self.takes("all(") {
            self.vocabulary.all.clone()
        } else if self.takes("global(") {
            self.vocabulary.global.clone()
        } else if self.takes("has(") {
            (self.vocabulary.compare)(self.key()?, Comparison::Exists)
        } else {
            let test = self.test()?;
            return Some(if is_negated { !test } else { test });
        };
        self.expect(")")?;
        Some(if is_negated { !enclosed } else { enclosed })
    }

    fn test(&mut self) -> Option<Condition> {
        let key = self.key()?;
        let (is_negated, comparison) = if self.takes("==") {
            (false, Comparison::In(vec![self.text()?]))
        } else if self.takes("!=") {
            (true, Comparison::In(vec![self.text()?]))
        } else if self.takes("contains") {
            (false, Comparison::Contains(self.text()?))
        } else if self.takes("starts") {
            self.expect("with")?;
            (false, Comparison::StartsWith(self.text()?))
        } else if self.takes("ends") {
            self.expect("with")?;
            (false, Comparison::EndsWith(self.text()?))
        } else {
            let is_negated = self.takes("not");
            self.expect("in")?;
            (is_negated, Comparison::In(self.set()?))
        };
        let test = (self.vocabulary.compare)(key, comparison);
        Some(if is_negated { !test } else { test })
    }

    fn set(&mut self) -> Option<Vec<String>> {
        self.expect("{")?;
        let mut values = Vec::new();
        while !self.takes("}") {
            values.push(self.text()?);
            if !self.takes(",") {
                return self.expect("}").map(|()| values);
            }
        }
        Some(values)
    }

    fn key(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let end = self
            .rest
            .find(|it| !is_in_key(it))
            .unwrap_or(self.rest.len());
        let (key, rest) = self.rest.split_at(end);
        self.rest = rest;
        (!key.is_empty()).then_some(key)
    }

    /// There are no escapes.
    fn text(&mut self) -> Option<String> {
        let quote = ["'", "\""].into_iter().find(|quote| self.takes(quote))?;
        let (text, rest) = self.rest.split_once(quote)?;
        self.rest = rest;
        Some(text.to_owned())
    }

    fn takes(&mut self, token: &str) -> bool {
        self.skip_blanks();
        let rest = self.rest.strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.takes(token).then_some(())
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_blanks();
        self.rest.is_empty()
    }

    /// Calico takes a line break for an error.
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Parses for an endpoint that has only the labels `app: web` and `a.b/c-d: ""`.
    fn matches(text: &str) -> Option<bool> {
        let vocabulary = Vocabulary {
            compare: |key, comparison| {
                let value = [("app", "web"), ("a.b/c-d", "")]
                    .into_iter()
                    .find(|it| it.0 == key);
                comparison.holds_for(value.map(|it| it.1)).into()
            },
            all: Condition::Always,
            global: Condition::Never,
        };
        parse(text, &vocabulary).ok().map(|it| it.is_always())
    }

    #[test]
    fn every_operator_has_its_meaning() {
        let holding = [
            "",
            " \t",
            "all()",
            "all( )",
            "app == 'web'",
            "app==\"web\"",
            "app != 'db'",
            "missing != 'x'",
            "has(app)",
            "has( a.b/c-d )",
            "!has(missing)",
            "!!has(app)",
            "! global()",
            "a.b/c-d == ''",
            "app in {'db', 'web'}",
            "app in {'web',}",
            "app not in {}",
            "missing not in {'x'}",
            "app contains 'e'",
            "app starts with 'we'",
            "app ends  with 'eb'",
            "has != \"it's\"",
        ];
        for text in holding {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        let failing = [
            "app == 'Web'",
            "missing == ''",
            "app in {}",
            "app not in {'web'}",
            "missing contains ''",
            "app starts with 'eb'",
            "app ends with 'we'",
            "!app == 'web'",
            "all == 'x'",
        ];
        for text in failing {
            assert_eq!(matches(text), Some(false), "{text}");
        }
    }

    #[test]
    fn not_binds_tighter_than_and_and_that_than_or() {
        assert_eq!(matches("has(app) || has(x) && has(y)"), Some(true));
        assert_eq!(matches("(has(app) || has(x)) && has(y)"), Some(false));
        assert_eq!(matches("!has(app) && has(x)"), Some(false));
        assert_eq!(matches("!(has(app) && has(x))"), Some(true));
    }

    #[test]
    fn what_calico_refuses_is_refused() {
        let refused = [
            "app",
            "app = 'web'",
            "app == web",
            "app == 'web",
            "app == 'web' &&",
            "(all()",
            "all())",
            "()",
            "has()",
            "has(a b)",
            "app in {'a' 'b'}",
            "app in {,}",
            "app in 'a'",
            "app starts 'w'",
            "all() & all()",
            "all()\n",
            "é == 'x'",
        ];
        for text in refused {
            assert_eq!(matches(text), None, "{text}");
        }
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| format!("{}all(){}", "(".repeat(depth), ")".repeat(depth));
        assert_eq!(matches(&nested(MAX_DEPTH)), Some(true));
        assert_eq!(matches(&nested(MAX_DEPTH + 1)), None);
        assert_eq!(matches(&nested(100_000)), None);
        assert_eq!(
            matches(&format!("{}all()", "!".repeat(100_001))),
            Some(false)
        );
    }

    const WORDS: [&str; 20] = [
        "(",
        ")",
        "!",
        "&&",
        "||",
        " ",
        "app",
        "==",
        "!=",
        "'web'",
        "\"",
        "has(",
        "all()",
        " in ",
        "not",
        "{",
        "}",
        ",",
        " starts with ",
        "é",
    ];

    /// With what it comes to.
    fn expression() -> impl Strategy<Value = (String, bool)> {
        let tests = [
            ("has(app)", true),
            ("app != 'web'", false),
            ("x not in {'a'}", true),
            ("global()", false),
        ];
        let test = select(tests.to_vec()).prop_map(|(text, holds)| (text.to_owned(), holds));
        test.prop_recursive(6, 40, 2, |part| {
            (part.clone(), part, 0..3).prop_map(|((a, x), (b, y), operator)| match operator {
                0 => (format!("({a} && {b})"), x && y),
                1 => (format!("({a}||{b})"), x || y),
                _ => (format!("!{a}"), !x),
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_expression_comes_to_what_its_parts_do((text, holds) in expression()) {
            prop_assert_eq!(matches(&text), Some(holds));
        }

        #[test]
        fn any_text_is_refused_or_can_be_negated(words in prop::collection::vec(select(&WORDS[..]), 1..12)) {
            let text = words.concat();
            if let Some(holds) = matches(&text).filter(|_| !text.trim().is_empty()) {
                prop_assert_eq!(matches(&format!("!({text})")), Some(!holds));
            }
        }
    }
}
