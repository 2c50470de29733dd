//! Splits the API's JSON into objects as it arrives, so that no list or page is ever held whole.

use anyhow::{Result, ensure};

/// The most that the API takes in one request.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
/// Once parsed, a value takes far more room than its text, so values are counted too. An
/// EndpointSlice with the most endpoints that the API allows has about 20,000.
pub const MAX_OBJECT_VALUES: usize = 50_000;
/// serde_json refuses more than 128, and a custom resource may nest as deep as it likes.
const MAX_OBJECT_DEPTH: usize = 100;
const MAX_ENVELOPE_BYTES: usize = 64 << 10;

/// One of a list's objects, or one of a watch's events.
#[derive(Default)]
pub struct Item {
    pub json: Vec<u8>,
    /// Whether it is over a limit. `json` is then still valid, but lacks all that is nested
    /// deeper than the object's name, and may have only the first fields.
    pub is_truncated: bool,
    is_closed: bool,
    /// How many brackets are open around the object's name.
    name_depth: usize,
    depth: usize,
    values: usize,
    last_comma: usize,
}

pub struct Splitter {
    /// How many brackets are open around an item.
    item_depth: usize,
    name_depth: usize,
    depth: usize,
    strings: Strings,
    /// Whether an object that opens at `item_depth` is an item.
    is_among_items: bool,
    item: Option<Item>,
    envelope: Vec<u8>,
}

impl Splitter {
    /// For `{"metadata": {...}, "items": [ITEM, ITEM]}`.
    pub fn of_list() -> Self {
        Self::new(2, 2)
    }

    /// For `ITEM ITEM ...`.
    pub fn of_watch() -> Self {
        Self::new(0, 3)
    }

    fn new(item_depth: usize, name_depth: usize) -> Self {
        Self {
            item_depth,
            name_depth,
            depth: 0,
            strings: Strings::default(),
            is_among_items: item_depth == 0,
            item: None,
            envelope: Vec::new(),
        }
    }

