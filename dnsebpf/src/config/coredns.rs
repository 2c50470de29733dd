//! What cluster DNS's own Corefile does with the ConfigMap keys that we read too.
//!
//! That Corefile may use any plugin, so only its layout is read, and its errors are ignored.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::context::Context;
use super::facts::Facts;
use super::source::Source;
use super::syntax::{self, Node};
use super::{Fragment, FragmentKind, Zone, Zones, values};

/// Each `import` is compared with every key, so only this many are followed.
const MAX_IMPORTS: usize = 1000;
/// The plugins that CoreDNS runs ahead of `hosts`, and that can change the reply for a listed name.
const AHEAD_OF_HOSTS: [&str; 8] = [
    "acl", "any", "dns64", "dnssec", "header", "rewrite", "template", "view",
];

#[derive(Default)]
pub(super) struct CoreDns {
    /// The keys that it imports, by their fragments' names, with the zones of their server blocks.
    imported: HashMap<String, Vec<Zone>>,
    /// The zones that have a block other than the root's.
    other_zones: HashSet<Zone>,
    reads_node_hosts: bool,
    /// Whether the root's block has one of [`AHEAD_OF_HOSTS`].
    can_overrule_hosts: bool,
}

/// Where lines stand, once they are imported.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    TopLevel,
    RootBlock,
    OtherBlock,
}

/// Lines to read, and the name of the fragment that they are from.
type Lines<'a> = (Rc<[Node]>, Place, Option<&'a str>);

struct Reader<'a> {
    facts: &'a Facts<'a>,
    found: CoreDns,
    snippets: HashMap<String, Rc<[Node]>>,
    /// The snippets and fragments that have been queued, so that each is read once in each place.
    seen: HashSet<(String, Place)>,
    import_count: usize,
    queue: Vec<Lines<'a>>,
}

impl CoreDns {
    pub fn read(facts: &Facts) -> Self {
        let mut reader = Reader {
            facts,
            found: Self::default(),
            snippets: HashMap::new(),
            seen: HashSet::new(),
            import_count: 0,
            queue: Vec::new(),
        };
        reader.enqueue(&facts.api.coredns_corefile, Place::TopLevel, None);
        while let Some((nodes, place, fragment)) = reader.queue.pop() {
            reader.read(&nodes, place, fragment);
        }
        reader.found
    }

    pub fn imports(&self, fragment: &Fragment) -> bool {
        self.imported.contains_key(&fragment.name)
    }

    /// The zones of an imported key's server blocks, on any port. A key with none stands for the root.
    pub fn zones_of(&self, fragment: &Fragment) -> Zones {
        match self.imported.get(&fragment.name) {
            Some(zones) if !zones.is_empty() => Zones(zones.clone()),
            _ => Zones::all(),
        }
    }

    /// The names in `NodeHosts`, if cluster DNS reads it too, but may answer one of them otherwise
    /// than it says.
    pub fn overruled_hosts(&self, fragment: &Fragment) -> Option<Zones> {
        if fragment.kind != FragmentKind::Hosts || !self.reads_node_hosts {
            return None;
        }
        let lines = fragment.text.lines().map(values::without_comment);
        let words = lines.flat_map(|line| line.split_whitespace().skip(1));
        let names: Vec<Zone> = words.filter_map(|word| word.parse().ok()).collect();
        let has_own_block = |name: &Zone| name.ancestors().any(|it| self.other_zones.contains(it));
        (self.can_overrule_hosts || names.iter().any(has_own_block)).then_some(Zones(names))
    }
}

impl<'a> Reader<'a> {
    fn enqueue(&mut self, text: &str, place: Place, fragment: Option<&'a str>) {
        let depth = usize::from(place != Place::TopLevel);
        let unheard = Context::restricted(self.facts);
        let mut nodes = syntax::as_written(&Source::new("", text, ""), depth, &unheard);
        // A lone server block may omit its braces.
        if depth == 0 && nodes.len() > 1 && nodes[0].body.is_none() && !nodes[0].name.is("import") {
            nodes[0].body = Some(nodes.split_off(1).into());
        }
        self.queue.push((nodes.into(), place, fragment));
    }

