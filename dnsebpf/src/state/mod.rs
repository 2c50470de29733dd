//! Files that outlive the process.
//!
//! Each file in the state directory has a [`Format`], and holds `{"version": N, "state": ...}`. A
//! release reads every earlier version, through the format's migrations.

mod atomic;

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::atomic::write_with;

pub use atomic::{replace, write};

/// The last good configuration.
pub(crate) const CONFIG: Format = Format::new("config.json", 1, &[]);
/// Which pods may be served.
pub(crate) const PODS: Format = Format::new("pods.json", 1, &[]);
/// The host's original resolv.conf.
pub(crate) const RESOLV_CONF: Format = Format::new("resolv-conf.json", 1, &[]);

const OWNER_ONLY: u32 = 0o600;

/// Turns the `state` of one version into that of the next. It works on JSON, so that the types of
/// earlier versions need not be kept.
type Migration = fn(Value) -> anyhow::Result<Value>;

/// One file of the state directory. A new field with `#[serde(default)]` needs no new version. For
/// any other change, raise the version and append a migration; earlier releases then cannot read
/// the file.
pub(crate) struct Format {
    file_name: &'static str,
    version: u32,
    /// The first leads from version 1 to 2, the second from 2 to 3, and so on.
    migrations: &'static [Migration],
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    state: T,
}

impl Format {
    /// Formats are constants, so a missing migration is a compile error.
    const fn new(file_name: &'static str, version: u32, migrations: &'static [Migration]) -> Self {
        assert!(
            version as usize == migrations.len() + 1,
            "each version after the first needs one migration"
        );
        Self {
            file_name,
            version,
            migrations,
        }
    }

    pub(crate) fn path(&self, directory: &Path) -> PathBuf {
        directory.join(self.file_name)
    }

    /// Reads the file and migrates it to the current version. Returns `None` if there is no file.
    ///
    /// Loading does not change the file. The next [`Self::save`] writes the current version.
    pub(crate) fn load<T: DeserializeOwned>(&self, directory: &Path) -> anyhow::Result<Option<T>> {
        let path = self.path(directory);
        let state = match File::open(&path) {
            Ok(file) => self.decode(&file),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.into()),
        };
        state
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode<T: DeserializeOwned>(&self, mut file: &File) -> anyhow::Result<T> {
        let (found, current) = (version_of(file)?, self.version);
        ensure!(found > 0, "its version is 0, which no release writes");
        if found > current {
            bail!(
                "a newer release wrote it: its version is {found}, and this release reads up to \
                 {current}"
            );
        }
        file.rewind()?;
        let Versioned::<Value> { mut state, .. } = serde_json::from_reader(BufReader::new(file))?;
        for version in found..current {
            let migrate = self.migrations[version as usize - 1];
            state = migrate(state)
                .with_context(|| format!("cannot migrate it from version {version}"))?;
        }
        Ok(serde_json::from_value(state)?)
    }

    /// Writes the file in the current version.
    pub(crate) fn save(&self, directory: &Path, state: &impl Serialize) -> anyhow::Result<()> {
        let path = self.path(directory);
        let save = || {
            fs::create_dir_all(directory)?;
            self.back_up_if_newer(&path)?;
            let version = self.version;
            // The text can be many megabytes, so it is never held whole.
            write_with(&path, OWNER_ONLY, |file| {
                let mut file = BufWriter::new(file);
                serde_json::to_writer(&mut file, &Versioned { version, state })?;
                file.flush()
            })
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }

    /// After a rollback the file may be a newer release's, which this one cannot read and is about
    /// to overwrite. A copy named like `config.json.v2` keeps what it holds.
    fn back_up_if_newer(&self, path: &Path) -> io::Result<()> {
        if let Ok(file) = File::open(path)
            && let Ok(version) = version_of(&file)
            && version > self.version
        {
            let copy = path.with_added_extension(format!("v{version}"));
            write(&copy, &fs::read(path)?, OWNER_ONLY)?;
            tracing::warn!(
                "a newer release wrote {}: it is kept as {}",
                path.display(),
                copy.display()
            );
        }
        Ok(())
    }

    /// Whether [`Self::back_up_if_newer`] gives its copies such a name.
    fn is_backup(&self, file_name: &str) -> bool {
        let version = file_name.strip_prefix(&format!("{}.v", self.file_name));
        version.is_some_and(|version| version.parse::<u32>().is_ok())
    }
}

/// Reads the version alone, since a newer release may have changed everything else.
fn version_of(file: &File) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    serde_json::from_reader(BufReader::new(file)).map(|Header { version }| version)
}

