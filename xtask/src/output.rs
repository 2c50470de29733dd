//! Writing the files that a chore makes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Makes the directory too, and prints the path.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}
