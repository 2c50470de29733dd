//! The compiled programs under `BPF_PROG_TEST_RUN`: a frame goes in, and a verdict, an outcome and
//! a frame come out.

mod churn;
mod frames;
mod hits;
mod kernel;
mod listed_names;
mod preemption;
mod properties;
mod steering;
