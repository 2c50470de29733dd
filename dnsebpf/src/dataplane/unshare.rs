//! Opening sockets in a new network namespace, with no thread staying inside.

#![allow(unsafe_code)]

use std::io;

use anyhow::{Result, anyhow};
use nix::sched::{CloneFlags, clone};
use socket2::{Domain, Socket, Type};

/// Calls `open` with the flags for [`in_new_namespace`], a second time if the first lacks privilege.
pub fn with_or_without_user_namespace<T>(open: impl Fn(CloneFlags) -> io::Result<T>) -> Result<T> {
    // Owning a new user namespace gives us every capability over a network namespace in it.
    open(CloneFlags::empty()).or_else(|plain| {
        open(CloneFlags::CLONE_NEWUSER).map_err(|nested| {
            anyhow!(
                "cannot make a private network namespace ({plain}), nor one in a user namespace ({nested}): \
                 add CAP_SYS_ADMIN and CAP_NET_BIND_SERVICE, as the chart's privileges=sysAdmin does, or allow user namespaces"
            )
        })
    })
}

/// Runs `work` in a child that has a new network namespace, and our memory and descriptors.
/// `work` must only make system calls.
pub fn in_new_namespace<T>(flags: CloneFlags, work: impl Fn() -> T) -> io::Result<T> {
    let shared = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | CloneFlags::CLONE_FILES;
    let mut stack = vec![0; 256 << 10];
    let mut result = None;
    let child = Box::new(|| {
        result = Some(work());
        0
    });
    // SAFETY: this thread is suspended until the child exits, so the child has our thread-local
    // state and `result` to itself. It takes no lock, and its stack is ample.
    let pid = unsafe {
        clone(
            child,
            &mut stack,
            flags | shared | CloneFlags::CLONE_NEWNET,
            Some(libc::SIGCHLD),
        )
    }?;
    let _ = nix::sys::wait::waitpid(pid, None);
    result.ok_or_else(|| io::Error::other("the child that makes it was killed"))
}

/// Opens a non-blocking socket for IPv4 and one for IPv6.
pub fn socket_of_each_family(kind: Type) -> [io::Result<Socket>; 2] {
    [Domain::IPV4, Domain::IPV6].map(|domain| Socket::new(domain, kind.nonblocking(), None))
}
