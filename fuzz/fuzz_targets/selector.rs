//! Takes selectors through the policy model, from an object's JSON to a pod's verdict.
//!
//! The input's first line is a row of dice. They pick a language and some labels, and then make a
//! valid selector whose meaning is known. The rest of the input is any text, read in that language.

#![no_main]

#[path = "../../dnsebpf/src/config/label_selector.rs"]
mod label_selector;

use dnsebpf_fuzz::cluster::{CALICO_PLACES, Cluster, OBJECT_PLACES};
use dnsebpf_fuzz::policy::Labels;
use label_selector::LabelSelector;
use serde_json::{Value, json};

/// Most of these are words of some language too.
const KEYS: [&str; 7] = ["app", "a.b/c-d", "in", "notin", "has", "all", "contains"];
const VALUES: [&str; 7] = ["web", "", "we", "eb", "Web", "7", "10"];
/// How deep Calico's parentheses may go.
const MAX_DEPTH: usize = 16;
/// Longer selectors may be refused for their size.
const MAX_LEN: usize = 4096;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    let mut dice = Dice(lines.next().unwrap_or_default().iter());
    let text = String::from_utf8_lossy(lines.next().unwrap_or_default());
    if text.len() > MAX_LEN {
        return;
    }
    let check = dice.pick(&[calico, object, kubectl, cilium_filter, long]);
    let labels = KEYS.iter().filter_map(|&key| {
        let value = VALUES.get(dice.roll(VALUES.len() + 3))?;
        Some((key.to_owned(), (*value).to_owned()))
    });
    check(&labels.collect(), &mut dice, &text);
});

fn calico(labels: &Labels, dice: &mut Dice, text: &str) {
    let (made, holds) = disjunction(labels, dice, 0);
    for place in CALICO_PLACES {
        let matches = |text: &str| verdict(&place.holding(&text.into()), labels);
        if made.len() <= MAX_LEN {
            assert_eq!(matches(&made), Some(holds), "{made} at {place:?}");
        }
        let has_room = text.matches('(').count() < MAX_DEPTH;
        if let Some(holds) = matches(text).filter(|_| has_room && !text.trim().is_empty()) {
            assert_eq!(matches(&format!("!({text})")), Some(!holds), "{place:?}");
        }
    }
}

fn object(labels: &Labels, dice: &mut Dice, text: &str) {
    let (made, _) = requirements(dice);
    // Where a selector is null, its meaning is up to the field.
    let given = serde_json::from_str(text)
        .ok()
        .filter(|it| *it != Value::Null);
    for selector in [made].into_iter().chain(given) {
        for place in OBJECT_PLACES {
            let mut seen = labels.clone();
            if let Some(name) = place.bearer.namespace() {
                seen.insert("kubernetes.io/metadata.name".into(), name.into());
            }
            let mut has_special_key = false;
            let expected = reference(&selector, &mut |mut key| {
                if place.is_cilium() {
                    key = (key.strip_prefix("k8s:").or(key.strip_prefix("any:"))).unwrap_or(key);
                    has_special_key |= key.contains(':') || key.starts_with("io.");
                }
                seen.get(key).cloned()
            });
            let found = verdict(&place.holding(&selector), labels);
            if !has_special_key {
                assert_eq!(found, expected, "{selector} at {place:?}");
            }
        }
    }
}

fn kubectl(labels: &Labels, dice: &mut Dice, text: &str) {
    let matches = |text: &str| Some(text.parse::<LabelSelector>().ok()?.matches(labels));
    let (as_object, made) = requirements(dice);
    let holds = reference(&as_object, &mut |key| labels.get(key).cloned()).unwrap();
    assert_eq!(matches(&made), Some(holds), "{made}");

    let (key, limit) = (dice.pick(&KEYS), dice.roll(12));
    let number = labels.get(key).and_then(|it| it.parse::<usize>().ok());
    for (sign, order) in [
        ('<', std::cmp::Ordering::Less),
        ('>', std::cmp::Ordering::Greater),
    ] {
        let holds = number.is_some_and(|it| it.cmp(&limit) == order);
        assert_eq!(matches(&format!("{key}{sign}{limit}")), Some(holds));
    }

    match text.parse::<LabelSelector>() {
        Ok(selector) => assert_eq!(selector.to_string().parse(), Ok(selector)),
        Err(why) => assert!(!why.is_empty(), "refused with no reason"),
    }
    let both = matches(text).map(|it| it && holds);
    assert_eq!(matches(&format!("{made},{text}")), both, "{made}");
}

