//! The headline figures as bar charts, in SVG.

use super::contenders::Contender;
use super::report::{Figure, number};
use crate::setup::coredns_version;

const PANEL_WIDTH: usize = 430;
const PANEL_HEIGHT: usize = 190;
const FOOTNOTE_HEIGHT: usize = 30;
const LABEL_WIDTH: usize = 110;
const LONGEST_BAR: f64 = 240.0;
const ROW_HEIGHT: usize = 23;

const FOOTNOTE: &str = "The limit is a program that only sends each query back: it shows the cost \
    of the client and its veth, which no cache can avoid.";

/// Returns `None` if no figure belongs in the chart.
pub fn draw(figures: &[Figure]) -> Option<String> {
    let charted: Vec<_> = figures.iter().filter(|figure| figure.charted).collect();
    if charted.is_empty() {
        return None;
    }
    let width = 2 * PANEL_WIDTH;
    let height = charted.len().div_ceil(2) * PANEL_HEIGHT + FOOTNOTE_HEIGHT;
    let mut body: String = charted
        .iter()
        .enumerate()
        .map(|(index, figure)| panel(index, figure))
        .collect();
    if charted[0].values.contains_key(&Contender::Reference) {
        let y = height - 10;
        body += &format!("<text x=\"10\" y=\"{y}\" font-size=\"12\">{FOOTNOTE}</text>\n");
    }
    Some(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
    ))
}

fn panel(index: usize, figure: &Figure) -> String {
    let (x, y) = (index % 2 * PANEL_WIDTH + 10, index / 2 * PANEL_HEIGHT + 28);
    let Figure { title, unit, .. } = figure;
    let better = if unit.ends_with("/s") {
        "higher"
    } else {
        "lower"
    };
    let mut svg = format!(
        r#"<g transform="translate({x} {y})">
<text font-weight="bold">{title}, {unit}<tspan font-weight="normal" font-size="11" dx="6">({better} is better)</tspan></text>
"#
    );
    let largest = figure.values.values().copied().fold(0.0, f64::max);
    for (row, (&contender, &value)) in figure.values.iter().enumerate() {
        let (label, colour) = match contender {
            Contender::Dnsebpf => (contender.to_string(), "#0969da"),
            Contender::CoreDns => (format!("{contender} {}", coredns_version()), "#8c959f"),
            Contender::Reference => (figure.reference.to_owned(), "#d0d7de"),
            _ => (contender.to_string(), "#8c959f"),
        };
        let (top, length) = (
            12 + row * ROW_HEIGHT,
            (value / largest * LONGEST_BAR).ceil() as usize,
        );
        let (baseline, value) = (top + 13, number(value));
        svg += &format!(
            r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text><rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="17" fill="{colour}"/><text x="{}" y="{baseline}">{value}</text>
"#,
            LABEL_WIDTH - 8,
            LABEL_WIDTH + length + 6,
        );
    }
    svg + "</g>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_gives_the_version_of_coredns_and_explains_the_limit() {
        let values = [(Contender::CoreDns, 80.0), (Contender::Reference, 6.0)];
        let figure = || Figure::new("Hit, p50", "µs", values.into()).reference("the limit");
        assert_eq!(draw(&[figure()]), None);
        let svg = draw(&[figure().charted()]).unwrap();
        for text in [">CoreDNS 1.8.4<", ">the limit<", ">The limit is a program"] {
            assert!(svg.contains(text), "{text}: {svg}");
        }
    }
}
