use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::config::LabelSelector;

type Labels = std::collections::BTreeMap<String, String>;

const KEYS: [&str; 4] = ["app", "in", "example.com/Tier", "a_b.c-d"];
const VALUES: [&str; 5] = ["", "web", "notin", "7", "012"];
const OPERATORS: [&str; 9] = ["", "!", "=", "==", "!=", "in", "notin", ">", "<"];

#[derive(Clone, Debug)]
struct Term {
    key: &'static str,
    operator: &'static str,
    values: Vec<&'static str>,
}

impl Term {
    fn text(&self, space: &str) -> String {
        let (key, operator, values) = (self.key, self.operator, &self.values);
        match operator {
            "" | "!" => format!("{operator}{space}{key}"),
            "in" | "notin" => {
                let list = values.join(&format!("{space},{space}"));
                format!("{key} {operator}{space}({space}{list})")
            }
            ">" | "<" => format!("{key}{space}{operator}{space}7"),
            _ => format!("{key}{space}{operator}{space}{}", values[0]),
        }
    }

    fn holds(&self, labels: &Labels) -> bool {
        let value = labels.get(self.key).map(String::as_str);
        let is_listed = value.is_some_and(|value| self.values.contains(&value));
        match self.operator {
            "" => value.is_some(),
            "!" => value.is_none(),
            "=" | "==" => value == Some(self.values[0]),
            "!=" => value != Some(self.values[0]),
            "in" => is_listed,
            "notin" => !is_listed,
            ">" => value == Some("012"),
            _ => false,
        }
    }
}

fn terms() -> impl Strategy<Value = Vec<Term>> {
    let values = prop::collection::vec(select(&VALUES[..]), 1..3);
    let term = (select(&KEYS[..]), select(&OPERATORS[..]), values);
    let term = term.prop_map(|(key, operator, values)| Term {
        key,
        operator,
        values,
    });
    prop::collection::vec(term, 1..4)
}

fn labels() -> impl Strategy<Value = Labels> {
    let text = |texts: &'static [&'static str]| select(texts).prop_map(String::from);
    prop::collection::btree_map(text(&KEYS), text(&VALUES), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_selector_matches_if_all_its_terms_hold_however_it_is_spaced(
        terms in terms(),
        labels in labels(),
        space in select(&["", " ", "\t\n"][..]),
    ) {
        let texts = Vec::from_iter(terms.iter().map(|term| term.text(space)));
        let selector: LabelSelector = texts.join(&format!(",{space}")).parse().unwrap();
        prop_assert_eq!(selector.matches(&labels), terms.iter().all(|term| term.holds(&labels)));
    }

    #[test]
    fn any_text_is_refused_in_one_line_or_reads_back_the_same(
        text in "([a-c1/.=!(),<> é\u{0}\u{1b}\n-]| in | notin ){0,12}",
    ) {
        match text.parse::<LabelSelector>() {
            Ok(selector) => prop_assert_eq!(selector.to_string().parse(), Ok(selector)),
            Err(error) => prop_assert!(!error.contains(char::is_control), "{error}"),
        }
    }
}

#[test]
fn each_fault_is_named() {
    let long = format!("app={}", "a".repeat(64));
    for (text, fault) in [
        (" ", "it is empty"),
        ("app: web", r#"the key "app:" must be"#),
        ("app web", r#"after "app", but found "web""#),
        ("app=web,", "expected a label's key, but the selector ends"),
        ("app=web tier=1", r#"`,` or the end, but found "tier""#),
        ("!app=web", r#"`,` or the end, but found "=""#),
        ("app in web", "expected `(`"),
        ("app in (web", "expected `,` or `)`, but the selector ends"),
        ("app='web'", r#"the value "'web'" must be"#),
        (&long, "at most 63"),
        ("Example.com/app", "a domain name in lower case"),
        ("a/b/c", r#"the key "a/b/c" must be"#),
        ("tier>one", r#"a whole number, but found "one""#),
    ] {
        let error = text.parse::<LabelSelector>().unwrap_err();
        assert!(error.contains(fault), "{text}: {error}");
    }
}
