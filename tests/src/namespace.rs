//! A network namespace with its own view of the file system.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::{panic, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

use crate::paths::search_path;
use crate::process::Process;
use crate::wait::wait_until;

/// A network and a mount namespace, which last as long as a clone, socket or process uses them.
#[derive(Clone)]
pub struct Namespace(Arc<Handles>);

struct Handles {
    net: File,
    mounts: File,
    root: File,
}

impl Namespace {
    /// A namespace with only loopback, an empty `/run` and `/var/lib`, and a scratch copy of `/etc`.
    pub fn sealed() -> Self {
        Self::create(|| {
            mount_new("tmpfs", "/run", "mode=755");
            mount_new("tmpfs", "/var/lib", "mode=755");
            for dir in ["/run/.etc/upper", "/run/.etc/work"] {
                fs::create_dir_all(dir).expect("create the layers of /etc");
            }
            let layers = "lowerdir=/etc,upperdir=/run/.etc/upper,workdir=/run/.etc/work";
            mount_new("overlay", "/etc", layers);
            replace_file("/etc/resolv.conf".as_ref(), b"nameserver 127.0.0.1\n");
            replace_file("/etc/hosts".as_ref(), b"127.0.0.1 localhost\n");
            replace_file("/etc/nsswitch.conf".as_ref(), b"hosts: files dns\n");
        })
    }

    /// A new network namespace that shares this one's files, except for `/etc/resolv.conf`.
    pub fn child(&self, resolv_conf: &str) -> Self {
        self.run(|| {
            Self::create(|| {
                // A mount on the file itself would vanish when the parent's is renamed over.
                let layers = tempfile::tempdir_in("/run/.etc")
                    .expect("a directory")
                    .keep();
                fs::write(layers.join("resolv.conf"), resolv_conf).expect("write resolv.conf");
                for name in ["hosts", "nsswitch.conf"] {
                    fs::copy(Path::new("/etc").join(name), layers.join(name)).expect("copy");
                }
                nix::mount::umount2("/etc", nix::mount::MntFlags::MNT_DETACH).expect("umount");
                let layers = format!("lowerdir={}:/etc", layers.display());
                mount_new("overlay", "/etc", &layers);
            })
        })
    }

    /// Combines the network namespace `net` with this namespace's files.
    pub(crate) fn with_network(&self, net: File) -> Self {
        let share = |file: &File| file.try_clone().expect("duplicate a descriptor");
        let (mounts, root) = (share(&self.0.mounts), share(&self.0.root));
        Self(Arc::new(Handles { net, mounts, root }))
    }

