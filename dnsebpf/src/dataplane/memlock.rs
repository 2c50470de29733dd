//! The limit on locked memory. Before Linux 5.11, the maps and programs of all of a user's
//! processes count against it.

use aya::util::KernelVersion;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

/// This takes CAP_SYS_RESOURCE. aya would try only once, and `doctor` tries with and without that.
pub fn lift() {
    if remedy().is_some() {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
    }
}

/// Runs `work`, and undoes any [`lift`] in it. The limit is the whole process's.
pub fn restoring<T>(work: impl FnOnce() -> T) -> T {
    let before = getrlimit(Resource::RLIMIT_MEMLOCK);
    let outcome = work();
    let _ = before.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, soft, hard));
    outcome
}

/// Says how to lift the limit, if it still holds for maps and programs.
pub fn remedy() -> Option<String> {
    let applies = KernelVersion::current().ok()? < KernelVersion::new(5, 11, 0);
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (applies && limit != RLIM_INFINITY).then(|| {
        format!(
            "before Linux 5.11 eBPF counts against the limit on locked memory, here {} KiB: add \
             SYS_RESOURCE to the container's securityContext.capabilities, or give the container \
             runtime LimitMEMLOCK=infinity",
            limit / 1024
        )
    })
}
