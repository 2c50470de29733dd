//! The released versions, with which today's code must stay compatible.

use std::fmt;
use std::path::PathBuf;

use crate::paths::tools_dir;

/// Every release, oldest first. Set-up builds each one, and the tests compare with each one.
pub const RELEASES: &[Release] = &[Release("125cf5eaf26796bba9215a7c2a30328f4c09accc")];

/// A release, given by the full hash of its commit.
#[derive(Clone, Copy, Debug)]
pub struct Release(&'static str);

impl Release {
    /// The cargo profile of the binary that the tests run. It is the quickest one to build.
    pub const TEST_PROFILE: &str = "dev";

    pub fn latest() -> Self {
        *RELEASES.last().expect("there is a release")
    }

    pub fn commit(self) -> &'static str {
        self.0
    }

    /// The directory that holds what has been built from this release.
    pub fn dir(self) -> PathBuf {
        tools_dir().join("releases").join(self.to_string())
    }

    /// Where the binary of a cargo profile is kept, once it has been built.
    pub fn binary_path(self, profile: &str) -> PathBuf {
        self.dir().join(profile).join("dnsebpf")
    }

    /// The binary that the tests run. Panics if set-up has not built it.
    #[track_caller]
    pub fn binary(self) -> PathBuf {
        let path = self.binary_path(Self::TEST_PROFILE);
        assert!(
            path.is_file(),
            "{} is missing: run `cargo xtask setup`",
            path.display()
        );
        path
    }
}

/// Shows the abbreviated hash.
impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0[..7])
    }
}