    fn create(prepare_mounts: impl FnOnce() + Send) -> Self {
        let namespace = on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
                .expect("creating namespaces needs root: use `cargo xtask test`");
            let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
            mount(None::<&str>, "/", None::<&str>, private, None::<&str>)
                .expect("make the mounts private");
            mount_new("sysfs", "/sys", "");
            prepare_mounts();
            let open = |path| File::open(path).expect("open the new namespace");
            Self(Arc::new(Handles {
                net: open("/proc/thread-self/ns/net"),
                mounts: open("/proc/thread-self/ns/mnt"),
                root: open("/"),
            }))
        });
        // Addresses are usable at once, and nothing is inherited from the machine.
        for scope in ["all", "default"] {
            namespace.sysctl(&format!("net.ipv6.conf.{scope}.disable_ipv6"), "0");
            namespace.sysctl(&format!("net.ipv6.conf.{scope}.accept_dad"), "0");
            namespace.sysctl(&format!("net.ipv4.conf.{scope}.rp_filter"), "0");
        }
        namespace.ip("link set lo up");
        namespace
    }

    /// Runs `work` on a thread inside. Sockets that it opens stay inside, wherever they are used.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_FS).expect("detach the thread's root directory");
            self.0.enter().expect("enter the namespace");
            work()
        })
    }

    /// A command that runs inside, in `/`, with a clean environment and the tools on its `PATH`.
    #[allow(unsafe_code)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", search_path())
            .env("HOME", "/run")
            .env("TMPDIR", "/run");
        let handles = Arc::clone(&self.0);
        // SAFETY: between fork and exec the closure only makes system calls.
        unsafe {
            command.pre_exec(move || {
                handles.enter()?;
                Ok(set_pdeathsig(Signal::SIGKILL)?)
            });
        }
        command
    }

    /// Starts a program inside, in the background.
    pub fn spawn(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Process {
        let mut command = self.command(program);
        command.args(args);
        Process::spawn(command)
    }

    /// Runs a shell script inside and returns its output. Panics if it fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.pipe("sh", &["-ec", script], "")
    }

    /// Runs `ip` commands, one per line, and returns their output.
    #[track_caller]
    pub fn ip(&self, commands: &str) -> String {
        self.pipe("ip", &["-batch", "-"], &format!("{commands}\n"))
    }

    /// Adds addresses to `lo`, and waits until they can be used. The kernel sets an IPv6 address up
    /// in the background, and adds its local route last.
    #[track_caller]
    pub fn add_loopback_addresses(&self, addresses: &[IpAddr]) {
        let add = |address| format!("address add {address} dev lo\n");
        self.ip(&addresses.iter().map(add).collect::<String>());
        wait_until("the addresses' local routes", || {
            let routes = self.ip("route show table all type local");
            let is_routed = |address| routes.contains(&format!("local {address} "));
            addresses.iter().all(is_routed)
        });
    }

    /// Runs an nftables script and returns its output.
    #[track_caller]
    pub fn nft(&self, script: &str) -> String {
        self.pipe("nft", &["-f", "-"], &format!("{script}\n"))
    }

    #[track_caller]
    pub(crate) fn pipe(&self, program: &str, args: &[&str], input: &str) -> String {
        let mut child = self
            .command(program)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{program}: {error}; run `cargo xtask setup`"));
        let written = child
            .stdin
            .take()
            .expect("a pipe")
            .write_all(input.as_bytes());
        let output = child.wait_with_output().expect("wait for the command");
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && written.is_ok(),
            "{program} {args:?} failed:\n{input}{stdout}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        stdout.into_owned()
    }

    /// Sets one of this namespace's `net.*` sysctls.
    pub fn sysctl(&self, name: &str, value: &str) {
        assert!(name.starts_with("net."), "{name} is not per namespace");
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        self.run(|| fs::write(path, value))
            .unwrap_or_else(|error| panic!("set {name}: {error}"));
    }

    /// A path by which the test process reaches the file that is `path` inside.
    pub fn path(&self, path: &str) -> PathBuf {
        PathBuf::from(format!("{}/{path}", descriptor_path(&self.0.root)))
    }

    /// Atomically replaces a file below `/run`, `/var/lib` or `/etc`, and returns `path`.
    pub fn write<'p>(&self, path: &'p str, contents: impl AsRef<[u8]>) -> &'p str {
        assert!(
            ["/run/", "/var/lib/", "/etc/"]
                .iter()
                .any(|dir| path.starts_with(dir)),
            "{path} is not private to the namespace"
        );
        let contents = contents.as_ref();
        self.run(|| replace_file(path.as_ref(), contents));
        path
    }

    pub fn read(&self, path: &str) -> String {
        self.run(|| fs::read_to_string(path))
            .unwrap_or_else(|error| panic!("read {path}: {error}"))
    }

    /// The network namespace as a file, for `ip link set DEV netns PATH`.
    pub fn netns_path(&self) -> String {
        descriptor_path(&self.0.net)
    }
}

impl Handles {
    fn enter(&self) -> io::Result<()> {
        setns(&self.net, CloneFlags::CLONE_NEWNET)?;
        Ok(setns(&self.mounts, CloneFlags::CLONE_NEWNS)?)
    }
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|e| panic::resume_unwind(e))
}

pub(crate) fn mount_new(kind: &str, target: &str, options: &str) {
    mount(
        Some(kind),
        target,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .unwrap_or_else(|error| panic!("mount {kind} on {target}: {error}"));
}

fn replace_file(path: &Path, contents: &[u8]) {
    let dir = path.parent().expect("a file has a directory");
    let staged = dir.join(format!(".staged-{:x}", rand::random::<u64>()));
    fs::create_dir_all(dir)
        .and_then(|()| fs::write(&staged, contents))
        .and_then(|()| fs::rename(&staged, path))
        .unwrap_or_else(|error| panic!("write {}: {error}", path.display()));
}
