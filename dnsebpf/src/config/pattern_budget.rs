//! Limits the number and size of the regular expressions in one load, which also limits the time
//! that compiling them takes.

use std::cell::Cell;
use std::ops::Add;

use super::pattern::{MAX_COMPILED_BYTES, Pattern, PatternError};

const PER_FRAGMENT: Usage = Usage {
    count: 1_000,
    bytes: 4 << 20,
};
const PER_CONFIGURATION: Usage = Usage {
    count: 4_000,
    bytes: 16 << 20,
};
/// A broken source's expressions are freed, but compiling them took time. This limit keeps many
/// broken sources from slowing down a load.
const OF_BROKEN_SOURCES: Usage = Usage {
    count: 40_000,
    bytes: 160 << 20,
};

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    count: usize,
    bytes: usize,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Usage {
    fn fits(self, limit: Self, whose: &str) -> Result<(), String> {
        if self.count <= limit.count && self.bytes <= limit.bytes {
            return Ok(());
        }
        Err(format!(
            "the regular expressions of {whose} exceed the limit of {}, or {} MiB in all",
            limit.count,
            limit.bytes >> 20
        ))
    }
}

/// The usage of the sources that this load has finished reading.
#[derive(Default)]
pub(super) struct PatternBudget {
    good: Cell<Usage>,
    broken: Cell<Usage>,
}

impl PatternBudget {
    /// Compiles `text` and adds its cost to `source`. Once a source is over a limit, nothing more
    /// is compiled for it.
    pub fn compile(
        &self,
        text: &str,
        source: &Cell<Usage>,
        is_fragment: bool,
    ) -> Result<Pattern, String> {
        self.check_limits(source.get(), is_fragment)?;
        let pattern = Pattern::new(text);
        let bytes = match &pattern {
            Ok(pattern) => pattern.memory(),
            Err(PatternError::TooComplex) => MAX_COMPILED_BYTES,
            Err(_) => 0,
        };
        source.set(source.get() + Usage { count: 1, bytes });
        let pattern = pattern.map_err(|error| error.to_string())?;
        self.check_limits(source.get(), is_fragment)?;
        Ok(pattern)
    }

    fn check_limits(&self, source: Usage, is_fragment: bool) -> Result<(), String> {
        if is_fragment {
            source.fits(PER_FRAGMENT, "one imported fragment")?;
            self.broken
                .get()
                .fits(OF_BROKEN_SOURCES, "the broken sources before this one")?;
        }
        (self.good.get() + source).fits(PER_CONFIGURATION, "the whole configuration")
    }

    /// Adds a finished source's usage to the totals. A broken source is counted apart, so that it
    /// does not use up the budget of later good ones.
    pub fn record_source(&self, mut source: Usage, is_good: bool) {
        // A refused expression can be estimated at gigabytes that it never used. Cap that, so that
        // one source cannot exhaust the limit for broken sources.
        source.bytes = source.bytes.min(PER_CONFIGURATION.bytes);
        let total = if is_good { &self.good } else { &self.broken };
        total.set(total.get() + source);
    }
}
