//! Replaces each `import` with a snippet or with files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::tree::{self, MAX_WORDS};
use super::{Node, Word, variables};
use crate::config::context::Context;
use crate::config::report::Parsed;
use crate::config::source::Source;

const MAX_DEPTH: usize = 16;
pub const MAX_IMPORTS: usize = 10_000;
/// The limit on all text together. A file counts each time that it is imported.
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// A snippet lets a short fragment stand for a long one. This limit, on the words that snippets add
/// to all fragments together, keeps many such fragments from slowing down a load.
const MAX_WORDS_FROM_FRAGMENTS_SNIPPETS: usize = 10 * MAX_WORDS;
/// How many nodes are expanded before the room that they had is freed.
const NODES_PER_SHRINK: usize = 4096;

pub fn expand(source: &Arc<Source>, depth: usize, cx: &Context) -> Vec<Node> {
    let mut importer = Importer {
        cx,
        snippets: HashMap::new(),
        chain: vec![source.name.to_string()],
        import_count: 0,
        words_read: 0,
        word_count: 0,
        byte_count: 0,
    };
    let mut expanded = Vec::new();
    let nodes = tree::parse(source, depth, &mut importer.words_read, cx);
    let outcome = nodes.and_then(|nodes| importer.expand(nodes, depth, &mut expanded));
    if cx.restricted {
        let added = importer.word_count.saturating_sub(importer.words_read);
        cx.facts.words_from_snippets.update(|words| words + added);
    }
    cx.attempt(outcome).map_or(Vec::new(), |()| expanded)
}

struct Importer<'a> {
    cx: &'a Context<'a>,
    snippets: HashMap<String, Box<[Node]>>,
    /// The files and snippets being imported, outermost first.
    chain: Vec<String>,
    import_count: usize,
    /// The words of the files, which may be in snippets that are never used.
    words_read: usize,
    word_count: usize,
    byte_count: usize,
}

impl Importer<'_> {
    /// Expands imports and variables in `nodes`, and appends the result to `out`. Returns an error
    /// only for an exceeded limit or an import cycle. Other errors are reported, and expansion goes on.
    fn expand(&mut self, mut nodes: Vec<Node>, depth: usize, out: &mut Vec<Node>) -> Parsed {
        // Taking nodes from the end lets `nodes` shrink while `out` grows.
        nodes.reverse();
        while let Some(node) = nodes.pop() {
            if nodes.len().is_multiple_of(NODES_PER_SHRINK) {
                nodes.shrink_to_fit();
            }
            self.count(&node)?;
            self.expand_node(node, depth, out)?;
        }
        Ok(())
    }

    fn count(&mut self, node: &Node) -> Parsed {
        self.word_count += 1 + node.arguments.len();
        self.byte_count += node.words().map(|word| word.text().len()).sum::<usize>();
        if self.word_count > MAX_WORDS {
            return Err(tree::too_many_words(&node.name));
        }
        self.check_bytes(&node.name)
    }

    fn check_bytes(&self, word: &Word) -> Parsed {
        if self.byte_count > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 20;
            return Err(word.problem(format!(
                "imports add up to more than the limit of {limit} MiB"
            )));
        }
        Ok(())
    }

    fn expand_node(&mut self, node: Node, depth: usize, out: &mut Vec<Node>) -> Parsed {
        // In a `rewrite` block, a line may start with a regular expression such as `(.*)`.
        if let Some(name) = snippet_name(&node).filter(|_| depth == 0 || node.body.is_some()) {
            self.cx.attempt(self.define(name.into(), node, depth));
            return Ok(());
        }
        let mut words = node
            .words()
            .flat_map(|word| variables::expand(word, self.cx));
        let Some(name) = words.next() else {
            return Ok(());
        };
        let mut arguments = Vec::with_capacity(node.arguments.len());
        arguments.extend(words);
        match (arguments.as_slice(), node.body) {
            ([target], None) if name.is("import") => self.import(target, depth, out)?,
            _ if name.is("import") => self
                .cx
                .error(name.problem("`import` takes one snippet, file or glob, and no block")),
            (_, body) => {
                let body = body.map(|body| self.expand_body(body.into(), depth + 1));
                out.push(Node {
                    name,
                    arguments: arguments.into(),
                    body: body.transpose()?,
                });
            }
        }
        Ok(())
    }

    fn expand_body(&mut self, nodes: Vec<Node>, depth: usize) -> Parsed<Box<[Node]>> {
        let mut body = Vec::with_capacity(nodes.len());
        self.expand(nodes, depth, &mut body)?;
        Ok(body.into())
    }

    fn define(&mut self, name: String, node: Node, depth: usize) -> Parsed {
        let (0, Some(body), []) = (depth, node.body, &*node.arguments) else {
            return Err(node
                .name
                .problem("a snippet is defined at the top level, as `(name) { ... }`"));
        };
        match self.snippets.insert(name.clone(), body) {
            Some(_) => Err(node
                .name
                .problem(format!("the snippet `{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    fn import(&mut self, target: &Word, depth: usize, out: &mut Vec<Node>) -> Parsed {
        if let Some(snippet) = self.snippets.get(target.text()) {
            let limit = MAX_WORDS_FROM_FRAGMENTS_SNIPPETS;
            if self.cx.restricted && self.cx.facts.words_from_snippets.get() > limit {
                return Err(target.problem(format!(
                    "the snippets of the fragments before this one exceed the limit of {limit} words"
                )));
            }
            let nodes = snippet.to_vec();
            self.count_import(target)?;
            return self.enter(target, format!("({})", target.text()), nodes, depth, out);
        }
        for path in self.cx.attempt(self.paths(target)).unwrap_or_default() {
            if self.cx.should_stop() {
                break;
            }
            self.count_import(target)?;
            let name = path.display().to_string();
            match self.cx.read_corefile(&path) {
                Ok(text) => {
                    self.byte_count += text.len();
                    self.check_bytes(target)?;
                    let directory = path.parent().unwrap_or(Path::new(""));
                    let source = Source::shared(&name, text, directory);
                    let nodes = tree::parse(&source, depth, &mut self.words_read, self.cx)?;
                    self.enter(target, name, nodes, depth, out)?;
                }
                Err(error) => {
                    let is_plain_word = !target.text().contains(['/', '.']);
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
        Ok(())
    }

    fn count_import(&mut self, target: &Word) -> Parsed {
        self.import_count += 1;
        if self.import_count > MAX_IMPORTS {
            return Err(target.problem(format!(
                "there are more imports than the limit of {MAX_IMPORTS}"
            )));
        }
        Ok(())
    }

    fn paths(&self, target: &Word) -> Parsed<Vec<PathBuf>> {
        self.cx.require_trust(&target.span, "import files")?;
        let directory = &target.span.source.directory;
        if !target.text().contains(['*', '?']) {
            return Ok(vec![directory.join(target.text())]);
        }
        if target.text().contains("**") {
            return Err(
                target.problem("`**` is not supported: use one `*` for each directory level")
            );
        }
        let pattern =
            Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(target.text());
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
        nodes: Vec<Node>,
        depth: usize,
        out: &mut Vec<Node>,
    ) -> Parsed {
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
        self.chain.push(name);
        let outcome = self.expand(nodes, depth, out);
        self.chain.pop();
        outcome
    }
}

pub fn snippet_name(node: &Node) -> Option<&str> {
    node.name.text().strip_prefix('(')?.strip_suffix(')')
}