/// Removes the saved configuration, the saved verdicts and any copies of those two, and returns
/// their paths. [`RESOLV_CONF`] and its copies stay, since they may be the only record of the host's
/// own file.
pub fn remove_all(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut paths = vec![CONFIG.path(directory), PODS.path(directory)];
    paths.retain(|path| path.exists());
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_backup = |format: &Format| format.is_backup(&name.to_string_lossy());
        if [CONFIG, PODS].iter().any(is_backup) {
            paths.push(entry.path());
        }
    }
    for path in &paths {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use serde_json::json;
    use tempfile::TempDir;

    use super::*;

    /// Version 1 had `name`, version 2 renamed it to `zone`, and version 3 made that a list.
    const ZONES: Format = Format::new("zones.json", 3, &[rename_to_zone, make_a_list]);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Zones {
        zones: Vec<String>,
    }

    fn rename_to_zone(state: Value) -> anyhow::Result<Value> {
        Ok(json!({ "zone": state.get("name").context("it has no name")? }))
    }

    fn make_a_list(state: Value) -> anyhow::Result<Value> {
        Ok(json!({ "zones": [state.get("zone").context("it has no zone")?] }))
    }

    fn zones() -> Zones {
        Zones {
            zones: vec!["a.test".into()],
        }
    }

    fn directory_with(json: &str) -> TempDir {
        let directory = TempDir::new().unwrap();
        fs::write(ZONES.path(directory.path()), json).unwrap();
        directory
    }

    fn text(directory: &TempDir, name: &str) -> String {
        fs::read_to_string(directory.path().join(name)).unwrap()
    }

    #[test]
    fn every_version_is_migrated_to_the_current_one_and_left_as_it_is_on_disk() {
        for json in [
            r#"{"version":1,"state":{"name":"a.test"}}"#,
            r#"{"version":2,"state":{"zone":"a.test"}}"#,
            r#"{"version":3,"state":{"zones":["a.test"]}}"#,
        ] {
            let directory = directory_with(json);
            assert_eq!(ZONES.load(directory.path()).unwrap(), Some(zones()));
            assert_eq!(text(&directory, "zones.json"), json);
        }
    }

    #[test]
    fn a_missing_file_is_no_error_and_saving_creates_its_directory() {
        let parent = TempDir::new().unwrap();
        let directory = parent.path().join("state");
        assert_eq!(ZONES.load::<Zones>(&directory).unwrap(), None);
        ZONES.save(&directory, &zones()).unwrap();
        assert_eq!(
            text(&parent, "state/zones.json"),
            r#"{"version":3,"state":{"zones":["a.test"]}}"#
        );
        let mode = ZONES.path(&directory).metadata().unwrap().mode();
        assert_eq!(mode & 0o777, 0o600);
    }

    #[test]
    fn bad_input_is_refused_with_its_path_and_cause_and_can_be_overwritten() {
        for (json, cause) in [
            ("", "EOF"),
            (r#"{"version":3,"state":{"zones":["a."#, "EOF"),
            (r#"{"state":{}}"#, "missing field `version`"),
            (r#"{"version":3}"#, "missing field `state`"),
            (r#"{"version":"3","state":{}}"#, "invalid type"),
            (r#"{"version":-1,"state":{}}"#, "invalid value"),
            (r#"{"version":0,"state":{}}"#, "its version is 0"),
            (r#"{"version":1,"state":7}"#, "version 1: it has no name"),
            (r#"{"version":2,"state":{}}"#, "version 2: it has no zone"),
            (r#"{"version":1,"state":{"name":7}}"#, "invalid type"),
        ] {
            let directory = directory_with(json);
            let error = format!("{:#}", ZONES.load::<Zones>(directory.path()).unwrap_err());
            assert!(
                error.contains("zones.json") && error.contains(cause),
                "{json}: {error}"
            );
            ZONES.save(directory.path(), &zones()).unwrap();
            assert_eq!(ZONES.load(directory.path()).unwrap(), Some(zones()));
            assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_newer_file_is_refused_and_survives_saving() {
        let newer = r#"{"version":4,"anything":"else"}"#;
        let directory = directory_with(newer);
        let error = format!("{:#}", ZONES.load::<Zones>(directory.path()).unwrap_err());
        let cause = "a newer release wrote it: its version is 4, and this release reads up to 3";
        assert!(error.ends_with(cause), "{error}");
        for _ in 0..2 {
            ZONES.save(directory.path(), &zones()).unwrap();
            assert_eq!(ZONES.load(directory.path()).unwrap(), Some(zones()));
            assert_eq!(text(&directory, "zones.json.v4"), newer);
        }
    }

    #[test]
    fn a_newer_file_that_cannot_be_copied_is_not_overwritten() {
        let newer = r#"{"version":4,"state":{}}"#;
        let directory = directory_with(newer);
        fs::create_dir(directory.path().join("zones.json.v4")).unwrap();
        assert!(ZONES.save(directory.path(), &zones()).is_err());
        assert_eq!(text(&directory, "zones.json"), newer);
    }

    #[test]
    fn removal_takes_our_files_and_their_copies_and_nothing_else() {
        let directory = TempDir::new().unwrap();
        let path = |name| directory.path().join(name);
        let ours = ["config.json", "pods.json", "pods.json.v2"].map(path);
        let others = [
            "config.json.vim",
            "notes.v2",
            "resolv-conf.json",
            "resolv-conf.json.v2",
        ]
        .map(path);
        for file in ours.iter().chain(&others) {
            fs::write(file, "").unwrap();
        }
        assert_eq!(remove_all(directory.path()).unwrap(), ours);
        assert!(!ours.iter().any(|file| file.exists()));
        assert!(others.iter().all(|file| file.exists()));
        assert!(remove_all(&path("missing")).unwrap().is_empty());
    }
}
