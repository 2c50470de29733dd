//! The headline figures as bar charts, in SVG.

use super::report::{Contender, Figure, number};

const PANEL_WIDTH: usize = 430;
const PANEL_HEIGHT: usize = 190;
const LABEL_WIDTH: usize = 90;
const LONGEST_BAR: f64 = 250.0;
const ROW_HEIGHT: usize = 23;

/// `None` if no figure belongs in the chart.
pub fn draw(figures: &[Figure]) -> Option<String> {
    let charted: Vec<_> = figures.iter().filter(|figure| figure.charted).collect();
    let (width, height) = (
        2 * PANEL_WIDTH,
        charted.len().div_ceil(2) * PANEL_HEIGHT + 10,
    );
    let panels: String = charted
        .iter()
        .enumerate()
        .map(|(index, figure)| panel(index, figure))
        .collect();
    (!charted.is_empty()).then(|| {
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{panels}</svg>
"##
        )
    })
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
