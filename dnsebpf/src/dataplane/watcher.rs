//! The thread that follows the node's interfaces. Attaching can block for tens of milliseconds,
//! which the thread that answers queries never may.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use super::control::ControlBlock;
use super::netlink::Monitor;
use super::pins::Pins;
use super::reconcile::Reconciler;
use super::{InterfaceStatus, PodRules};

/// How often an instance looks whether the hooks have changed hands.
const OWNER_CHECK: Duration = Duration::from_millis(500);

/// The programs' own log.
pub struct DebugLog {
    pub fd: OwnedFd,
    pub flush: Box<dyn FnMut() + Send>,
}

/// Only the latest of each request matters, so this is all the queue there is.
#[derive(Default)]
struct Requests {
    take_over: Option<mpsc::SyncSender<Result<()>>>,
    rules: Option<PodRules>,
    refresh_front: bool,
    stop: bool,
}

#[derive(Default)]
struct Mailbox {
    requests: Requests,
    is_ringing: bool,
    has_taken_over: bool,
    interfaces: Vec<InterfaceStatus>,
}

pub struct Watcher {
    mailbox: Arc<Mutex<Mailbox>>,
    bell: PipeWriter,
}

impl Watcher {
    pub fn spawn(
        reconciler: Reconciler,
        pins: Option<Arc<Pins>>,
        control: Arc<ControlBlock>,
        debug_log: Option<DebugLog>,
    ) -> Result<Self> {
        let mailbox = Arc::<Mutex<Mailbox>>::default();
        let (ringing, bell) = std::io::pipe()?;
        let monitor = Monitor::open().context("cannot follow the node's interfaces")?;
        let worker = Worker {
            reconciler,
            pins,
            control,
            debug_log,
            monitor,
            ringing,
            mailbox: Arc::clone(&mailbox),
            due: None,
        };
        thread::Builder::new()
            .name("interfaces".into())
            .spawn(move || worker.run())?;
        Ok(Self { mailbox, bell })
    }

    fn request(&self, fill_in: impl FnOnce(&mut Requests)) {
        let mut mailbox = self.mailbox.lock();
        fill_in(&mut mailbox.requests);
        if !std::mem::replace(&mut mailbox.is_ringing, true) {
            let _ = (&self.bell).write(&[0]);
        }
    }

    pub fn take_over(&self) -> Result<()> {
        let (report, done) = mpsc::sync_channel(1);
        self.request(|requests| requests.take_over = Some(report));
        done.recv().context("the dataplane was closed")?
    }

    pub fn set_pod_rules(&self, rules: PodRules) {
        self.request(|requests| requests.rules = Some(rules));
    }

    pub fn refresh_front(&self) {
        self.request(|requests| requests.refresh_front = true);
    }

    pub fn stop(&self) {
        self.request(|requests| requests.stop = true);
    }

    pub fn has_taken_over(&self) -> bool {
        self.mailbox.lock().has_taken_over
    }

    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        self.mailbox.lock().interfaces.clone()
    }
}

struct Worker {
    reconciler: Reconciler,
    pins: Option<Arc<Pins>>,
    control: Arc<ControlBlock>,
    debug_log: Option<DebugLog>,
    monitor: Monitor,
    ringing: PipeReader,
    mailbox: Arc<Mutex<Mailbox>>,
    /// When the next pass is due.
    due: Option<Instant>,
}

impl Worker {
    fn run(mut self) {
        let mut is_active = false;
        loop {
            let requests = self.wait();
            if requests.stop {
                // Without a bpffs, dropping the reconciler would unhook the pods before we exit.
                return std::mem::forget(self.reconciler);
            }
            let mut changed = requests.refresh_front || requests.rules.is_some();
            for change in self.monitor.changes() {
                changed |= self.reconciler.note(change);
            }
            if let Some(rules) = requests.rules {
                self.reconciler.set_rules(rules);
            }
            if requests.refresh_front {
                self.reconciler.refresh_front();
            }
            if let Some(report) = requests.take_over {
                let result = self.take_over();
                is_active |= result.is_ok();
                let _ = report.send(result);
            } else if is_active {
                self.keep_up(changed);
            }
        }
    }

    fn wait(&mut self) -> Requests {
        let until_due = self
            .due
            .map(|due| due.saturating_duration_since(Instant::now()) + Duration::from_millis(1));
        let timeout =
            PollTimeout::try_from(until_due.map_or(OWNER_CHECK, |left| left.min(OWNER_CHECK)));
        let sources = [self.ringing.as_fd(), self.monitor.as_fd()]
            .into_iter()
            .chain(self.debug_log.iter().map(|log| log.fd.as_fd()));
        let mut sources: Vec<_> = sources
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let _ = poll(&mut sources, timeout.unwrap_or(PollTimeout::ZERO));
        let rang = sources[0].any().unwrap_or(false);
        let hung_up = rang && matches!(self.ringing.read(&mut [0]), Ok(0));
        if let Some(log) = &mut self.debug_log {
            (log.flush)();
        }
        let mut mailbox = self.mailbox.lock();
        mailbox.is_ringing &= !rang;
        mailbox.requests.stop |= hung_up;
        std::mem::take(&mut mailbox.requests)
    }

    fn take_over(&mut self) -> Result<()> {
        let _exclusive = self.pins.as_ref().and_then(|pins| pins.lock());
        if let Some(pins) = &self.pins {
            pins.become_owner().context("cannot claim the hooks")?;
        }
        let live = self.pins.as_ref().map(|pins| pins.live_instances());
        self.reconciler.take_over(live.as_deref())?;
        if let Some(pins) = &self.pins {
            pins.remove_remains();
        }
        self.due = Some(Instant::now());
        let mut mailbox = self.mailbox.lock();
        mailbox.has_taken_over = true;
        mailbox.interfaces = self.reconciler.statuses();
        Ok(())
    }

    fn keep_up(&mut self, changed: bool) {
        if let Some(pins) = self.pins.as_ref().filter(|pins| !pins.is_owner()) {
            self.due = None;
            if self.control.serves_anyone() && !pins.owner_is_alive() {
                tracing::warn!("the instance that took the hooks is gone; taking them back");
                if let Err(error) = self.take_over() {
                    tracing::warn!("cannot take the hooks back: {error:#}");
                }
            }
            return;
        }
        if !changed && self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let _exclusive = self.pins.as_ref().and_then(|pins| pins.lock());
        if self.pins.as_ref().is_none_or(|pins| pins.is_owner()) {
            self.due = self.reconciler.pass().map(|delay| Instant::now() + delay);
            self.mailbox.lock().interfaces = self.reconciler.statuses();
        }
    }
}
