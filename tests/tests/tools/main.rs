//! The subcommands that need no running daemon, and what node-cache leaves behind.

mod bench;
mod doctor;
mod leftovers;
mod proxy;
mod usage;

use std::process::Command;

struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Finished {
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

fn finish(mut command: Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// The binary with no capability at all.
fn unprivileged(namespace: &dnsebpf_tests::Namespace, args: &str) -> Command {
    let mut command = namespace.command("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all", "--"]);
    command
        .arg(dnsebpf_tests::binary())
        .args(args.split_whitespace());
    command
}
