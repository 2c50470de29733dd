//! Carries a file's owner and extended attributes, such as its SELinux label and its ACL, over to
//! the file that replaces it. Links are not followed: they have a label too.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

/// These hold a hash of the old file, which would be wrong for the new one.
const INTEGRITY_HASHES: [&str; 2] = ["security.evm", "security.ima"];

/// Only what differs is changed, since even setting an unchanged value can take a privilege.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let owner = |path: &Path| path.symlink_metadata().map(|file| (file.uid(), file.gid()));
    let (wanted, found) = (extended(from)?, extended(to)?);
    for (name, value) in &wanted {
        if found.get(name) != Some(value) && can_have(to, name) {
            xattr::set(to, name, value).map_err(|error| naming(name.display(), &error))?;
        }
    }
    // A new file inherits its directory's default ACL, which the old one may not have had.
    let acl = OsStr::new("system.posix_acl_access");
    if found.contains_key(acl) && !wanted.contains_key(acl) {
        xattr::remove(to, acl).map_err(|error| naming(acl.display(), &error))?;
    }
    let (user, group) = owner(from)?;
    // Owning a link gives no right to change what is read through it, but owning a file would.
    if owner(to)? != (user, group) && !from.is_symlink() {
        lchown(to, Some(user), Some(group)).map_err(|error| naming("owner", &error))?;
    }
    Ok(())
}

fn extended(path: &Path) -> io::Result<BTreeMap<OsString, Vec<u8>>> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(BTreeMap::new()),
        names => names?,
    };
    let mut attributes = BTreeMap::new();
    for name in names.filter(|name| !INTEGRITY_HASHES.iter().any(|hash| name == hash)) {
        if let Some(value) = xattr::get(path, &name)? {
            attributes.insert(name, value);
        }
    }
    Ok(attributes)
}

/// A link can have neither an ACL nor a user's attributes.
fn can_have(path: &Path, name: &OsStr) -> bool {
    let is_in = |class: &str| name.as_encoded_bytes().starts_with(class.as_bytes());
    !path.is_symlink() || is_in("security.") || is_in("trusted.")
}

fn naming(attribute: impl std::fmt::Display, error: &io::Error) -> io::Error {
    let message = format!("cannot keep its {attribute}: {error}");
    io::Error::new(error.kind(), message)
}
