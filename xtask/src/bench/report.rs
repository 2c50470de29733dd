//! The measured figures, and the table that shows them.

use std::collections::BTreeMap;

use super::contenders::Contender;

/// The reference that is a program which only sends each query back.
pub const LIMIT: &str = "the limit";

/// One quantity, as each contender's median over the rounds.
pub struct Figure {
    pub title: String,
    pub unit: &'static str,
    pub values: BTreeMap<Contender, f64>,
    /// What [`Contender::Reference`] is in this figure.
    pub reference: &'static str,
    pub charted: bool,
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

    /// Today's value divided by the release's, if both were measured and it is defined.
    fn ratio_to_release(&self) -> Option<f64> {
        let ratio = self.values.get(&Contender::Dnsebpf)? / self.values.get(&Contender::Release)?;
        ratio.is_finite().then_some(ratio)
    }
}

/// Formats `value` with three significant digits, and with commas between thousands.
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

/// Makes a table with a column for each of `servers`. The release's is followed by the ratio to it.
pub fn markdown(figures: &[Figure], servers: &[Contender]) -> String {
    let mut headings = vec!["Work".to_owned()];
    for &server in servers {
        headings.push(server.to_string());
        if server == Contender::Release {
            headings.push("dnsebpf ÷ release".to_owned());
        }
    }
    let numeric_columns = "--:|".repeat(headings.len() - 1);
    let mut table = format!(
        "| {} | Reference |\n|---|{numeric_columns}---|\n",
        headings.join(" | ")
    );
    for figure in figures {
        let value_of = |contender| figure.values.get(&contender).map(|&value| number(value));
        let mut cells = vec![Some(format!("{}, {}", figure.title, figure.unit))];
        for &server in servers {
            cells.push(value_of(server));
            if server == Contender::Release {
                cells.push(figure.ratio_to_release().map(|ratio| format!("{ratio:.3}")));
            }
        }
        cells.push(
            value_of(Contender::Reference).map(|value| format!("{value} ({})", figure.reference)),
        );
        let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
        table += &format!("| {} |\n", cells.join(" | "));
    }
    table
}

#[cfg(test)]
mod tests {
    use super::Contender::{CoreDns, Dnsebpf, Reference, Release};
    use super::*;

    #[test]
    fn the_release_gets_a_column_and_a_ratio_only_when_it_takes_part() {
        let rates = [(Dnsebpf, 2100.0), (Release, 2000.0), (Reference, 3000.0)];
        let figures = [
            Figure::new("Hit", "queries/s", rates.into()).reference("the limit"),
            Figure::new("Share", "%", [(Dnsebpf, 99.5)].into()),
        ];
        assert_eq!(
            markdown(&figures, &[Dnsebpf, Release]),
            "| Work | dnsebpf | Last release | dnsebpf ÷ release | Reference |\n\
             |---|--:|--:|--:|---|\n\
             | Hit, queries/s | 2,100 | 2,000 | 1.050 | 3,000 (the limit) |\n\
             | Share, % | 99.5 |  |  |  |\n"
        );
        assert_eq!(
            markdown(&figures[1..], &[Dnsebpf, CoreDns]),
            "| Work | dnsebpf | CoreDNS | Reference |\n|---|--:|--:|---|\n| Share, % | 99.5 |  |  |\n"
        );
    }
}
