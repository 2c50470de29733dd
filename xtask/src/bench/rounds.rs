//! Interleaved rounds, so that drift in the machine's speed affects every contender alike.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::contenders::{Contender, Contenders};

#[derive(Clone, Copy, clap::Args)]
pub struct Plan {
    /// How many times each contender is measured; 100 with --against-release
    #[arg(
        long,
        default_value_t = 5,
        default_value_if("against_release", "true", "100")
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    pub rounds: u32,
    /// How long one measurement lasts; the mix and the idle time scale with it. It is 100 with
    /// --against-release, since many short rounds resolve a small difference better
    #[arg(
        long,
        default_value_t = 1000,
        default_value_if("against_release", "true", "100")
    )]
    #[arg(value_parser = clap::value_parser!(u64).range(10..=60_000))]
    pub milliseconds: u64,
}

pub type Medians = BTreeMap<Contender, f64>;

impl Plan {
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.milliseconds)
    }

    /// Measures `N` quantities of every contender in each round, and returns their medians.
    /// Each round starts with another contender.
    pub fn interleave<T, const N: usize>(
        &self,
        contenders: &mut [(Contender, T)],
        mut measure: impl FnMut(Contender, &mut T) -> Result<[f64; N]>,
    ) -> Result<[Medians; N]> {
        let mut samples = BTreeMap::<Contender, Vec<[f64; N]>>::new();
        for _ in 0..self.rounds {
            for (contender, state) in contenders.iter_mut() {
                samples
                    .entry(*contender)
                    .or_default()
                    .push(measure(*contender, state)?);
            }
            contenders.rotate_left(1);
        }
        Ok(std::array::from_fn(|quantity| {
            let median_of =
                |rounds: &Vec<[f64; N]>| median(rounds.iter().map(|round| round[quantity]));
            samples
                .iter()
                .map(|(contender, rounds)| (*contender, median_of(rounds)))
                .collect()
        }))
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// Pairs every server that takes part with what `prepare` makes for it.
pub fn per_server<T>(
    contenders: &Contenders,
    mut prepare: impl FnMut(Contender) -> Result<T>,
) -> Result<Vec<(Contender, T)>> {
    let pair = |server| Ok((server, prepare(server)?));
    contenders.servers().into_iter().map(pair).collect()
}

pub fn only_ours(value: f64) -> Medians {
    Medians::from([(Contender::Dnsebpf, value)])
}
