//! One program for each hook.

mod from_cache;
mod from_host;
mod from_pod;
mod reflect;
mod to_pod;
mod xdp;
