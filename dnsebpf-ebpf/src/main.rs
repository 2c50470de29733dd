//! The eBPF programs. `cargo xtask build-ebpf` compiles them into the object that the daemon embeds.
//!
//! They use only helpers that Linux 5.15 has. On other targets this crate is only ever checked.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![allow(
    unsafe_code,
    reason = "helpers and map values are reached through raw pointers"
)]

mod fallback;
mod hit;
mod hooks;
mod maps;
mod skb;
mod steer;
mod verdict;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can reach this.
    loop {}
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
