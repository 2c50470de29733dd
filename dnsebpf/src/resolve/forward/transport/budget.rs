//! Keeps to a resolver's limit on packets, over which cloud networks drop them silently.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

pub struct PacketBudget {
    interval: Duration,
    burst: Duration,
    /// When the packets sent so far would have left at the steady rate. The lock queues senders in order.
    busy_until: Mutex<Instant>,
}

impl PacketBudget {
    pub const DATAGRAM: u32 = 1;
    /// The query, and the acknowledgement of its reply.
    pub const STREAM_QUERY: u32 = 2;
    /// Two packets to open it, and two to close it.
    pub const CONNECTION: u32 = 4;

    /// The burst is taken out of the rate, so that no one second holds more than `per_second`.
    pub fn new(per_second: u32) -> Self {
        let burst = per_second / 16;
        let rate = per_second.saturating_sub(burst + Self::CONNECTION).max(1);
        let interval = Duration::from_secs(1) / rate;
        Self {
            interval,
            burst: interval * burst,
            busy_until: Mutex::new(Instant::now()),
        }
    }

    /// Whether over half of the burst is left.
    pub fn has_packets_to_spare(&self) -> bool {
        let busy_until = self.busy_until.try_lock();
        busy_until.is_ok_and(|busy_until| *busy_until < Instant::now() + self.burst / 2)
    }

    pub async fn spend(&self, packets: u32) {
        let mut busy_until = self.busy_until.lock().await;
        if *busy_until > Instant::now() + self.burst {
            sleep_until(*busy_until - self.burst).await;
        }
        *busy_until = Instant::now().max(*busy_until) + self.interval * packets;
    }
}
