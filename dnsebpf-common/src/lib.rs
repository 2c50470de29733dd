//! Map types and packet logic shared by the daemon and the eBPF programs.

#![no_std]
