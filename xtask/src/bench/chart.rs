//! The headline figures as bar charts, in SVG.

use super::contenders::Contender;
use super::peers::Versions;
use super::report::{Figure, LIMIT, number};

const PANEL_WIDTH: usize = 430;
const PANEL_HEIGHT: usize = 210;
const FOOTNOTE_HEIGHT: usize = 30;
const LABEL_WIDTH: usize = 130;
const LONGEST_BAR: f64 = 220.0;
const ROW_HEIGHT: usize = 23;

const FOOTNOTE: &str = "The limit is a program that only sends each query back: it shows the cost \
    of the client and its veth, which no cache can avoid.";

/// Returns `None` if no figure belongs in the chart.
pub fn draw(figures: &[Figure], versions: &Versions) -> Option<String> {
    let charted: Vec<_> = figures.iter().filter(|figure| figure.charted).collect();
    if charted.is_empty() {
        return None;
    }
    let width = 2 * PANEL_WIDTH;
    let height = charted.len().div_ceil(2) * PANEL_HEIGHT + FOOTNOTE_HEIGHT;
    let mut body: String = charted
        .iter()
        .enumerate()
        .map(|(index, figure)| panel(index, figure, versions))
        .collect();
    let shows_limit = |figure: &&Figure| {
        figure.reference == LIMIT && figure.values.contains_key(&Contender::Reference)
    };
    if charted.iter().any(shows_limit) {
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

fn panel(index: usize, figure: &Figure, versions: &Versions) -> String {
    let (x, y) = (index % 2 * PANEL_WIDTH + 10, index / 2 * PANEL_HEIGHT + 28);
    let Figure { title, unit, .. } = figure;
    let better = if unit.ends_with("/s") {
        "higher"
    } else {
        "lower"
    };
    let mut svg = format!(
        r#"<g transform="translate({x} {y})">
<text font-weight="bold">{title}</text><text y="15" font-size="11">{unit}, {better} is better</text>
"#
    );
    let largest = figure.values.values().copied().fold(0.0, f64::max);
    for (row, (&contender, &value)) in figure.values.iter().enumerate() {
        let (label, colour) = match (contender, versions.get(&contender)) {
            (Contender::Dnsebpf, _) => (contender.to_string(), "#0969da"),
            (Contender::Reference, _) => (figure.reference.to_owned(), "#d0d7de"),
            (_, Some(version)) => (format!("{contender} {version}"), "#8c959f"),
            (_, None) => (contender.to_string(), "#8c959f"),
        };
        let (top, length) = (
            24 + row * ROW_HEIGHT,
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
    fn the_chart_gives_the_versions_of_peers_and_explains_the_limit() {
        let values = [(Contender::CoreDns, 80.0), (Contender::Reference, 6.0)];
        let figure = || Figure::new("Hit, p50", "µs", values.into()).reference(LIMIT);
        let versions = [(Contender::CoreDns, "1.8.4".to_owned())].into();
        assert_eq!(draw(&[figure()], &versions), None);
        let svg = draw(&[figure().charted()], &versions).unwrap();
        for text in [">CoreDNS 1.8.4<", ">the limit<", ">The limit is a program"] {
            assert!(svg.contains(text), "{text}: {svg}");
        }
    }
}
