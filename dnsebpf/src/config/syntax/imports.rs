//! Replaces each `import` with a snippet or with files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::tree::{self, MAX_WORDS};
use super::{Node, Word, variables};
use crate::config::context::Context;
use crate::config::report::{Parsed, Source};

const MAX_DEPTH: usize = 16;
const MAX_IMPORTS: usize = 10_000;
/// The limit on all text together. A file counts each time that it is imported.
const MAX_TOTAL_BYTES: usize = 16 << 20;

pub fn expand(source: &Arc<Source>, depth: usize, cx: &Context) -> Vec<Node> {
    let mut importer = Importer {
        cx,
        snippets: HashMap::new(),
        chain: vec![source.name.clone()],
        import_count: 0,
        word_count: 0,
        byte_count: 0,
    };
    let nodes = tree::parse(source, depth, cx).and_then(|nodes| importer.expand(&nodes, depth));
    cx.attempt(nodes).unwrap_or_default()
}

struct Importer<'a> {
    cx: &'a Context<'a>,
    snippets: HashMap<String, Rc<[Node]>>,
    /// The files and snippets being imported, outermost first.
    chain: Vec<String>,
    import_count: usize,
    word_count: usize,
    byte_count: usize,
}

impl Importer<'_> {
    /// Expands imports and variables in `nodes`. Returns an error only for an exceeded limit or an
    /// import cycle. Other errors are reported, and expansion goes on.
    fn expand(&mut self, nodes: &[Node], depth: usize) -> Parsed<Vec<Node>> {
        let mut expanded = Vec::new();
        for node in nodes {
            self.word_count += 1 + node.arguments.len();
            self.byte_count += node.words().map(|word| word.text.len()).sum::<usize>();
            if self.word_count > MAX_WORDS {
                return Err(tree::too_many_words(&node.name));
            }
            if self.byte_count > MAX_TOTAL_BYTES {
                let limit = MAX_TOTAL_BYTES >> 20;
                return Err(node.name.problem(format!(
                    "imports add up to more than the limit of {limit} MiB"
                )));
            }
            if let Some(name) = snippet_name(node) {
                self.cx.attempt(self.define(name, node, depth));
                continue;
            }
            let mut words = node
                .words()
                .flat_map(|word| variables::expand(word, self.cx));
            let Some(name) = words.next() else { continue };
            let arguments: Vec<Word> = words.collect();
            match (arguments.as_slice(), &node.body) {
                ([target], None) if name.is("import") => {
                    expanded.extend(self.import(target, depth)?)
                }
                _ if name.is("import") => self
                    .cx
                    .error(name.problem("`import` takes one snippet, file or glob, and no block")),
                (_, body) => {
                    let body = body
                        .as_ref()
                        .map(|body| self.expand(body, depth + 1))
                        .transpose()?;
                    expanded.push(Node {
                        name,
                        arguments,
                        body,
                    });
                }
            }
        }
        Ok(expanded)
    }

    fn define(&mut self, name: &str, node: &Node, depth: usize) -> Parsed {
        if depth > 0 || node.body.is_none() || !node.arguments.is_empty() {
            return Err(node
                .name
                .problem("a snippet is defined at the top level, as `(name) { ... }`"));
        }
        match self.snippets.insert(name.into(), node.children().into()) {
            Some(_) => Err(node
                .name
                .problem(format!("the snippet `{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    fn import(&mut self, target: &Word, depth: usize) -> Parsed<Vec<Node>> {
        if let Some(snippet) = self.snippets.get(&target.text).cloned() {
            return self.enter(target, format!("({})", target.text), &snippet, depth);
        }
        let mut nodes = Vec::new();
        for path in self.cx.attempt(self.paths(target)).unwrap_or_default() {
            let name = path.display().to_string();
            match self.cx.read_corefile(&path) {
                Ok(text) => {
                    self.byte_count += text.len();
                    let source = Source::new(&name, &text, path.parent().unwrap_or(Path::new("")));
                    let parsed = tree::parse(&source, depth, self.cx)?;
                    nodes.extend(self.enter(target, name, &parsed, depth)?);
                }
                Err(error) => {
                    let is_plain_word = !target.text.contains(['/', '.']);
                    let hint = if is_plain_word {
                        "; a snippet must be defined before its use"
                    } else {
                        ""
                    };
                    self.cx
                        .error(target.problem(format!("cannot import {name}: {error}{hint}")));
                }
            }
        }
        Ok(nodes)
    }

    fn paths(&self, target: &Word) -> Parsed<Vec<PathBuf>> {
        self.cx.require_trust(&target.span, "import files")?;
        let directory = &target.span.source.directory;
        if !target.text.contains(['*', '?']) {
            return Ok(vec![directory.join(&target.text)]);
        }
        if target.text.contains("**") {
            return Err(
                target.problem("`**` is not supported: use one `*` for each directory level")
            );
        }
        let pattern =
            Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(&target.text);
        let paths = self.cx.glob_corefiles(&pattern.to_string_lossy());
        let paths =
            paths.map_err(|error| target.problem(format!("invalid glob: {}", error.msg)))?;
        if paths.is_empty() {
            self.cx
                .warn(target.problem(format!("no file matches {} yet", pattern.display())));
        }
        Ok(paths)
    }

    /// Expands the nodes of one imported file or snippet, after checking the limits.
    fn enter(
        &mut self,
        target: &Word,
        name: String,
        nodes: &[Node],
        depth: usize,
    ) -> Parsed<Vec<Node>> {
        self.import_count += 1;
        if self.chain.contains(&name) {
            return Err(target.problem(format!(
                "import cycle: {} -> {name}",
                self.chain.join(" -> ")
            )));
        }
        if self.chain.len() > MAX_DEPTH {
            return Err(
                target.problem(format!("imports nest deeper than the limit of {MAX_DEPTH}"))
            );
        }
        if self.import_count > MAX_IMPORTS {
            return Err(target.problem(format!(
                "there are more imports than the limit of {MAX_IMPORTS}"
            )));
        }
        self.chain.push(name);
        let expanded = self.expand(nodes, depth);
        self.chain.pop();
        expanded
    }
}

fn snippet_name(node: &Node) -> Option<&str> {
    let name = node.name.text.strip_prefix('(')?.strip_suffix(')')?;
    // In a `rewrite` block a line may start with a regular expression such as `(.*)`, which must
    // not be taken for a snippet's name.
    let is_plain = name
        .chars()
        .all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_plain { Some(name) } else { None }
}
