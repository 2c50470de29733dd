//! What holds for every subcommand, under both of the program's names.

use super::*;

/// Every command that help lists, with the words that lead to it.
fn pages(command: &clap::Command, path: &str) -> Vec<(String, clap::Command)> {
    let mut all = vec![(path.to_owned(), command.clone())];
    for inner in command.get_subcommands() {
        if !inner.is_hide_set() && inner.get_name() != "help" {
            all.extend(pages(inner, &format!("{path} {}", inner.get_name())));
        }
    }
    all
}

fn programs() -> [(&'static str, clap::Command); 2] {
    let plugin = plugin::command(&Cli::command());
    [("dnsebpf", Cli::command()), ("kubectl dnsebpf", plugin)]
}

/// The words after `program`, up to a description or the shell's next operator.
fn arguments_in(example: &str, program: &str) -> Option<Vec<OsString>> {
    let (_, rest) = example.split_once(&format!("{program} "))?;
    let rest = rest.strip_prefix("-- dnsebpf ").unwrap_or(rest);
    let line = rest.split("  ").next()?.split(['|', '>', ')']).next()?;
    let is_quoted = |index: usize| index % 2 == 1;
    let words = line
        .split('\'')
        .enumerate()
        .flat_map(|(index, part)| match is_quoted(index) {
            true => vec![part],
            false => part.split_whitespace().collect(),
        });
    Some(words.map(OsString::from).collect())
}

#[test]
fn every_command_has_examples_and_each_of_them_parses() {
    for (program, root) in programs() {
        for (path, page) in pages(&root, program) {
            let help = page
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let examples = help.split_once("Examples:\n").map_or("", |(_, rest)| rest);
            assert!(examples.contains(&path), "`{path}` has no example");
            for example in examples.lines().filter(|line| line.starts_with("  ")) {
                let mut arguments = arguments_in(example, program).expect(example);
                plugin::put_tool_first(&root, &mut arguments);
                if !node_cache::is_its_command_line(&arguments) {
                    let error = parse(root.clone(), arguments).err();
                    assert!(error.is_none(), "{example}\n{}", error.unwrap());
                } else {
                    assert_eq!(path, "dnsebpf", "{example}");
                }
            }
        }
    }
}

#[test]
fn every_command_takes_json() {
    for (program, mut root) in programs() {
        // This hands global flags down, and panics if two flags have one name.
        root.build();
        for (path, page) in pages(&root, program).into_iter().skip(1) {
            let mut flags = page.get_arguments();
            assert!(flags.any(|flag| flag.get_long() == Some("json")), "{path}");
        }
    }
}
