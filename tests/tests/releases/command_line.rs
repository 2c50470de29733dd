//! Subcommands, flags and environment variables, and node-cache's flags.

use dnsebpf_tests::*;

use crate::compare::*;
use crate::help;

#[test]
fn subcommands_flags_and_their_variables_and_values_are_kept() {
    let namespace = Namespace::sealed();
    assert_kept_since_every_release("the command line", |program| {
        let mut facts = Facts::new();
        for page in help::pages(&namespace, program) {
            let command = format!("dnsebpf {}", page.command);
            facts.insert(format!("{command} is a command"));
            for parameter in &page.parameters {
                for name in &parameter.names {
                    let mut add = |fact: &str| facts.insert(format!("{command}: {name} {fact}"));
                    add(kind_of_flag(parameter.takes_value));
                    if let Some(variable) = &parameter.variable {
                        add(&format!("is also read from ${variable}"));
                    }
                    if let Some(default) = &parameter.default {
                        add(&format!("defaults to {default}"));
                    }
                    for value in &parameter.possible_values {
                        add(&format!("can be {value}"));
                    }
                }
            }
        }
        facts
    });
}

#[test]
fn node_caches_flags_are_kept() {
    let namespace = Namespace::sealed();
    assert_kept_since_every_release("node-cache's flags", |program| {
        let usage = stdout_of(&namespace, program, "-help");
        let lines = usage.lines().filter(|line| line.starts_with("  -"));
        let mut facts = Facts::new();
        for flag in lines.flat_map(names_in_line) {
            // With `-version` the binary parses its flags and exits, whatever their values.
            let is_accepted = |words: &[&str]| {
                let mut command = namespace.command(program);
                let output = command.arg("-version").args(words).output().unwrap();
                output.status.success()
            };
            assert!(is_accepted(&[&format!("{flag}=1")]), "{flag} is refused");
            facts.insert(format!("{flag} {}", kind_of_flag(!is_accepted(&[flag]))));
        }
        facts
    });
}

#[test]
fn directives_are_kept() {
    let namespace = Namespace::sealed();
    assert_kept_since_every_release("the directives", |program| {
        let names = stdout_of(&namespace, program, "-plugins");
        names.lines().map(|name| format!("{name} exists")).collect()
    });
}

fn kind_of_flag(takes_value: bool) -> &'static str {
    if takes_value {
        "takes a value"
    } else {
        "is a switch"
    }
}

/// The flag that starts a line of node-cache's usage, and the short form that follows "; also".
fn names_in_line(line: &str) -> impl Iterator<Item = &str> {
    line.split("; also ")
        .filter_map(|part| part.split_whitespace().next())
}