/// Cilium's `labels` setting hides labels from selectors. It may only put a verdict in doubt.
fn cilium_filter(labels: &Labels, dice: &mut Dice, text: &str) {
    let (made, _) = requirements(dice);
    let place = OBJECT_PLACES.iter().find(|it| it.is_cilium()).unwrap();
    let mut cluster = place.holding(&made);
    let unfiltered = cluster.matches(Some(labels));
    cluster.cilium_settings.insert("labels".into(), text.into());
    let filtered = cluster.matches(Some(labels));
    assert!(filtered.is_none() || filtered == unfiltered, "{made}");
}

/// Repeats the text to nearly the most that Calico's parser is given, to try the stack.
fn long(labels: &Labels, _: &mut Dice, text: &str) {
    // Each try is slow, and longer texts would fill the corpus with them.
    if !(1..=3).contains(&text.len()) {
        return;
    }
    let text = text.repeat((120 << 10) / text.len());
    let _ = text.parse::<LabelSelector>();
    CALICO_PLACES[0].holding(&text.into()).matches(Some(labels));
}

/// Also checks that not knowing the labels can only put the verdict in doubt.
fn verdict(cluster: &Cluster, labels: &Labels) -> Option<bool> {
    let (known, blind) = (cluster.matches(Some(labels)), cluster.matches(None));
    assert!(blind.is_none() || blind == known, "a guess at the labels");
    known
}

/// What a label selector of Kubernetes comes to, or `None` if it is malformed.
/// As in Go, a field that is null is one that is absent.
fn reference(selector: &Value, label: &mut dyn FnMut(&str) -> Option<String>) -> Option<bool> {
    fn text(value: &Value) -> Option<&str> {
        value.as_str().or(value.as_null().map(|()| ""))
    }
    fn list(value: &Value) -> Option<&[Value]> {
        (value.as_array().map(Vec::as_slice)).or(value.as_null().map(|()| &[][..]))
    }
    fn only(value: &Value, known: &[&str]) -> Option<()> {
        let mut fields = value.as_object()?.iter();
        (fields.all(|(name, it)| it.is_null() || known.contains(&name.as_str()))).then_some(())
    }

    only(selector, &["matchLabels", "matchExpressions"])?;
    let mut holds = true;
    if !selector["matchLabels"].is_null() {
        for (key, value) in selector["matchLabels"].as_object()? {
            holds &= label(key).as_deref() == Some(text(value)?);
        }
    }
    for requirement in list(&selector["matchExpressions"])? {
        only(requirement, &["key", "operator", "values"])?;
        let values = list(&requirement["values"])?.iter().map(text);
        let values = values.collect::<Option<Vec<_>>>()?;
        let value = label(text(&requirement["key"])?);
        let is_listed = value.as_deref().is_some_and(|it| values.contains(&it));
        holds &= match (text(&requirement["operator"])?, values.len()) {
            ("In", 1..) => is_listed,
            ("NotIn", 1..) => !is_listed,
            ("Exists", 0) => value.is_some(),
            ("DoesNotExist", 0) => value.is_none(),
            _ => return None,
        };
    }
    Some(holds)
}

