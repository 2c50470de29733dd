//! The table of a run, and its verdict.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use super::growth::Growth;
use super::ledger::{Answered, Entries, Excuse, Record, Role};
use super::plan::{Episode, Fault};
use super::question::Outcome;

const EXAMPLES: usize = 6;
const LOG_LINES: usize = 12;

/// An episode, as it went.
pub(super) struct Played {
    pub episode: Episode,
    pub began: Instant,
    /// From the end of the fault until the daemon took misses again.
    pub recovery: Duration,
    pub log: String,
}

pub struct Report {
    /// A description of each promise that was broken.
    pub broken: Vec<String>,
    rows: BTreeMap<Fault, Row>,
    total: Row,
    excused: BTreeMap<Excuse, u64>,
    growth: String,
}

/// The figures are the hooked pods', but for the last three.
#[derive(Default)]
struct Row {
    times: u64,
    queries: u64,
    from_cache: u64,
    lost: u64,
    failed: u64,
    /// Expired answers and the backup's denials, where an outage calls for them.
    stopgaps: u64,
    wrong: u64,
    unexcused: u64,
    slowest_udp: Duration,
    slowest_tcp: Duration,
    recovery: Duration,
    control_queries: u64,
    control_unanswered: u64,
    slowest_control: Duration,
}

impl Report {
    pub(super) fn new(played: &[Played], entries: &Entries, growth: &Growth) -> Self {
        let (growth, grown) = growth.judge();
        let mut report = Self {
            broken: grown.iter().map(|name| format!("Growth: {name}")).collect(),
            rows: BTreeMap::new(),
            total: Row::default(),
            excused: BTreeMap::new(),
            growth,
        };
        for (index, played) in played.iter().enumerate() {
            report.add(index, played, entries);
        }
        report
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.rows.keys().copied().collect()
    }

    fn add(&mut self, index: usize, played: &Played, entries: &Entries) {
        let answered = entries.answered.get(index).copied().unwrap_or_default();
        let mishaps = entries.mishaps.iter().filter(|it| it.episode == index);
        let mishaps: Vec<_> = mishaps.map(|it| (it, entries.excuse_for(it))).collect();
        let row = self.rows.entry(played.episode.fault).or_default();
        for row in [row, &mut self.total] {
            row.add_episode(played, &answered);
            for &(mishap, excuse) in &mishaps {
                row.add_mishap(mishap, excuse);
            }
        }
        let mut unexcused = Vec::new();
        for (mishap, excuse) in mishaps {
            match excuse {
                None => unexcused.push(mishap),
                Some(_) if mishap.role == Role::Control => {}
                Some(excuse) => *self.excused.entry(excuse).or_default() += 1,
            }
        }
        if !unexcused.is_empty() {
            self.broken.push(describe(index, played, &unexcused));
        }
        // Otherwise a control pod that fails for some other reason would excuse everything.
        if answered.control == 0 || answered.hooked == 0 {
            let episode = played.episode;
            (self.broken).push(format!("Episode {index}, {episode}: a pod got no answer"));
        }
    }
}

/// Shows some of an episode's queries, spread over its time, and the end of its log.
fn describe(index: usize, played: &Played, mishaps: &[&Record]) -> String {
    let (episode, count) = (played.episode, mishaps.len());
    let mut text = format!("Episode {index}, {episode}: {count} without the right answer, such as");
    for mishap in mishaps.iter().step_by(count.div_ceil(EXAMPLES)) {
        let outcome = match &mishap.outcome {
            Outcome::Failed(cause) | Outcome::Wrong(cause) => cause.clone(),
            Outcome::Expired { made } => format!("an answer {:.1?} old", mishap.sent - *made),
            other => format!("{other:?}"),
        };
        let _ = write!(
            text,
            "\n  at {:.2} s, the {:?} pod asked {}; after {} ms: {outcome}",
            (mishap.sent - played.began).as_secs_f64(),
            mishap.role,
            mishap.question,
            mishap.took.as_millis(),
        );
    }
    let lines: Vec<_> = played.log.lines().collect();
    for line in &lines[lines.len().saturating_sub(LOG_LINES)..] {
        let _ = write!(text, "\n  | {line}");
    }
    text
}

impl Row {
    fn add_episode(&mut self, played: &Played, answered: &Answered) {
        self.times += 1;
        self.queries += answered.hooked;
        self.from_cache += answered.from_cache;
        self.control_queries += answered.control;
        self.slowest_udp = self.slowest_udp.max(answered.slowest_udp);
        self.slowest_tcp = self.slowest_tcp.max(answered.slowest_tcp);
        self.slowest_control = self.slowest_control.max(answered.slowest_control);
        self.recovery = self.recovery.max(played.recovery);
    }

    fn add_mishap(&mut self, mishap: &Record, excuse: Option<Excuse>) {
        if mishap.role == Role::Control {
            self.control_queries += 1;
            self.control_unanswered += 1;
            return;
        }
        self.queries += 1;
        self.unexcused += u64::from(excuse.is_none());
        match mishap.outcome {
            Outcome::Lost => self.lost += 1,
            Outcome::Failed(_) => self.failed += 1,
            _ if excuse.is_some() => self.stopgaps += 1,
            _ => self.wrong += 1,
        }
    }

    fn cells(&self) -> [(&'static str, String); 14] {
        let ms = |time: Duration| format!("{} ms", time.as_millis());
        let share = 100 * self.from_cache / self.queries.max(1);
        [
            ("times", self.times.to_string()),
            ("queries", self.queries.to_string()),
            ("by cache", format!("{share}%")),
            ("   lost", self.lost.to_string()),
            ("failed", self.failed.to_string()),
            ("stopgap", self.stopgaps.to_string()),
            ("wrong", self.wrong.to_string()),
            ("unexcused", self.unexcused.to_string()),
            ("slowest UDP", ms(self.slowest_udp)),
            ("slowest TCP", ms(self.slowest_tcp)),
            ("recovery", ms(self.recovery)),
            ("control", self.control_queries.to_string()),
            ("unanswered", self.control_unanswered.to_string()),
            ("slowest", ms(self.slowest_control)),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for broken in &self.broken {
            writeln!(f, "{broken}\n")?;
        }
        write!(f, "{:<16}", "fault")?;
        for (heading, _) in self.total.cells() {
            write!(f, "  {heading}")?;
        }
        let rows = (self.rows.iter()).map(|(fault, row)| (fault.to_string(), row));
        for (name, row) in rows.chain([("all".to_owned(), &self.total)]) {
            write!(f, "\n{name:<16}")?;
            for (heading, cell) in row.cells() {
                write!(f, "  {cell:>width$}", width = heading.len())?;
            }
        }
        writeln!(f, "\n")?;
        for (excuse, count) in &self.excused {
            writeln!(f, "Excused: {count} {}", excuse.description())?;
        }
        write!(f, "\n{}", self.growth)
    }
}
