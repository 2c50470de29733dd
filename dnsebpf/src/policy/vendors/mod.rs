//! One file for each vendor: how its objects are read, and in what order its CNI applies them.

pub mod kubernetes;
