//! The rules on small crates, to show that they find what they should and nothing else.

use crate::modules::Crate;
use crate::rules::{find_cycle, layer_violations};

fn parse(files: &[(&str, &str)]) -> Crate {
    Crate::parse(&|wanted| {
        let (_, text) = files.iter().find(|(file, _)| *file == wanted)?;
        Some((*text).to_owned())
    })
}

fn violations_in_low(code: &str) -> Vec<String> {
    let parsed = parse(&[
        ("lib.rs", "mod low; mod high; mod released;"),
        ("low.rs", &format!("pub struct Low; {code}")),
        ("high.rs", "pub use crate::low::Low; pub struct High;"),
        ("released.rs", "pub use crate::high::High;"),
    ]);
    layer_violations(&parsed, &["low", "high"])
}

#[test]
fn an_import_from_a_higher_layer_is_found_however_it_is_written() {
    for code in [
        "use crate::high::High;",
        "use crate::{high, low};",
        "use super::high::*;",
        "use crate::high::Low as Other;",
        "pub use crate::high::High;",
        "fn f() { use crate::high::High; }",
        "fn f(_: Vec<crate::high::High>) {}",
        "fn f() { println!(\"{:?}\", (1, crate::high::High)); }",
        "mod inner { use super::super::high::High; }",
        "#[cfg(not(test))] use crate::high::High;",
    ] {
        let expected = ["low.rs imports from high, a higher layer"];
        assert_eq!(violations_in_low(code), expected, "{code}");
    }
}

#[test]
fn tests_and_released_paths_are_ignored() {
    for code in [
        "pub use crate::released::High;",
        "#[cfg(test)] use crate::high::High;",
        "#[cfg(test)] mod tests;",
        "#[cfg(all(test, unix))] mod tests { use crate::high::High; }",
        "impl Low { #[cfg(test)] fn f(_: crate::high::High) {} }",
        "/// See [`crate::high::High`].\nfn f(high: u8) -> u8 { high }",
    ] {
        assert_eq!(violations_in_low(code), [""; 0], "{code}");
    }
}

#[test]
fn the_layers_must_be_exactly_the_modules() {
    let parsed = parse(&[("lib.rs", "mod new {}")]);
    let expected = [
        "LAYERS lists old, which is not a module",
        "add new to LAYERS",
    ];
    assert_eq!(layer_violations(&parsed, &["old"]), expected);
}

/// Returns the cycle in a folder where `a.rs` imports from `b.rs`, and these are added.
fn cycle_with(in_mod: &str, in_b: &str) -> Option<String> {
    let parsed = parse(&[
        ("lib.rs", "mod d;"),
        ("d/mod.rs", &format!("mod a; mod b; struct D; {in_mod}")),
        ("d/a.rs", "use super::b::B; pub struct A;"),
        ("d/b.rs", &format!("pub struct B; {in_b}")),
    ]);
    find_cycle(&parsed, "d").map(|cycle| cycle.join(" "))
}

#[test]
fn a_cycle_is_followed_through_re_exports() {
    for (in_mod, in_b) in [
        ("", "use super::a::A;"),
        ("pub use self::a::A;", "use super::A;"),
        ("pub use a::A as Other;", "use crate::d::Other;"),
        ("pub use a::*;", "fn f(_: super::A) {}"),
        ("pub use a::A;", "use super::*; fn f(_: A) {}"),
    ] {
        let cycle = cycle_with(in_mod, in_b);
        assert_eq!(cycle.as_deref(), Some("d/a.rs d/b.rs d/a.rs"), "{in_b}");
    }
}

#[test]
fn mod_rs_is_part_of_a_cycle_only_if_it_uses_what_it_re_exports() {
    assert_eq!(cycle_with("pub use a::A;", "use super::D;"), None);
    assert_eq!(
        cycle_with("pub use a::A; fn f(_: A) {}", "use super::D;").as_deref(),
        Some("d/a.rs d/b.rs d/mod.rs d/a.rs")
    );
}
