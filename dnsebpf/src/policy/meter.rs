//! Bounds the work of weighing policies.

use std::cell::Cell;

/// Counts down the steps that may still be spent. With none left, every condition is in doubt.
#[derive(Default)]
pub struct Meter(Cell<usize>);

impl Meter {
    pub fn new(steps: usize) -> Self {
        Self(Cell::new(steps))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    /// Returns whether any are left.
    pub fn spend(&self, steps: usize) -> bool {
        self.0.set(self.left().saturating_sub(steps));
        self.left() > 0
    }
}