/// One label selector of Kubernetes, as an object and as text.
fn requirements(dice: &mut Dice) -> (Value, String) {
    let (mut texts, mut expressions, mut exact) = (Vec::new(), Vec::new(), Labels::new());
    for _ in 0..=dice.roll(4) {
        let (key, gap) = (dice.pick(&KEYS), dice.gap());
        // The text has no way to end a list with two empty values.
        let mut values = Vec::from_iter((0..=dice.roll(3)).map(|_| dice.pick(&VALUES)));
        values.dedup();
        let (first, set) = (values[0], values.join(&format!(",{gap}")));
        let equals = dice.pick(&["=", "=="]);
        let (text, operator, count) = match dice.roll(6) {
            0 => (key.to_owned(), "Exists", 0),
            1 => (format!("!{gap}{key}"), "DoesNotExist", 0),
            2 => (format!("{key}{gap}{equals}{gap}{first}"), "In", 1),
            3 => (format!("{key}{gap}!={gap}{first}"), "NotIn", 1),
            4 => (format!("{key} in{gap}({set})"), "In", values.len()),
            _ => (format!("{key} notin{gap}({set})"), "NotIn", values.len()),
        };
        texts.push(text);
        if (operator, count) == ("In", 1) && !exact.contains_key(key) {
            exact.insert(key.into(), first.into());
        } else {
            expressions.push(json!({"key": key, "operator": operator, "values": values[..count]}));
        }
    }
    let object = json!({"matchLabels": exact, "matchExpressions": expressions});
    (object, texts.join(","))
}

/// An expression of Calico's, and what it comes to. Precedence alone groups its operands.
fn disjunction(labels: &Labels, dice: &mut Dice, depth: usize) -> (String, bool) {
    let (mut text, mut last) = operand(labels, dice, depth);
    let mut earlier = false;
    while let Some(joint) = dice.pick(&[None, Some("&&"), Some("||")]) {
        let (next, holds) = operand(labels, dice, depth);
        text += &[dice.gap(), joint, dice.gap(), &next].concat();
        (earlier, last) = match joint {
            "&&" => (earlier, last && holds),
            _ => (earlier || last, holds),
        };
    }
    (text, earlier || last)
}

fn operand(labels: &Labels, dice: &mut Dice, depth: usize) -> (String, bool) {
    let (negations, key, gap) = (dice.roll(3), dice.pick(&KEYS), dice.gap());
    let value = labels.get(key).map(String::as_str);
    let (text, holds) = match dice.roll(8) {
        0 => (format!("all({gap})"), true),
        1 => (format!("has({gap}{key}{gap})"), value.is_some()),
        2 | 3 if depth < MAX_DEPTH => {
            let (inner, holds) = disjunction(labels, dice, depth + 1);
            (format!("({gap}{inner}{gap})"), holds)
        }
        4 => {
            let set = Vec::from_iter((0..dice.roll(4)).map(|_| dice.pick(&VALUES)));
            let is_listed = value.is_some_and(|it| set.contains(&it));
            let (operator, holds) = dice.pick(&[("in", is_listed), ("not in", !is_listed)]);
            let set = Vec::from_iter(set.iter().map(|it| format!("'{it}'"))).join(",");
            (format!("{key} {operator}{gap}{{{set}}}"), holds)
        }
        _ => {
            let (part, quote) = (dice.pick(&VALUES), dice.pick(&['\'', '"']));
            let (operator, holds) = dice.pick(&[
                ("==", value == Some(part)),
                ("!=", value != Some(part)),
                (" contains", value.is_some_and(|it| it.contains(part))),
                (" starts with", value.is_some_and(|it| it.starts_with(part))),
                (" ends with", value.is_some_and(|it| it.ends_with(part))),
            ]);
            (
                format!("{key}{gap}{operator}{gap}{quote}{part}{quote}"),
                holds,
            )
        }
    };
    ("!".repeat(negations) + &text, holds ^ (negations == 1))
}

/// Each byte is one roll. With none left, every roll is 0, which ends whatever is being made.
struct Dice<'a>(std::slice::Iter<'a, u8>);

impl Dice<'_> {
    fn roll(&mut self, sides: usize) -> usize {
        self.0.next().map_or(0, |&byte| usize::from(byte) % sides)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())]
    }

    fn gap(&mut self) -> &'static str {
        self.pick(&["", " ", "\t "])
    }
}
