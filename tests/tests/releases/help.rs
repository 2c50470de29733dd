//! Reading a binary's subcommands and flags from its own `--help`.

use std::collections::BTreeSet;
use std::path::Path;

use dnsebpf_tests::Namespace;

use crate::compare::stdout_of;

/// The help page of one command.
pub struct Page {
    /// The words that follow the program's name, such as `cache list`. Empty for the first page.
    pub command: String,
    pub subcommands: BTreeSet<String>,
    pub parameters: Vec<Parameter>,
}

/// A flag or a positional argument.
#[derive(Default)]
pub struct Parameter {
    /// Such as `-h` and `--help`. A positional argument is named by its position.
    pub names: Vec<String>,
    pub takes_value: bool,
    pub variable: Option<String>,
    pub default: Option<String>,
    pub possible_values: Vec<String>,
}

/// The pages of every command, including the hidden ones.
pub fn pages(namespace: &Namespace, program: &Path) -> Vec<Page> {
    let read = |command: &str| {
        Page::parse(
            command,
            &stdout_of(namespace, program, &format!("{command} --help")),
        )
    };
    let mut first = read("");
    // Only the completion script names the hidden subcommands, in lines like `dnsebpf,hook)`.
    let script = stdout_of(namespace, program, "completions bash");
    let completed: BTreeSet<_> = script
        .lines()
        .filter_map(|line| line.trim().strip_prefix("dnsebpf,")?.strip_suffix(')'))
        .map(String::from)
        .collect();
    assert!(completed.is_superset(&first.subcommands), "{script}");
    first.subcommands = completed;

    let (mut unvisited, mut pages) = (vec![first], Vec::new());
    while let Some(page) = unvisited.pop() {
        for name in page.subcommands.iter().filter(|name| *name != "help") {
            unvisited.push(read(format!("{} {name}", page.command).trim()));
        }
        pages.push(page);
    }
    pages
}

impl Page {
    pub fn has_flag(&self, flag: &str) -> bool {
        let mut names = self.parameters.iter().flat_map(|found| &found.names);
        names.any(|name| name == flag)
    }

    fn parse(command: &str, text: &str) -> Self {
        /// A line that is indented this far continues the description of the parameter above it.
        const DESCRIPTION_INDENT: &str = "        ";
        let mut page = Self {
            command: command.to_owned(),
            subcommands: BTreeSet::new(),
            parameters: Vec::new(),
        };
        let mut heading = "";
        for line in text.lines().take_while(|line| *line != "Examples:") {
            let content = line.trim();
            if content.is_empty() {
                continue;
            }
            if !line.starts_with(' ') {
                heading = content;
                continue;
            }
            // Two spaces separate a name from its description.
            let name = content.split("  ").next().unwrap();
            if heading == "Commands:" {
                page.subcommands.insert(name.to_owned());
                continue;
            }
            if !line.starts_with(DESCRIPTION_INDENT) {
                if heading == "Arguments:" {
                    let position = page.parameters.len() + 1;
                    page.parameters.push(Parameter::positional(position));
                } else if name.starts_with('-') {
                    page.parameters.push(Parameter::flag(name));
                }
            }
            if let Some(parameter) = page.parameters.last_mut() {
                parameter.read_description(content);
            }
        }
        assert!(page.has_flag("--help"), "cannot read this page:\n{text}");
        page
    }
}

impl Parameter {
    fn positional(position: usize) -> Self {
        Self {
            names: vec![format!("argument {position}")],
            takes_value: true,
            ..Self::default()
        }
    }

    /// Reads text such as `-f, --file <FILE>`.
    fn flag(text: &str) -> Self {
        let (names, values): (Vec<_>, Vec<_>) = text
            .split(' ')
            .map(|word| word.trim_end_matches(',').to_owned())
            .partition(|word| word.starts_with('-'));
        Self {
            names,
            takes_value: !values.is_empty(),
            ..Self::default()
        }
    }

    fn read_description(&mut self, line: &str) {
        let between = |start, end| Some(line.split_once(start)?.1.split_once(end)?.0);
        if let Some(variable) = between("[env: ", '=') {
            self.variable = Some(variable.to_owned());
        }
        if let Some(default) = between("[default: ", ']') {
            self.default = Some(default.to_owned());
        }
        if let Some(values) = between("[possible values: ", ']') {
            self.possible_values
                .extend(values.split(", ").map(String::from));
        }
        // Values that have descriptions are listed one on each line, as `- name: description`.
        if let Some(item) = line.strip_prefix("- ") {
            let value = item.split(':').next().unwrap();
            self.possible_values.push(value.to_owned());
        }
    }
}

#[test]
fn both_of_claps_layouts_are_read() {
    let page = Page::parse(
        "",
        "Usage: x [OPTIONS] [NAME]

Commands:
  list  List them

Arguments:
  [NAME]  Which one [possible values: a, b]

Options:
      --dir <DIR>  The daemon's --run-dir [env: DIR=] [default: /run]
  -m, --mode <MODE>
          --mode decides

          Possible values:
          - on:  Yes
          - off: No

          [env: MODE=]
  -h, --help  Print help

Examples:
  --not-a-flag",
    );
    assert_eq!(Vec::from_iter(page.subcommands), ["list"]);
    assert_eq!(page.parameters[1].default.as_deref(), Some("/run"));
    let describe = |p: &Parameter| {
        format!(
            "{:?} {} {:?} {:?}",
            p.names, p.takes_value, p.variable, p.possible_values
        )
    };
    assert_eq!(
        Vec::from_iter(page.parameters.iter().map(describe)),
        [
            r#"["argument 1"] true None ["a", "b"]"#,
            r#"["--dir"] true Some("DIR") []"#,
            r#"["-m", "--mode"] true Some("MODE") ["on", "off"]"#,
            r#"["-h", "--help"] false None []"#,
        ]
    );
}
