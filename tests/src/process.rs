//! A background process that cannot outlive its test.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::{wait_for, wait_until};

const LOG_LINES_ON_PANIC: usize = 60;

type SpawnRequest = (Command, Sender<io::Result<Child>>);

/// The parent-death signal fires when the spawning *thread* ends, so one lasting thread spawns all.
static SPAWNER: LazyLock<Sender<SpawnRequest>> = LazyLock::new(|| {
    let (requests, queue) = mpsc::channel::<SpawnRequest>();
    thread::spawn(move || {
        for (mut command, result) in queue {
            let _ = result.send(command.spawn());
        }
    });
    requests
});

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Process {
    description: String,
    pid: u32,
    child: Mutex<Child>,
    log: File,
}

impl Process {
    /// Starts a command from [`Namespace::command`](crate::Namespace::command), capturing its output.
    pub fn spawn(mut command: Command) -> Self {
        let description = format!(
            "{:?} {:?}",
            command.get_program(),
            command.get_args().collect::<Vec<_>>()
        );
        let log = tempfile::tempfile().expect("create a log file");
        fcntl(&log, FcntlArg::F_SETFL(OFlag::O_APPEND)).expect("append to the log file");
        let output = || log.try_clone().expect("share the log file");
        command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output());

        let (result, spawned) = mpsc::channel();
        SPAWNER.send((command, result)).expect("the spawner runs");
        let child = spawned
            .recv()
            .expect("the spawner answers")
            .unwrap_or_else(|error| panic!("start {description}: {error}"));
        Self {
            description,
            pid: child.id(),
            child: Mutex::new(child),
            log,
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().map_or(0, |file| file.len()) as usize];
        self.log.read_exact_at(&mut bytes, 0).expect("read the log");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for a log line that contains `text`, and returns it. Panics if the process ends first.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || {
            let exit = self.exit_status();
            let line = self
                .log()
                .lines()
                .find(|line| line.contains(text))
                .map(String::from);
            if let (None, Some(status)) = (&line, exit) {
                panic!("ended ({status}) before logging {text:?}");
            }
            line
        })
    }

    /// How the process ended, or `None` while it runs.
    fn exit_status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock().expect("no panic under this lock");
        child.try_wait().expect("poll the process")
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        // Once the process has been reaped, its id may be another's.
        assert!(self.is_running(), "{} has already ended", self.description);
        kill(Pid::from_raw(self.pid as i32), signal).expect("signal the process");
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for("the process to end", || self.exit_status())
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        self.wait();
    }

    /// Sends SIGSTOP and waits until it has taken effect.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("the process to stop", || {
            std::fs::read_to_string(format!("/proc/{}/status", self.pid))
                .is_ok_and(|status| status.contains("State:\tT"))
        });
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_ON_PANIC)..];
            eprintln!("--- log of {}\n{}", self.description, tail.join("\n"));
        }
    }
}