    /// Consumes `input` up to the end of the next item, or else all of it.
    pub fn next_item(&mut self, input: &mut &[u8]) -> Result<Option<Item>> {
        while let [byte, rest @ ..] = *input {
            *input = rest;
            let (byte, depth_before) = (*byte, self.depth);
            let syntax = self.strings.outside(byte);
            match syntax {
                Some(b'{' | b'[') => self.depth += 1,
                Some(b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.is_among_items && depth_before == self.item_depth && syntax == Some(b'{') {
                self.item = Some(Item::new(self.name_depth));
            }
            if let Some(item) = &mut self.item {
                item.push(byte, syntax);
                if self.depth == self.item_depth {
                    return Ok(self.item.take());
                }
            } else if !self.is_among_items || self.depth < self.item_depth {
                self.is_among_items = self.depth == self.item_depth && syntax == Some(b'[');
                self.envelope.push(byte);
                let fits = self.envelope.len() <= MAX_ENVELOPE_BYTES;
                ensure!(fits, "the reply is not a list of objects");
            }
        }
        Ok(None)
    }

    /// A list's JSON, less its items.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

impl Item {
    fn new(name_depth: usize) -> Self {
        Self {
            name_depth,
            ..Self::default()
        }
    }

    fn push(&mut self, byte: u8, syntax: Option<u8>) {
        let depth_before = self.depth;
        match syntax {
            Some(b'{' | b'[') => self.depth += 1,
            Some(b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        let is_nested = self.depth.min(depth_before) > self.name_depth;
        if self.is_closed || (self.is_truncated && is_nested) {
            return;
        }
        if syntax == Some(b',') {
            self.last_comma = self.json.len();
        }
        self.values += usize::from(matches!(syntax, Some(b',' | b'{' | b'[')));
        self.json.push(byte);
        let fits = self.json.len() <= MAX_OBJECT_BYTES
            && self.values <= MAX_OBJECT_VALUES
            && (self.depth <= MAX_OBJECT_DEPTH || self.is_truncated);
        match (fits, self.is_truncated) {
            (true, _) => {}
            (false, false) => self.drop_nested_values(),
            (false, true) => self.close(),
        }
    }

    /// A custom resource's keys are sorted, so its name comes after its labels and managed fields.
    fn drop_nested_values(&mut self) {
        let json = std::mem::replace(self, Self::new(self.name_depth)).json;
        self.is_truncated = true;
        let mut strings = Strings::default();
        for byte in json {
            self.push(byte, strings.outside(byte));
        }
    }

    /// Ends the JSON after its last whole value.
    fn close(&mut self) {
        self.is_closed = true;
        self.json.truncate(self.last_comma);
        let (mut strings, mut closers) = (Strings::default(), Vec::new());
        for &byte in &self.json {
            match strings.outside(byte) {
                Some(b'{') => closers.push(b'}'),
                Some(b'[') => closers.push(b']'),
                Some(b'}' | b']') => drop(closers.pop()),
                _ => {}
            }
        }
        self.json.extend(closers.iter().rev());
    }
}

/// Follows where JSON's strings begin and end.
#[derive(Clone, Copy, Default)]
enum Strings {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl Strings {
    /// Takes the next byte, and returns it unless it belongs to a string.
    fn outside(&mut self, byte: u8) -> Option<u8> {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::Inside,
            (Self::Outside, _) => return Some(byte),
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::AfterBackslash,
            (Self::Inside, _) => Self::Inside,
        };
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, from_slice, json};

    use super::*;

    fn split(splitter: &mut Splitter, text: &[u8], chunk_len: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for mut chunk in text.chunks(chunk_len) {
            while let Some(item) = splitter.next_item(&mut chunk)? {
                items.push(item);
            }
        }
        Ok(items)
    }

    fn parsed(items: &[Item]) -> Vec<Value> {
        let parse = |item: &Item| from_slice(&item.json).unwrap();
        items.iter().map(parse).collect()
    }

    fn object() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"[\[\]{}",\\a\né]{0,6}"#;
        let leaf = prop_oneof![TEXT.prop_map(Value::from), Just(json!(1))];
        let value = leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::from),
                btree_map(TEXT, inner, 0..3).prop_map(Value::from_iter),
            ]
        });
        btree_map(TEXT, value, 0..3).prop_map(Value::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), ..Default::default() })]

        #[test]
        fn items_are_the_same_however_they_arrive(
            objects in vec(object(), 0..4),
            metadata in object(),
            chunk_len in 1..40_usize,
        ) {
            let list = json!({ "a": metadata, "items": objects, "metadata": metadata });
            let mut splitter = Splitter::of_list();
            let items = split(&mut splitter, format!("{list:#}").as_bytes(), chunk_len).unwrap();
            prop_assert_eq!(&parsed(&items), &objects);
            let envelope: Value = from_slice(splitter.envelope()).unwrap();
            prop_assert_eq!(envelope, json!({ "a": metadata, "items": [], "metadata": metadata }));

            let lines: String = objects.iter().map(|object| format!("{object}\n")).collect();
            let items = split(&mut Splitter::of_watch(), lines.as_bytes(), chunk_len).unwrap();
            prop_assert_eq!(parsed(&items), objects);
        }

        #[test]
        fn no_item_is_longer_than_text_that_is_not_json(text in r#"[\[\]{}",\\a]{0,40}"#) {
            for mut splitter in [Splitter::of_list(), Splitter::of_watch()] {
                let items = split(&mut splitter, text.as_bytes(), 7).unwrap();
                prop_assert!(items.iter().map(|item| item.json.len()).sum::<usize>() <= text.len());
            }
        }
    }

    #[test]
    fn an_object_over_a_limit_keeps_its_name_and_the_next_is_whole() {
        let long = json!(["x".repeat(MAX_OBJECT_BYTES)]);
        let many = json!(vec![json!({ "to": [] }); MAX_OBJECT_VALUES]);
        for spec in [long, many] {
            let large = json!({ "metadata": { "name": "large" }, "spec": spec });
            let list = json!({ "items": [large, { "kind": "next" }] }).to_string();
            let items = split(&mut Splitter::of_list(), list.as_bytes(), 4096).unwrap();
            assert!(items[0].is_truncated && !items[1].is_truncated);
            assert!(items[0].json.len() < list.len() / 2);
            let objects = parsed(&items);
            assert_eq!(objects[0]["metadata"]["name"], "large");
            assert_eq!(objects[1], json!({ "kind": "next" }));
        }
    }

    #[test]
    fn a_custom_resource_keeps_its_name_whatever_comes_before_it() {
        let many = json!(vec![1; MAX_OBJECT_VALUES]);
        let deep = (0..MAX_OBJECT_DEPTH).fold(json!(1), |inner, _| json!([inner]));
        for fields in [many, deep] {
            let object = json!({ "metadata": { "managedFields": fields, "name": "large" } });
            let (list, event) = (json!({ "items": [object] }), json!({ "object": object }));
            for (mut splitter, text, name) in [
                (Splitter::of_list(), list, "/metadata/name"),
                (Splitter::of_watch(), event, "/object/metadata/name"),
            ] {
                let items = split(&mut splitter, text.to_string().as_bytes(), 4096).unwrap();
                assert!(items[0].is_truncated);
                assert_eq!(parsed(&items)[0].pointer(name), Some(&json!("large")));
            }
        }
    }

    #[test]
    fn a_long_reply_that_is_no_list_is_refused() {
        let page = "<html>".repeat(MAX_ENVELOPE_BYTES);
        assert!(split(&mut Splitter::of_list(), page.as_bytes(), 4096).is_err());
    }
}
