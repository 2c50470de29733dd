//! The two rules: modules form layers, and some folders have no cycle.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::Crate;

/// Describes each import from a higher layer, and each mismatch between `layers` and the modules.
pub fn layer_violations(parsed: &Crate, layers: &[&str]) -> Vec<String> {
    let rank = |module: &[String]| layers.iter().position(|&layer| module[0] == layer);
    let mut violations = BTreeSet::new();
    for &layer in layers {
        if !parsed.modules.contains_key(&vec![layer.to_owned()]) {
            violations.insert(format!("LAYERS lists {layer}, which is not a module"));
        }
    }
    // The crate's root is above every layer.
    for (from, module) in parsed.modules.iter().filter(|(path, _)| !path.is_empty()) {
        let Some(own_rank) = rank(from) else {
            violations.insert(format!("add {} to LAYERS", from[0]));
            continue;
        };
        for path in module.used.iter().chain(&module.re_exported) {
            // A path may name a higher layer even though that only re-exports the item.
            let prefixes = (1..=path.len()).map(|len| &path[..len]);
            for to in prefixes.filter_map(|prefix| parsed.definer(from, prefix)) {
                if !to.is_empty() && rank(&to) > Some(own_rank) {
                    let (file, layer) = (&module.file, &to[0]);
                    violations.insert(format!("{file} imports from {layer}, a higher layer"));
                }
            }
        }
    }
    violations.into_iter().collect()
}

/// For each file, the files that it imports from.
type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// Returns files of `folder` of which each imports the next, with the first repeated at the end.
///
/// An import leads to the file that defines the item. A re-export alone is not an import, so a
/// `mod.rs` may re-export from files that use its own items.
pub fn find_cycle<'a>(parsed: &'a Crate, folder: &str) -> Option<Vec<&'a str>> {
    let prefix = format!("{folder}/");
    let mut graph = Graph::new();
    for (from, module) in &parsed.modules {
        if !module.file.starts_with(&prefix) {
            continue;
        }
        let imported = graph.entry(&module.file).or_default();
        for path in &module.used {
            if let Some(to) = parsed.definer(from, path) {
                imported.insert(&parsed.modules[&to].file);
            }
        }
        imported.remove(module.file.as_str());
    }
    assert!(!graph.is_empty(), "there is no folder {folder}");

    let mut finished = BTreeSet::new();
    (graph.keys()).find_map(|file| search(&graph, file, &mut Vec::new(), &mut finished))
}

/// A depth-first search. `stack` holds the files on the way to `file`.
fn search<'a>(
    graph: &Graph<'a>,
    file: &'a str,
    stack: &mut Vec<&'a str>,
    finished: &mut BTreeSet<&'a str>,
) -> Option<Vec<&'a str>> {
    if let Some(start) = stack.iter().position(|&earlier| earlier == file) {
        return Some([&stack[start..], &[file]].concat());
    }
    if finished.contains(file) {
        return None;
    }
    stack.push(file);
    for imported in graph.get(file).into_iter().flatten() {
        if let Some(cycle) = search(graph, imported, stack, finished) {
            return Some(cycle);
        }
    }
    stack.pop();
    finished.insert(file);
    None
}
