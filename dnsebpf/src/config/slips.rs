//! Decides which [slips](Context::slip) of a Corefile on disk are errors.
//!
//! A Corefile that node-cache ran must start here, slips and all. But an edit that brings a new one
//! could take DNS down, while the last good version would not.

use super::context::Context;
use super::facts::Facts;
use super::saved::Saved;

/// Makes errors of the slips that the last good version does not have, if that still loads. `cx` has
/// read the current files, and `read` reads the Corefile into another context.
pub(super) fn refuse_new(cx: &Context, earlier: &Saved, read: impl FnOnce(&Context)) {
    if cx.slips.borrow().is_empty() || *cx.snapshot.borrow() == earlier.corefile {
        return;
    }
    // With facts of its own, this reading takes nothing from the load's budgets.
    let facts = Facts::new(cx.facts.settings, cx.facts.inputs, earlier);
    let last_good = Context::replaying(&facts, earlier.corefile.clone());
    read(&last_good);
    if last_good.has_errors() {
        return;
    }
    let mut known = last_good.slips.take();
    for slip in cx.slips.take() {
        match known.iter().position(|old| old.is_like(&slip)) {
            Some(position) => {
                known.swap_remove(position);
                cx.warn(slip);
            }
            None => cx.error(slip),
        }
    }
}
