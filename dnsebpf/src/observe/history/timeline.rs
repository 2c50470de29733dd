//! When something happened and how often, in constant space.
//!
//! A timeline is a few spans, within each of which the rate is taken to be even. When there are too
//! many, the two that differ least from one even span are joined. So a steady stretch becomes one
//! span, and the moments at which trouble began and ended stay exact.

use std::time::Duration;

use crate::observe::name_table::Merge;

const MAX_SPANS: usize = 8;
/// Events this close to the start of a span join it.
const RESOLUTION: Millis = 1000;

/// Milliseconds since 1970.
pub(crate) type Millis = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub first: Millis,
    pub last: Millis,
    pub count: u64,
    pub slowest: Duration,
}

impl Span {
    pub fn at(time: Millis, duration: Duration) -> Self {
        Self {
            first: time,
            last: time,
            count: 1,
            slowest: duration,
        }
    }

    fn join(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            count: self.count + other.count,
            slowest: self.slowest.max(other.slowest),
        }
    }

    /// How many of its events came at `time` or later, at an even rate.
    fn count_from(self, time: Millis) -> f64 {
        let share = (self.last - time + 1) as f64 / (self.last - self.first + 1) as f64;
        self.count as f64 * share
    }
}

/// The spans are in order, and do not overlap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline(Vec<Span>);

/// What a timeline holds from some time on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub span: Span,
    /// The time fell within a span, so the count is an estimate, and `first` is that time.
    pub is_approximate: bool,
}

impl Timeline {
    pub fn add(&mut self, mut new: Span) {
        let spans = &mut self.0;
        let is_near = |span: &Span| {
            let both = span.join(new);
            span.first <= new.last && new.first <= span.last || both.last - both.first < RESOLUTION
        };
        let near = spans.iter().position(is_near);
        let index = near.unwrap_or_else(|| spans.partition_point(|span| span.first < new.first));
        if near.is_some() {
            new = new.join(spans.remove(index));
        }
        while spans.get(index).is_some_and(|next| next.first <= new.last) {
            new = new.join(spans.remove(index));
        }
        spans.reserve_exact(1);
        spans.insert(index, new);
        if spans.len() > MAX_SPANS {
            self.join_closest();
        }
    }

    fn join_closest(&mut self) {
        let spans = &mut self.0;
        // How far a count that starts between the two would be off, as a share of that count.
        let error = |index: usize| {
            let (earlier, later) = (spans[index], spans[index + 1]);
            let off_at = |time| (earlier.join(later).count_from(time) - later.count as f64).abs();
            let after: u64 = spans[index + 1..].iter().map(|span| span.count).sum();
            off_at(earlier.last + 1).max(off_at(later.first)) / after as f64
        };
        let errors = (0..spans.len() - 1).map(|index| (index, error(index)));
        if let Some((index, _)) = errors.min_by(|a, b| a.1.total_cmp(&b.1)) {
            let later = spans.remove(index + 1);
            spans[index] = spans[index].join(later);
        }
    }

    pub fn since(&self, time: Millis) -> Option<Stretch> {
        let mut spans = self.0.iter().copied().filter(|span| span.last >= time);
        let mut oldest = spans.next()?;
        let is_approximate = oldest.first < time;
        if is_approximate {
            (oldest.count, oldest.first) = (oldest.count_from(time).ceil() as u64, time);
        }
        Some(Stretch {
            span: spans.fold(oldest, Span::join),
            is_approximate,
        })
    }

    pub fn into_spans(self) -> impl Iterator<Item = Span> {
        self.0.into_iter()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|span| span.count).sum()
    }

    pub fn last(&self) -> Millis {
        self.0.last().map_or(0, |span| span.last)
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Span>()
    }
}

impl Merge for Timeline {
    fn merge(&mut self, other: Self) {
        other.into_spans().for_each(|span| self.add(span));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOUR: Millis = 3_600_000;

    fn timeline(times: impl IntoIterator<Item = Millis>) -> Timeline {
        let mut timeline = Timeline::default();
        for time in times {
            timeline.add(Span::at(time, Duration::ZERO));
        }
        timeline
    }

    #[test]
    fn the_start_of_an_outage_stays_exact_after_hours_of_it_and_of_noise() {
        let noise = (0..40).map(|n| n * 17 * 60_000);
        let timeline = timeline(noise.chain((14 * HOUR..17 * HOUR).step_by(250)));
        let outage = timeline.since(13 * HOUR).unwrap();
        assert!(!outage.is_approximate);
        assert_eq!((outage.span.first, outage.span.count), (14 * HOUR, 43_200));
        let last_hour = timeline.since(16 * HOUR).unwrap();
        assert!(last_hour.is_approximate && last_hour.span.count.abs_diff(14_400) < 10);
        assert!(timeline.since(17 * HOUR).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// The times are in any order, as when the clock is set back.
        #[test]
        fn a_count_is_exact_unless_it_says_otherwise(
            own in prop::collection::vec(0..30_000u64, 1..40),
            other in prop::collection::vec(0..30_000u64, 0..40),
            since in 0..30_000u64,
        ) {
            let mut merged = timeline(own.clone());
            merged.merge(timeline(other.clone()));
            prop_assert!(merged.0.capacity() <= MAX_SPANS + 1);
            prop_assert!(merged.0.is_sorted_by(|a, b| a.last < b.first));
            prop_assert_eq!(merged.count() as usize, own.len() + other.len());
            let expected = own.iter().chain(&other).filter(|&&time| time >= since).count() as u64;
            match merged.since(since) {
                Some(it) => prop_assert!(it.is_approximate || it.span.count == expected),
                None => prop_assert_eq!(expected, 0),
            }
        }
    }
}
