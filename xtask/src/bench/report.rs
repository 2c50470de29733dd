//! Figures, the targets that they are held to, and the tables that show both.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Dnsebpf,
    CoreDns,
    Unbound,
    Dnsmasq,
    Dnsdist,
    /// Whatever else a figure is compared with; [`Figure::reference`] says what.
    Reference,
}

impl Contender {
    pub const PEERS: [Self; 4] = [Self::CoreDns, Self::Unbound, Self::Dnsmasq, Self::Dnsdist];
    pub const SERVERS: [Self; 5] = [
        Self::Dnsebpf,
        Self::CoreDns,
        Self::Unbound,
        Self::Dnsmasq,
        Self::Dnsdist,
    ];
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            [
                "dnsebpf",
                "CoreDNS",
                "Unbound",
                "dnsmasq",
                "dnsdist",
                "Reference",
            ][*self as usize],
        )
    }
}

/// One quantity, as each contender's median over the rounds.
pub struct Figure {
    pub title: String,
    pub unit: &'static str,
    pub values: BTreeMap<Contender, f64>,
    pub reference: &'static str,
    pub charted: bool,
    verdicts: Vec<Verdict>,
}

/// What our value is divided by, to compare it with a bound.
#[derive(Clone, Copy)]
pub enum Base {
    Of(Contender),
    /// The peer with the lowest value.
    BestPeer,
    Absolute,
}

struct Verdict {
    target: String,
    measured: String,
    met: bool,
}

impl Figure {
    pub fn new(
        title: impl Into<String>,
        unit: &'static str,
        values: BTreeMap<Contender, f64>,
    ) -> Self {
        Self {
            title: title.into(),
            unit,
            values,
            reference: "",
            charted: false,
            verdicts: Vec::new(),
        }
    }

    pub fn reference(self, reference: &'static str) -> Self {
        Self { reference, ..self }
    }

    pub fn charted(self) -> Self {
        Self {
            charted: true,
            ..self
        }
    }

    pub fn at_most(self, bound: f64, base: Base) -> Self {
        self.judge("at most", bound, base, |measured| measured <= bound)
    }

    pub fn at_least(self, bound: f64, base: Base) -> Self {
        self.judge("at least", bound, base, |measured| measured >= bound)
    }

    fn judge(
        mut self,
        relation: &str,
        bound: f64,
        base: Base,
        holds: impl Fn(f64) -> bool,
    ) -> Self {
        let ours = self.values[&Contender::Dnsebpf];
        let (divisor, whose) = match base {
            Base::Of(Contender::Reference) => (
                self.values[&Contender::Reference],
                self.reference.to_owned(),
            ),
            Base::Of(peer) => (self.values[&peer], peer.to_string()),
            Base::BestPeer => {
                let peers = Contender::PEERS
                    .iter()
                    .filter_map(|peer| self.values.get(peer));
                (
                    peers.copied().fold(f64::INFINITY, f64::min),
                    "the best peer".to_owned(),
                )
            }
            Base::Absolute => (1.0, String::new()),
        };
        let show = |value: f64| match base {
            Base::Absolute => format!("{} {}", number(value), self.unit),
            _ if value <= 0.5 => format!("1/{} of", number(1.0 / value)),
            _ => format!("{} ×", number(value)),
        };
        let measured = ours / divisor;
        self.verdicts.push(Verdict {
            target: format!("{relation} {} {whose}", show(bound))
                .trim_end()
                .to_owned(),
            measured: show(measured).trim_end_matches(" of").to_owned(),
            met: holds(measured),
        });
        self
    }
}

/// Three significant digits, with thousands separated.
pub fn number(value: f64) -> String {
    if value >= 1000.0 && value.is_finite() {
        let step = 10f64.powi(value.log10() as i32 - 2);
        let digits = format!("{:.0}", (value / step).round() * step);
        let groups = digits
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy);
        return groups.collect::<Vec<_>>().join(",");
    }
    let decimals = [1.0, 10.0, 100.0]
        .iter()
        .filter(|&&limit| value < limit)
        .count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 {
        text
    } else {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

pub fn markdown(figures: &[Figure]) -> String {
    let names = Contender::SERVERS
        .map(|server| server.to_string())
        .join(" | ");
    let mut values = format!("| Work | {names} | Reference |\n|---|--:|--:|--:|--:|--:|---|\n");
    let mut verdicts = String::from("| Work | Target | Measured | Verdict |\n|---|---|--:|---|\n");
    for figure in figures {
        let Figure {
            title,
            unit,
            reference,
            ..
        } = figure;
        let cell = |contender| figure.values.get(&contender).map(|&value| number(value));
        let cells = Contender::SERVERS
            .map(|server| cell(server).unwrap_or_default())
            .join(" | ");
        let reference = cell(Contender::Reference).map(|value| format!("{value} ({reference})"));
        values += &format!(
            "| {title}, {unit} | {cells} | {} |\n",
            reference.unwrap_or_default()
        );
        for Verdict {
            target,
            measured,
            met,
        } in &figure.verdicts
        {
            let verdict = if *met { "met" } else { "**missed**" };
            verdicts += &format!("| {title} | {target} | {measured} | {verdict} |\n");
        }
    }
    format!("{values}\n{verdicts}")
}
