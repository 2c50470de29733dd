//! The Corefiles that only one of the two loads. docs/migrating.md lists the same.

pub struct Exception {
    pub reason: &'static str,
    /// A Corefile, in which ` ; ` ends a line.
    pub example: &'static str,
    /// Is given the Corefile, and the error of the one that refuses it.
    pub applies: fn(&str, &str) -> bool,
}

/// Only we load these.
pub const EXTENSIONS: &[Exception] = &[
    Exception {
        reason: "Keywords may be in either case.",
        example: ". { ; template in a ; }",
        applies: |text, _| text.contains("template in a"),
    },
    Exception {
        reason: "Any option may share a line with another, or with a `}`.",
        example: ". { ; hosts { reload 0 } ; }",
        applies: |text, error| {
            error.contains("reload needs") || text.lines().any(crowds_a_closing_brace)
        },
    },
    Exception {
        reason: "`hosts` may repeat, and have entries after `fallthrough`.",
        example: ". { ; hosts ; hosts ; }",
        applies: |_, error| {
            error.contains("plugin/hosts")
                && has_any(error, &["only be used once", "unknown property"])
        },
    },
    Exception {
        reason: "Keys may have a spare comma, or no zone before the port.",
        example: "a.test, { ; whoami ; }",
        applies: |_, error| has_any(error, &["extra comma", "zone is not a valid domain name"]),
    },
    Exception {
        reason: "A `rewrite` with `answer` needs no kind of match.",
        example: ". { ; rewrite name a.test b.test answer auto ; }",
        applies: |_, error| has_any(error, &["invalid arguments for", "non-answer rule"]),
    },
];

/// Only CoreDNS loads these, and it does not do what their author meant.
pub const MISTAKES: &[Exception] = &[
    Exception {
        reason: "A brace is lost or misplaced, so CoreDNS takes directives or braces for zones.",
        example: ". { ; } ; cache 30",
        applies: |_, errors| {
            let causes = [
                "outside any server block",
                "stray `}`",
                "no `{ ... }` block",
            ];
            has_any(errors, &causes) || has_any(errors, &["this `{`", "a space before `{`"])
        },
    },
    Exception {
        reason: "A key's port is not a number, so CoreDNS takes it for a part of the zone.",
        example: "a.test:53x { ; whoami ; }",
        applies: |_, errors| errors.contains("from 1 to 65535"),
    },
];

fn has_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

/// CoreDNS too loads an empty block on one line, and the two others that the generator writes so.
fn crowds_a_closing_brace(line: &str) -> bool {
    let words = Vec::from_iter(line.split('#').next().unwrap().split_whitespace());
    let is_usual = matches!(
        words[..],
        ["}"] | [.., "{" | "NXDOMAIN", "}"] | ["rewrite", "{", .., "}"]
    );
    words.contains(&"}") && !is_usual
}
