//! Counts over the last half minute, from which `status` tells what is wrong now.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// How far back a window reaches.
pub(crate) const SPAN: Duration = Duration::from_secs(30);
const SLOT: Duration = Duration::from_secs(5);
/// Trouble has ended if there were queries in this time, and they went well.
const LATELY: Duration = Duration::from_secs(10);
/// Fewer troubled queries than this may be chance.
pub(crate) const MIN_TROUBLED: u64 = 3;
/// The share at which the alert on failures fires too.
const MIN_PERCENT: u64 = 5;

/// One `T` for every few seconds in which something was counted. It allocates nothing until then.
pub(crate) struct Window<T>(VecDeque<(Instant, T)>);

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Default> Window<T> {
    /// The slot to count in.
    pub fn current(&mut self, now: Instant) -> &mut T {
        if self.0.back().is_none_or(|(start, _)| now - *start >= SLOT) {
            self.0.retain(|(start, _)| now - *start < SPAN);
            self.0.push_back((now, T::default()));
        }
        &mut self.0.back_mut().expect("a slot has just been added").1
    }

    /// The oldest comes first.
    pub fn slots(&self, now: Instant) -> impl Iterator<Item = &T> + Clone {
        self.within(SPAN, now)
    }

    fn within(&self, age: Duration, now: Instant) -> impl Iterator<Item = &T> + Clone {
        let recent = self.0.iter().filter(move |(start, _)| now - *start < age);
        recent.map(|(_, slot)| slot)
    }

    /// Whether enough queries have been troubled to call it a problem, and it has not ended since.
    /// `counts` gives a slot's troubled queries, and all of them.
    pub fn shows_trouble(&self, now: Instant, counts: impl Fn(&T) -> (u64, u64)) -> bool {
        let sum = |age| {
            let slots = self.within(age, now).map(&counts);
            slots.fold((0, 0), |sum, slot| (sum.0 + slot.0, sum.1 + slot.1))
        };
        let is_high = |(troubled, all)| troubled * 100 >= all * MIN_PERCENT;
        sum(SPAN).0 >= MIN_TROUBLED && is_high(sum(SPAN)) && is_high(sum(LATELY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts these troubled and total queries, one pair a second, and judges them after `pause` seconds.
    fn shows_trouble(seconds: &[(u64, u64)], pause: u64) -> bool {
        let (mut window, mut now) = (Window::<(u64, u64)>::default(), Instant::now());
        for (troubled, all) in seconds {
            now += Duration::from_secs(1);
            let slot = window.current(now);
            *slot = (slot.0 + troubled, slot.1 + all);
            assert!(window.0.len() <= 6);
        }
        window.shows_trouble(now + Duration::from_secs(pause), |slot| *slot)
    }

    #[test]
    fn trouble_takes_a_few_queries_and_a_share_of_them_all() {
        assert!(!shows_trouble(&[(2, 2)], 0));
        assert!(shows_trouble(&[(3, 60)], 0));
        assert!(!shows_trouble(&[(3, 61)], 0));
        assert!(!shows_trouble(&[(40, 1000); 100], 0));
    }

    #[test]
    fn it_ends_after_ten_good_seconds_or_thirty_idle_ones() {
        let bad_then_good = |good| [vec![(100, 100); 60], vec![(0, 100); good]].concat();
        assert!(shows_trouble(&bad_then_good(5), 0));
        assert!(!shows_trouble(&bad_then_good(10), 0));
        assert!(shows_trouble(&[(3, 3)], 29));
        assert!(!shows_trouble(&[(3, 3)], 30));
    }
}
