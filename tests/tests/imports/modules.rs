//! A crate's modules, the paths that each one mentions, and where those paths lead.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Meta, UseTree, Visibility};

/// The segments of a path. A module is named by its path from the crate's root.
pub type Path = Vec<String>;

/// This top-level module only keeps old paths working.
pub const RELEASED: &str = "released";

#[derive(Default)]
pub struct Module {
    /// The file that holds it, relative to `src/`.
    pub file: String,
    /// The paths in its code and in its private `use` items.
    pub used: Vec<Path>,
    /// The paths in its `pub use` items.
    pub re_exported: Vec<Path>,
    /// Each name that a `use` brings into scope, and the path that it stands for.
    aliases: BTreeMap<String, Path>,
    /// The paths that are imported with `::*`.
    globs: Vec<Path>,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
}

pub struct Crate {
    pub modules: BTreeMap<Path, Module>,
}

/// Returns the text of a file below `src/`, if there is such a file.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Crate {
    pub fn parse(read: ReadFile) -> Self {
        let mut parsed = Self {
            modules: BTreeMap::new(),
        };
        parsed.add_file(Path::new(), &["lib.rs".into()], read);
        parsed
    }

    fn add_file(&mut self, path: Path, candidates: &[String], read: ReadFile) {
        let (file, text) = (candidates.iter())
            .find_map(|file| Some((file, read(file)?)))
            .unwrap_or_else(|| panic!("none of {candidates:?} exists"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        if !is_test_only(&syntax.attrs) {
            self.add_module(path, file, &syntax.items, read);
        }
    }

    fn add_module(&mut self, path: Path, file: &str, items: &[Item], read: ReadFile) {
        let mut module = Module {
            file: file.into(),
            ..Module::default()
        };
        for item in items {
            let Item::Mod(child) = item else {
                module.visit_item(item);
                continue;
            };
            let child_path = [&path[..], &[child.ident.to_string()]].concat();
            if is_test_only(&child.attrs) || child_path == [RELEASED] {
                continue;
            }
            if let Some((_, items)) = &child.content {
                self.add_module(child_path, file, items, read);
            } else {
                let stem = child_path.join("/");
                let candidates = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
                self.add_file(child_path, &candidates, read);
            }
        }
        self.modules.insert(path, module);
    }

    /// Returns the module that defines what `path` names in the module `from`. Returns `None` for
    /// an item of another crate, a local name, or a path through `released`.
    pub fn definer(&self, from: &[String], path: &[String]) -> Option<Path> {
        self.resolve(from, path, &mut Vec::new())
    }

    /// `following` holds the look-ups in progress, since globs may refer to each other.
    fn resolve(&self, from: &[String], path: &[String], following: &mut Vec<Path>) -> Option<Path> {
        let Some((name, rest)) = path.split_first() else {
            return Some(from.to_vec());
        };
        let named = [from, std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => return self.resolve(&[], rest, following),
            "self" => return self.resolve(from, rest, following),
            "super" => return self.resolve(from.split_last()?.1, rest, following),
            _ => {}
        }
        // A module and a function may share a name. A path that ends at the name means the
        // function.
        let module = &self.modules[from];
        let is_other_item = module.aliases.contains_key(name) || module.items.contains(name);
        let is_in_progress = following.contains(&named);
        if self.modules.contains_key(&named) && (!rest.is_empty() || !is_other_item) {
            return self.resolve(&named, rest, following);
        }
        if module.items.contains(name) {
            return Some(from.to_vec());
        }
        if is_in_progress {
            return None;
        }
        following.push(named);
        let found = if let Some(target) = module.aliases.get(name) {
            self.resolve(from, &[target, rest].concat(), following)
        } else {
            (module.globs.iter())
                .find_map(|glob| self.resolve(from, &[glob, path].concat(), following))
        };
        following.pop();
        found
    }
}

impl Module {
    fn add_use(&mut self, mut path: Path, tree: &UseTree, is_public: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_public);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_public);
                }
                return;
            }
            UseTree::Name(leaf) => (Some(&leaf.ident), None),
            UseTree::Rename(leaf) => (Some(&leaf.ident), Some(leaf.rename.to_string())),
            UseTree::Glob(_) => (None, None),
        };
        if let Some(name) = name {
            if name != "self" {
                path.push(name.to_string());
            }
            let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
            self.aliases.insert(alias, path.clone());
        } else {
            self.globs.push(path.clone());
        }
        if is_public {
            self.re_exported.push(path);
        } else {
            self.used.push(path);
        }
    }

    /// A macro's arguments are not parsed, so this takes each `a::b` among them for a path.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Path::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(name) if colons == 2 || path.is_empty() => {
                    path.push(name.to_string());
                    colons = 0;
                }
                other => {
                    self.add_path(std::mem::take(&mut path));
                    colons = 0;
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.add_paths_in(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.add_path(path);
    }

    /// A lone name in lower case is left out. It is usually a variable, perhaps named like a
    /// module.
    fn add_path(&mut self, path: Path) {
        match &path[..] {
            [] => {}
            [name] if !name.starts_with(char::is_uppercase) => {}
            _ => self.used.push(path),
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Union(item) => (&item.attrs, Some(&item.ident)),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_test_only(attributes) {
            self.items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_test_only(&field.attrs) {
            visit::visit_field(self, field);
        }
    }

    fn visit_variant(&mut self, variant: &syn::Variant) {
        if !is_test_only(&variant.attrs) {
            visit::visit_variant(self, variant);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_public = !matches!(item.vis, Visibility::Inherited);
        self.add_use(Path::new(), &item.tree, is_public);
    }

    /// The path in `pub(in crate::a)` is not an import.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func
            && let Some(name) = function.path.get_ident()
        {
            self.used.push(vec![name.to_string()]);
        }
        visit::visit_expr_call(self, call);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter();
        self.add_path(segments.map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_paths_in(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}

/// Whether one of the attributes is `#[cfg(test)]` or `#[cfg(all(test, ..))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let Meta::List(list) = &attribute.meta else {
            return false;
        };
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}
