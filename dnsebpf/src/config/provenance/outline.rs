//! One block's directives as text. Whatever edits a block after parsing edits its outline too.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::lines::{Directive, Line, Lines, spell};
use crate::config::context::Context;
use crate::config::directives::forward::names_resolv_conf;
use crate::config::extension::Extension;
use crate::config::facts::Facts;
use crate::config::source::Span;
use crate::config::syntax::{Node, UPSTREAM_SERVERS};
use crate::config::{AddedOptions, Zone, memory};

/// Keeps `hosts` from reading `/etc/hosts`.
pub const NO_FILE: &str = "/dev/null";

/// The nth directive of a name stands for the nth item of the block's list for that name.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// All but `forward`, in the order written.
    others: Lines,
    /// These are apart because overrides reorder them.
    pub forwards: Vec<Lines>,
    /// Present only while sources are merged, and if it differs from the default.
    pub(in crate::config) extension: Option<Box<Extension>>,
}

impl Outline {
    /// Adds a directive that has just been parsed.
    pub fn record(&mut self, name: &'static str, node: &Node, cx: &Context) {
        let mut head: Vec<Cow<str>> = vec![name.into()];
        head.extend(node.arguments.iter().map(spell));
        // A fragment reads no file, whichever it names.
        if name == "hosts" && cx.restricted {
            head.splice(1..head.len().min(2), [NO_FILE.into()]);
        }
        let mut lines = Lines::default();
        lines.push(node.name.span.place(), false, &head.join(" "));
        for option in node.children() {
            let words: Vec<_> = option.words().map(spell).collect();
            for words in words.chunk_by(|a, b| name != "forward" || !needs_line_break(a, b)) {
                lines.push(option.name.span.place(), true, &words.join(" "));
            }
        }
        if name == "forward" {
            lines = with_custom_upstreams(lines, cx.facts);
            lines.added = cx.forward_options.take();
        }
        self.add(lines, &node.name.span, cx);
    }

    /// Adds a directive that no Corefile holds, on behalf of the text at `span`.
    pub fn imply(&mut self, text: &str, span: &Span, cx: &Context) {
        let mut lines = Lines::default();
        lines.push(span.place(), false, text);
        self.add(lines, span, cx);
    }

    fn add(&mut self, mut lines: Lines, span: &Span, cx: &Context) {
        if lines.directives().any(|it| it.head.is("forward")) {
            cx.charge_provenance(span, lines.memory() + FORWARD_OVERHEAD);
            lines.shrink();
            self.forwards.push(lines);
        } else if cx.charge_provenance(span, lines.memory()) {
            self.others.append(&lines);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.others.append(&other.others);
        self.forwards.extend(other.forwards);
        if let Some(added) = other.extension {
            self.extension.get_or_insert_default().append(*added);
        }
    }

    /// The finished block's extension, unless that is the default.
    pub(in crate::config) fn take_extension(&mut self) -> Option<Box<Extension>> {
        let added = self.forwards.iter().map(|lines| &lines.added);
        if added.clone().any(|it| *it != AddedOptions::default()) {
            self.extension.get_or_insert_default().forwards = added.cloned().collect();
        }
        self.extension.take()
    }

    pub fn shrink(&mut self) {
        self.others.shrink();
        self.forwards.shrink_to_fit();
    }

    pub fn memory(&self) -> usize {
        let forwards = (self.forwards.iter()).map(|it| it.memory() + FORWARD_OVERHEAD);
        self.others.memory() + forwards.sum::<usize>()
    }

    pub fn directives(&self) -> impl Iterator<Item = Directive<'_>> {
        let all = [&self.others].into_iter().chain(&self.forwards);
        all.flat_map(Lines::directives)
    }

    pub fn find(&self, name: &str, index: usize) -> Option<Directive<'_>> {
        self.directives().filter(|it| it.head.is(name)).nth(index)
    }

    pub fn remove_loop(&mut self) {
        let is_kept = |line: &Line| line.is_option || !line.is("loop");
        self.others = (self.others).edited(|line| is_kept(line).then_some(line.text.into()));
    }

    pub fn remove_resolv_conf_backups(&mut self) {
        for forward in &mut self.forwards {
            *forward = forward.edited(|line| {
                if !line.is("fallback") {
                    return Some(line.text.into());
                }
                let words = line.words();
                let kept = words.filter(|it| !names_resolv_conf(it.trim_matches('"')));
                let kept: Vec<_> = kept.collect();
                (kept.len() > 1).then(|| kept.join(" ").into())
            });
        }
    }

    /// Gives the `rewrite` rules at these positions other words.
    pub fn replace_rewrites(&mut self, mut rules: BTreeMap<usize, String>) {
        let (mut position, mut is_replaced) = (0, false);
        self.others = self.others.edited(|line| {
            if line.is_option {
                return (!is_replaced).then_some(line.text.into());
            }
            let is_rule = line.is("rewrite");
            let replacement = is_rule.then(|| rules.remove(&position)).flatten();
            position += usize::from(is_rule);
            is_replaced = replacement.is_some();
            Some(replacement.map_or(line.text.into(), Cow::Owned))
        });
    }
}

/// Edits of one `forward`.
impl Lines {
    pub fn forwarding(&self, zone: &Zone) -> Self {
        self.edited(|line| {
            if line.is_option {
                return Some(line.text.into());
            }
            let upstreams: Vec<_> = line.words().skip(2).collect();
            Some(format!("forward {zone} {}", upstreams.join(" ")).into())
        })
    }

    pub fn without_exceptions(&self) -> Self {
        self.edited(|line| (!line.is("except")).then_some(line.text.into()))
    }
}

/// Options may share a line, but those of `forward` that are edited later need their own.
fn needs_line_break(before: &str, after: &str) -> bool {
    let is_edited = |name: &&str| after.eq_ignore_ascii_case(name);
    before.eq_ignore_ascii_case("force_tcp")
        || ["except", "fallback", "force_tcp"].iter().any(is_edited)
}

const FORWARD_OVERHEAD: usize = size_of::<Lines>() + 2 * memory::ALLOCATION;

/// Puts kube-dns's `upstreamNameservers` in place of the variable, as `forward`'s parser does.
fn with_custom_upstreams(forward: Lines, facts: &Facts) -> Lines {
    let Some(origin) = &facts.custom_upstreams_origin else {
        return forward;
    };
    let servers: Vec<_> = (facts.custom_upstreams.iter().map(ToString::to_string)).collect();
    let servers = servers.join(" ");
    let (mut are_primary, mut are_used) = (false, false);
    let mut edited = forward.edited(|line| {
        let has_variable = line.words().any(|word| word == UPSTREAM_SERVERS);
        are_used |= has_variable;
        are_primary |= has_variable && !line.is_option;
        let is_dropped = are_primary && line.is("force_tcp");
        (!is_dropped).then(|| line.text.replace(UPSTREAM_SERVERS, &servers).into())
    });
    if are_used {
        edited.push(origin.clone(), true, "# upstreamNameservers");
    }
    edited
}
