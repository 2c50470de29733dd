//! What the resolver does over time. `script` describes the language.

mod backups;
mod coalescing;
mod connections;
mod expiry;
mod failover;
mod health;
mod late;
mod limits;
mod loops;
mod odd_upstreams;
mod outage;
mod prefetch;
mod probes;
mod rank;
mod read_ahead;
mod reload;
mod replies;
mod stale;
mod stale_options;
mod traced;
mod walks;
mod whole_answers;
