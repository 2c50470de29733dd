//! Asks a pod of the first release, which has no relay, by running its own tool with `--json`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::admin::protocol::Control;
use crate::admin::protocol::released::{Request, Selection};

pub struct Tool(Request);

impl Tool {
    pub fn new(request: Request) -> Self {
        Self(request)
    }

    pub fn watches(&self) -> bool {
        matches!(self.0, Request::Top { .. } | Request::Trace { .. })
    }

    pub fn arguments(&self) -> Vec<String> {
        let flag = |name, value: &Option<String>| value.as_ref().map(|it| format!("--{name}={it}"));
        let cache = |action: &str, Selection { name, subdomains }: &Selection| {
            // With its first byte escaped, a name cannot be taken for a flag.
            let name = name.as_ref().map(|name| match name.strip_prefix('-') {
                Some(rest) => format!("\\-{rest}"),
                None => name.clone(),
            });
            let subdomains = subdomains.then(|| "--subdomains".to_owned());
            ("cache", vec![Some(action.to_owned()), name, subdomains])
        };
        let (command, words) = match &self.0 {
            Request::Status => ("status", Vec::new()),
            Request::Top { interval, rows } => {
                let interval = format!("--interval={}ms", interval.as_millis());
                ("top", vec![Some(interval), Some(format!("--rows={rows}"))])
            }
            Request::Trace { pod, name } => ("trace", vec![flag("pod", pod), flag("name", name)]),
            Request::CacheList(selection) => cache("list", selection),
            Request::CacheFlush(selection) => cache("flush", selection),
        };
        let start = [command.to_owned(), "--json".to_owned()].into_iter();
        start.chain(words.into_iter().flatten()).collect()
    }

    /// The lines of the protocol that a printed line stands for. On a terminal, the tool's notes
    /// and the echo of our heartbeat come among its output.
    pub fn translate(&self, line: &str) -> Result<Vec<String>> {
        let line = line.trim_start_matches("^R").trim_end_matches("^R");
        let skipped = || {
            line.strip_prefix('(')?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        let replies = if line.is_empty() {
            Vec::new()
        } else if line.ends_with("Ctrl-C stops.") {
            vec![json!(Control::Watching)]
        } else if let Some(message) = line.strip_prefix("error: ") {
            vec![json!(Control::Error(message.to_owned()))]
        } else if let Some(count) = skipped() {
            vec![json!({ "skipped": count })]
        } else {
            let printed = serde_json::from_str(line).context("the daemon's reply is malformed")?;
            match (&self.0, printed) {
                (Request::CacheList(_), Value::Array(entries)) => {
                    let entries = entries.into_iter().map(|entry| json!({ "entry": entry }));
                    entries.chain([json!(Control::End)]).collect()
                }
                (Request::Top { .. }, frame) => vec![json!({ "top": frame })],
                (Request::Trace { .. }, query) => vec![json!({ "query": query })],
                (Request::Status, status) => vec![json!({ "status": status }), json!(Control::End)],
                (_, flushed) => vec![json!({ "flushed": flushed }), json!(Control::End)],
            }
        };
        Ok(replies.iter().map(Value::to_string).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminals_mixed_lines_are_told_apart() {
        let (pod, name) = (None, None);
        let tool = Tool::new(Request::Trace { pod, name });
        for (printed, line) in [
            ("Tracing queries. Ctrl-C stops.", r#""watching""#),
            ("^R", ""),
            (r#"{"name":"a."}^R"#, r#"{"query":{"name":"a."}}"#),
            ("(7 queries came too fast to be shown)", r#"{"skipped":7}"#),
            ("error: no such pod", r#"{"error":"no such pod"}"#),
        ] {
            assert_eq!(tool.translate(printed).unwrap().concat(), line);
        }
    }
}