    fn read(&mut self, nodes: &[Node], place: Place, fragment: Option<&'a str>) {
        for node in nodes {
            if node.name.is("import") {
                if let Some(target) = node.arguments.first() {
                    self.import(target.text(), place, fragment);
                }
            } else if place != Place::TopLevel {
                self.note_directive(node, place);
                self.read(node.children(), place, fragment);
            } else if let Some(name) = syntax::snippet_name(node) {
                self.snippets.insert(name.into(), node.children().into());
            } else {
                let inside = self.note_block(node, fragment);
                self.read(node.children(), inside, fragment);
            }
        }
    }

    fn note_directive(&mut self, node: &Node, place: Place) {
        let file = node.arguments.first().map_or("", |word| word.text());
        self.found.reads_node_hosts |= node.name.is("hosts") && file.ends_with("NodeHosts");
        self.found.can_overrule_hosts |=
            place == Place::RootBlock && AHEAD_OF_HOSTS.iter().any(|name| node.name.is(name));
    }

    /// Returns the place of the block's directives.
    fn note_block(&mut self, node: &Node, fragment: Option<&str>) -> Place {
        let keys = node.words().flat_map(|word| word.text().split(','));
        let zones: Vec<Zone> = keys.flat_map(zones_of_key).collect();
        if let Some(known) = fragment.and_then(|name| self.found.imported.get_mut(name)) {
            known.extend(zones.iter().cloned());
        }
        if zones.iter().any(Zone::is_root) {
            return Place::RootBlock;
        }
        self.found.other_zones.extend(zones);
        Place::OtherBlock
    }

    fn import(&mut self, target: &str, place: Place, importer: Option<&'a str>) {
        if let Some(snippet) = self.snippets.get(target) {
            if self.seen.insert((format!("({target})"), place)) {
                self.queue.push((snippet.clone(), place, importer));
            }
            return;
        }
        self.import_count += 1;
        let Some(pattern) = pattern_of_keys(target).filter(|_| self.import_count <= MAX_IMPORTS)
        else {
            return;
        };
        let fitting = match place {
            Place::TopLevel => FragmentKind::Servers,
            Place::RootBlock | Place::OtherBlock => FragmentKind::Override,
        };
        for Fragment { name, kind, text } in &self.facts.cluster.fragments {
            let key = name.rsplit('/').next().unwrap_or_default();
            if *kind == fitting && pattern.matches(key) && self.seen.insert((name.clone(), place)) {
                self.found.imported.entry(name.clone()).or_default();
                self.enqueue(text, place, Some(name));
            }
        }
    }
}

/// Whether CoreDNS would refuse an edit of its Corefile, and go on with the `earlier` text. A lost
/// quote or brace would hide from us the imports that are still in force there.
pub(super) fn refuses_edit(earlier: &str, edited: &str, facts: &Facts) -> bool {
    let is_balanced =
        |text| syntax::is_balanced(&Source::new("", text, ""), &Context::restricted(facts));
    edited != earlier && !earlier.is_empty() && !is_balanced(edited) && is_balanced(earlier)
}

/// The keys of `coredns-custom` that an imported path names. Only the Deployment says where that
/// ConfigMap is mounted, so its directory is told by its name, or by the keys' own suffixes.
fn pattern_of_keys(path: &str) -> Option<glob::Pattern> {
    let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
    let is_custom =
        directory.contains("custom") || file.ends_with(".server") || file.ends_with(".override");
    // Go negates a class with `^`.
    glob::Pattern::new(&file.replace("[^", "[!"))
        .ok()
        .filter(|_| is_custom)
}

/// `[SCHEME://]ZONE[:PORT]`
fn zones_of_key(key: &str) -> Vec<Zone> {
    let (_, zone, _) = values::split_key(key);
    values::zones(zone).unwrap_or_default()
}
