//! Monitors node-cache's interface and firewall rules, whether node-cache still runs or was killed.

use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::watch;
use tracing::{info, warn};

use crate::config::Settings;
use crate::dataplane::leftovers::{Interface, Rules};
use crate::essential;

const INTERFACE_INTERVAL: Duration = Duration::from_secs(1);
const RULES_INTERVAL: Duration = Duration::from_secs(10);

struct Monitor {
    interface: String,
    port: u16,
    rules: watch::Sender<Rules>,
    /// Whether something listened on the interface at the last check. `None` if it was not there.
    was_listened_on: Option<bool>,
    last_failure: String,
}

/// The rules are known when this returns, and followed from then on. There is nothing to follow
/// with the dataplane off.
pub(super) fn follow(settings: &Settings) -> io::Result<watch::Receiver<Rules>> {
    let (rules, receiver) = watch::channel(Rules::default());
    if settings.dataplane {
        let mut monitor = Monitor {
            interface: settings.node_cache_interface.clone(),
            port: settings.port,
            rules,
            was_listened_on: None,
            last_failure: String::new(),
        };
        monitor.attempt(Monitor::read_rules);
        essential::spawn_thread("leftovers", || monitor.run())?;
    }
    Ok(receiver)
}

impl Monitor {
    fn run(mut self) {
        let mut rules_read = Instant::now();
        while !self.rules.is_closed() {
            self.attempt(Self::check_interface);
            let has_interface = self.was_listened_on.is_some();
            thread::sleep(if has_interface {
                INTERFACE_INTERVAL
            } else {
                RULES_INTERVAL
            });
            if rules_read.elapsed() >= RULES_INTERVAL {
                self.attempt(Self::read_rules);
                rules_read = Instant::now();
            }
        }
    }

    fn attempt(&mut self, check: fn(&mut Self) -> io::Result<()>) {
        if let Err(error) = check(self)
            && error.to_string() != self.last_failure
        {
            warn!("cannot deal with node-cache's leftovers: {error}");
            self.last_failure = error.to_string();
        }
    }

    fn read_rules(&mut self) -> io::Result<()> {
        let rules = Rules::find()?;
        if rules != *self.rules.borrow() {
            if rules.is_empty() {
                info!("node-cache's rules are gone");
            } else {
                warn!("the fallback goes around node-cache's {rules}");
            }
            self.rules.send_replace(rules);
        }
        Ok(())
    }

    fn check_interface(&mut self) -> io::Result<()> {
        let before = self.was_listened_on.take();
        let Some(interface) = Interface::find(&self.interface)? else {
            return Ok(());
        };
        let is_listened_on = interface.is_listened_on(self.port)?;
        self.was_listened_on = Some(is_listened_on);
        match (before, is_listened_on) {
            // It must be unused at two checks in a row, since node-cache makes it just before it listens.
            (Some(false), false) => {
                interface.remove()?;
                info!("removed node-cache's {interface}");
            }
            (None | Some(false), true) => {
                info!(
                    "node-cache still listens on its {interface}, so the host's queries go to it"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
