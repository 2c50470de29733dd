//! The paths by which another crate can name a crate's items, read from rustdoc's JSON.
//!
//! Functions are written `a::f()` and fields `a::S.field`, since they can share a name with
//! other items. Re-exports and type aliases are followed, so an item may have several paths.

use std::collections::BTreeSet;

use serde_json::Value;

/// Returns `None` if the JSON does not have the expected form.
pub fn of_crate(json: &Value) -> Option<BTreeSet<String>> {
    let mut walk = Walk {
        index: &json["index"],
        open_modules: Vec::new(),
        paths: BTreeSet::new(),
    };
    let root = walk.item(&json["root"])?;
    walk.add(root["name"].as_str()?, root)?;
    Some(walk.paths)
}

struct Walk<'a> {
    /// The crate's items, by ID.
    index: &'a Value,
    /// The IDs of the modules being walked. Re-exports can lead back into one of them.
    open_modules: Vec<&'a Value>,
    paths: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    /// Returns `None` for an item that belongs to another crate.
    fn item(&self, id: &Value) -> Option<&'a Value> {
        self.index.get(id.to_string())
    }

    /// Adds `item` under `path`, with all its members.
    fn add(&mut self, path: &str, item: &'a Value) -> Option<()> {
        let (kind, _) = kind_and_details(item)?;
        let suffix = if kind == "function" { "()" } else { "" };
        self.paths.insert(format!("{path}{suffix}"));
        self.add_members(path, item)
    }

    fn add_members(&mut self, path: &str, item: &'a Value) -> Option<()> {
        let (kind, details) = kind_and_details(item)?;
        match kind {
            "module" if self.open_modules.contains(&&item["id"]) => {}
            "module" => {
                self.open_modules.push(&item["id"]);
                self.add_each(path, &details["items"])?;
                self.open_modules.pop();
            }
            "struct" => {
                self.add_fields(path, &details["kind"])?;
                self.add_inherent_items(path, details)?;
            }
            "enum" => {
                self.add_each(path, &details["variants"])?;
                self.add_inherent_items(path, details)?;
            }
            "union" => {
                self.add_each(path, &details["fields"])?;
                self.add_inherent_items(path, details)?;
            }
            "variant" => self.add_fields(path, &details["kind"])?,
            "trait" => self.add_each(path, &details["items"])?,
            "type_alias" => {
                if let Some(target) = self.item(&details["type"]["resolved_path"]["id"]) {
                    self.add_members(path, target)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    /// `shape` is a word for a struct or variant with no fields, and otherwise holds their IDs.
    fn add_fields(&mut self, path: &str, shape: &Value) -> Option<()> {
        match shape.as_object().and_then(|shape| shape.values().next()) {
            Some(tuple @ Value::Array(_)) => self.add_each(path, tuple),
            Some(named) => self.add_each(path, &named["fields"]),
            None => Some(()),
        }
    }

    /// Adds the methods and constants of a type that come from no trait.
    fn add_inherent_items(&mut self, path: &str, details: &Value) -> Option<()> {
        for id in details["impls"].as_array()? {
            if let Some(item) = self.item(id) {
                let block = item["inner"].get("impl")?;
                if block.get("trait")?.is_null() {
                    self.add_each(path, &block["items"])?;
                }
            }
        }
        Some(())
    }

    fn add_each(&mut self, parent: &str, ids: &Value) -> Option<()> {
        for id in ids.as_array()? {
            let item = self.item(id)?;
            // Variants, their fields and the items of traits have no visibility of their own.
            if item["visibility"] != "public" && item["visibility"] != "default" {
                continue;
            }
            match (kind_and_details(item)?, item["name"].as_str()) {
                (("use", details), _) => self.add_re_export(parent, details)?,
                (("struct_field", _), name) => self.add(&format!("{parent}.{}", name?), item)?,
                (_, name) => self.add(&format!("{parent}::{}", name?), item)?,
            }
        }
        Some(())
    }

    fn add_re_export(&mut self, parent: &str, details: &Value) -> Option<()> {
        let path = format!("{parent}::{}", details["name"].as_str()?);
        let is_glob = details["is_glob"].as_bool()?;
        match self.item(&details["id"]) {
            Some(target) if is_glob => self.add_members(parent, target)?,
            Some(target) => self.add(&path, target)?,
            // The JSON does not describe the members of another crate's items.
            None if is_glob => _ = self.paths.insert(path + "::*"),
            None => _ = self.paths.insert(path),
        }
        Some(())
    }
}

fn kind_and_details(item: &Value) -> Option<(&str, &Value)> {
    let (kind, details) = item["inner"].as_object()?.iter().next()?;
    Some((kind, details))
}
