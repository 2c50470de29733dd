//! Replacing a file so that a reader never sees it half written.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// Replaces a file atomically. `mode` is for a new file: an existing one keeps its mode and owner.
pub fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    write_with(path, mode, |file| file.write_all(content))
}

pub(super) fn write_with(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let old = path.symlink_metadata().ok().filter(fs::Metadata::is_file);
    replace(path, |temporary| {
        let mut file = File::create_new(temporary)?;
        let mode = old.as_ref().map_or(mode, MetadataExt::mode);
        file.set_permissions(Permissions::from_mode(mode))?;
        if let Some(old) = &old {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        fill(&mut file)?;
        file.sync_all()
    })
}

/// Calls `make` to create a temporary file next to `path`, and then renames that over `path`.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let temporary = path.with_added_extension("dnsebpf-new");
    let _ = fs::remove_file(&temporary);
    let result = make(&temporary).and_then(|()| fs::rename(&temporary, path));
    if result.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    result?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
