//! The line that a client sends, in a form that no older daemon misreads.
//!
//! The release's daemon ignores fields that it does not know. So any request that it would not
//! understand in full is wrapped in `strict`. It refuses that word, and later daemons take it to
//! mean that they must know every option that is set.

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cache::Selection;
use super::explain::ExplainRequest;
use super::failures::FailuresRequest;
use super::released::{self, Envelope, VERSION};
use super::top::TopRequest;
use super::trace::TraceRequest;

const STRICT: &str = "strict";
const MALFORMED: &str = "the request is malformed";
pub const TOO_OLD: &str = "the daemon is older than this command";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Top(TopRequest),
    Trace(TraceRequest),
    Failures(FailuresRequest),
    CacheList(Selection),
    CacheFlush(Selection),
    Config,
    Explain(ExplainRequest),
    Preview,
}

impl Request {
    pub fn to_line(&self) -> Result<String> {
        let request = match self.as_released() {
            Some(_) => serde_json::to_value(self)?,
            None => json!({ STRICT: self }),
        };
        let version = VERSION;
        Ok(serde_json::to_string(&Envelope { version, request })? + "\n")
    }

    pub fn from_line(line: &str) -> Result<Self> {
        let Envelope::<Value> { version, request } =
            serde_json::from_str(line).context(MALFORMED)?;
        ensure!(
            version == VERSION,
            "the daemon speaks version {VERSION} of this protocol, not {version}: use its own binary"
        );
        match request.get(STRICT) {
            Some(request) => read_in_full(request).context(TOO_OLD),
            None => Self::deserialize(request).context(MALFORMED),
        }
    }

    /// Whether the daemon is given a pod to look up.
    pub fn names_a_pod(&self) -> bool {
        let request = serde_json::to_value(self).unwrap_or_default();
        let mut commands = request.as_object().into_iter().flatten();
        commands.any(|(_, options)| options["pod"].is_string())
    }

    /// The same request in the release's terms, if nothing of it is lost there.
    pub fn as_released(&self) -> Option<released::Request> {
        read_in_full(&serde_json::to_value(self).ok()?).ok()
    }
}

/// Puts the release's refusal of a newer request in plain words. Other messages pass unchanged.
pub fn explain_refusal(message: String) -> String {
    if message.contains(&format!("unknown variant `{STRICT}`")) {
        format!("{TOO_OLD} or one of its options: upgrade it")
    } else {
        message
    }
}

fn read_in_full<T: Serialize + DeserializeOwned>(given: &Value) -> Result<T> {
    let request = T::deserialize(given)?;
    if let Some(option) = lost_option(given, &serde_json::to_value(&request)?) {
        bail!("it lacks the option `{option}`");
    }
    Ok(request)
}

/// A field that is set in `given` and absent from `kept`.
fn lost_option<'a>(given: &'a Value, kept: &Value) -> Option<&'a str> {
    let is_empty = |value: &Value| {
        matches!(value, Value::Null | Value::Bool(false))
            || value.as_array().is_some_and(Vec::is_empty)
    };
    let mut fields = given.as_object()?.iter();
    fields.find_map(|(name, value)| match kept.get(name) {
        Some(kept) => lost_option(value, kept),
        None => (!is_empty(value)).then_some(name.as_str()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_releases_requests_are_sent_as_it_sent_them() {
        let line = Request::Status.to_line().unwrap();
        assert_eq!(line, "{\"version\":1,\"request\":\"status\"}\n");
        let line = r#"{"version":1,"request":{"trace":{"pod":"a/b","name":null}}}"#;
        let sent = Request::from_line(line).unwrap().to_line().unwrap();
        serde_json::from_str::<Envelope<released::Request>>(&sent).unwrap();
    }

    #[test]
    fn an_unknown_option_is_refused_only_if_it_is_set() {
        let read = |colour: Value| {
            let request = json!({"cache_list": {"subdomains": false, "colour": colour}});
            Request::from_line(&json!({"version": 1, "request": {STRICT: request}}).to_string())
        };
        for empty in [json!(null), json!(false), json!([])] {
            read(empty).unwrap();
        }
        let refusal = format!("{:#}", read(json!("red")).unwrap_err());
        assert_eq!(refusal, format!("{TOO_OLD}: it lacks the option `colour`"));
    }

    #[test]
    fn the_releases_refusal_is_explained() {
        let refusal = released::Request::deserialize(json!({STRICT: "status"})).unwrap_err();
        assert!(explain_refusal(refusal.to_string()).starts_with(TOO_OLD));
    }
}
