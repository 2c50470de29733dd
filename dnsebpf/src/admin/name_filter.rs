//! The name by which a request narrows what it is about.

use anyhow::{Result, anyhow};

use crate::wire::Name;

/// With no name it is the root, below which every name lies.
pub fn parse_name(text: Option<&str>) -> Result<Name> {
    let text = text.unwrap_or(".");
    text.parse()
        .map_err(|error| anyhow!("`{text}` is not a domain name: {error}"))
}
