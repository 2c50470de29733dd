//! What the resolver does over time. `script` describes the language.

mod backups;
mod coalescing;
mod connections;
mod expiry;
mod failover;
mod health;
mod limits;
mod loops;
mod outage;
mod prefetch;
mod probes;
mod reload;
mod replies;
mod stale;
mod walks;
