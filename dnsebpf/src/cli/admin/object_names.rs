//! Checks the names of Kubernetes objects in flags, before they become part of a URL.

type Checked = Result<String, &'static str>;

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

fn is_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

pub fn namespace(text: &str) -> Checked {
    let is_valid = text.len() <= 63 && is_label(text);
    let rule = "a namespace is at most 63 lower-case letters, digits and inner hyphens";
    is_valid.then(|| text.to_owned()).ok_or(rule)
}

/// Also as `kubectl get nodes -o name` prints it.
pub fn node(text: &str) -> Checked {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let rule = "a node's name has only lower-case letters, digits, dots and inner hyphens";
    is_name(name).then(|| name.to_owned()).ok_or(rule)
}

/// A word with no namespace may also be an address or an interface.
pub fn pod(text: &str) -> Checked {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.:@".contains(c);
    let is_valid = match text.split_once('/') {
        Some((first, name)) => namespace(first).is_ok() && is_name(name),
        None => !text.trim_matches('.').is_empty() && text.chars().all(is_plain),
    };
    let rule = "expected NAMESPACE/NAME, a name, an address or an interface";
    is_valid.then(|| text.to_owned()).ok_or(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_cannot_change_the_url_that_it_is_put_in() {
        for good in ["shop/web-0.a", "web", "fd00::1", "veth_A.7"] {
            assert!(pod(good).is_ok(), "{good}");
        }
        for bad in [
            "",
            "..",
            "shop/",
            "/web",
            "a/b/c",
            "shop/..",
            "web?watch=1",
            "Shop/web",
        ] {
            assert!(pod(bad).is_err(), "{bad}");
        }
    }
}
