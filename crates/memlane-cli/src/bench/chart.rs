//! The chart, as SVG. It paints its own background, so it is legible on any page, and it takes dark
//! colours where the viewer prefers them. Lines differ in weight and dash as well as in colour.

#![forbid(unsafe_code)]

use super::report::{Rate, Rates, Report, Row};
use crate::{size, terminal};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 420.0;
const PLOT_WIDTH: f64 = 330.0;
const PLOT_TOP: f64 = 136.0;
const PLOT_BOTTOM: f64 = 376.0;
const LINE_HEIGHT: f64 = 15.0;

const STYLE: &str = "<style>
svg { font-family: system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; font-size: 13px; color: #1f2328 }
text { fill: currentColor }
path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
circle { fill: currentColor }
.page { fill: #fff; stroke: #d1d9e0 }
.grid { color: #e4e8ec; stroke-width: 1 }
.quiet, .pinned { color: #59636e }
.driver { color: #bc4c00 }
.memlane { color: #0969da }
.pinned path { stroke-dasharray: 5 4 }
.memlane path { stroke-width: 3.5 }
.strong { font-weight: 600 }
@media (prefers-color-scheme: dark) {
svg { color: #f0f6fc }
.page { fill: #0d1117; stroke: #3d444d }
.grid { color: #262c36 }
.quiet, .pinned { color: #9198a1 }
.driver { color: #f0883e }
.memlane { color: #4493f8 }
}
</style>";

struct Series {
    class: &'static str,
    legend: &'static str,
    rate: fn(&Rates) -> &Rate,
}

const SERIES: [Series; 3] = [
    Series { class: "pinned", legend: "Pinned memory (the limit)", rate: |all| &all.pinned },
    Series { class: "memlane", legend: "A Vec, through memlane", rate: |all| &all.memlane },
    Series { class: "driver", legend: "A Vec, by the plain driver call", rate: |all| &all.driver },
];

/// The lines of the SVG file.
pub(super) fn draw(report: &Report) -> Vec<String> {
    let title = format!("{}: copies from and to the host", xml(&report.device_name));
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" role="img">"#
        ),
        format!("<title>{title}</title>"),
    ];
    svg.extend(STYLE.lines().map(str::to_owned));
    svg.extend([
        format!(r#"<rect class="page" x=".5" y=".5" width="{}" height="{}" rx="8"/>"#, WIDTH - 1.0, HEIGHT - 1.0),
        format!(r#"<text class="strong" x="24" y="34" font-size="17">{title}</text>"#),
        format!(
            r#"<text class="quiet" x="24" y="55">Median GB/s by size of copy, on {} with {}. Higher is better.</text>"#,
            report.device, report.host()
        ),
    ]);
    for (Series { class, legend, .. }, x) in SERIES.iter().zip([24, 254, 474]) {
        svg.push(format!(
            r#"<g class="{class}"><path d="M{x} 80h23"/><text x="{}" y="84">{legend}</text></g>"#,
            x + 31
        ));
    }

    let all = report.rows.iter().flat_map(|row| [&row.upload, &row.download]);
    let highest = all.flat_map(|rates| SERIES.map(|series| (series.rate)(rates).median));
    let axis = Axis::up_to(highest.fold(0.0, f64::max));
    let rows = &report.rows[..];
    Panel { name: "Upload", left: 58.0, rates: |row| &row.upload, rows, axis }.draw(&mut svg);
    Panel { name: "Download", left: 488.0, rates: |row| &row.download, rows, axis }.draw(&mut svg);
    svg.push("</svg>".to_owned());
    svg
}

/// The scale of rates, which both panels share.
#[derive(Clone, Copy)]
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    /// At most six round steps, from zero to `highest` or just past it.
    fn up_to(highest: f64) -> Self {
        let least = highest.max(0.01) / 6.0;
        let decade = 10_f64.powf(least.log10().floor());
        let round = [1.0, 2.0, 5.0].into_iter().find(|round| round * decade >= least);
        let step = round.unwrap_or(10.0) * decade;
        Self { step, steps: (highest / step).ceil().max(1.0) as u32 }
    }

    fn y(self, rate: f64) -> f64 {
        PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * rate / (self.step * f64::from(self.steps))
    }
}

/// One direction's plot. There is at least one row.
struct Panel<'a> {
    name: &'static str,
    left: f64,
    rates: fn(&Row) -> &Rates,
    rows: &'a [Row],
    axis: Axis,
}

impl Panel<'_> {
    fn draw(&self, svg: &mut Vec<String>) {
        let last = self.last();
        svg.push(format!(
            r#"<text x="{}" y="{}" font-size="14"><tspan class="strong">{}</tspan>: {:.1} × the plain call at {}</text>"#,
            self.left - 34.0,
            PLOT_TOP - 18.0,
            self.name,
            (self.rates)(last).gain(),
            size::show(last.bytes)
        ));
        self.draw_axes(svg);
        for (series, label_y) in SERIES.iter().zip(self.label_heights()) {
            let points =
                self.rows.iter().map(|row| (self.x(row), self.axis.y(self.rate(series, row))));
            let path: Vec<_> = points.map(|(x, y)| format!("{x:.1} {y:.1}")).collect();
            let (x, rate) = (self.x(last), self.rate(series, last));
            svg.push(format!(
                r#"<g class="{}"><path d="M{}"/><circle cx="{x:.1}" cy="{:.1}" r="3.5"/><text class="strong" x="{:.1}" y="{:.1}">{rate:.1}</text></g>"#,
                series.class,
                path.join("L"),
                self.axis.y(rate),
                x + 9.0,
                label_y + 4.0
            ));
        }
    }

    fn draw_axes(&self, svg: &mut Vec<String>) {
        let decimals = (-self.axis.step.log10().floor()).max(0.0) as usize;
        for rate in (0..=self.axis.steps).map(|step| f64::from(step) * self.axis.step) {
            let y = self.axis.y(rate);
            svg.push(format!(
                r#"<path class="grid" d="M{} {y:.1}h{PLOT_WIDTH}"/><text class="quiet" x="{}" y="{:.1}" text-anchor="end">{rate:.decimals$}</text>"#,
                self.left,
                self.left - 8.0,
                y + 4.0
            ));
        }
        // From the largest size down, as many as have room.
        let mut taken = f64::INFINITY;
        for row in self.rows.iter().rev() {
            let x = self.x(row);
            if taken - x >= 60.0 {
                taken = x;
                svg.push(format!(
                    r#"<path class="grid" d="M{x:.1} {PLOT_TOP}V{}"/><text class="quiet" x="{x:.1}" y="{}" text-anchor="middle">{}</text>"#,
                    PLOT_BOTTOM + 5.0,
                    PLOT_BOTTOM + 21.0,
                    size::show(row.bytes)
                ));
            }
        }
    }

    /// Where each line's last figure goes: beside its end, or above that if a lower one is in the way.
    fn label_heights(&self) -> [f64; 3] {
        let mut heights = SERIES.map(|series| self.axis.y(self.rate(&series, self.last())));
        let mut upward = [0, 1, 2];
        upward.sort_by(|&a, &b| heights[b].total_cmp(&heights[a]));
        for pair in upward.windows(2) {
            heights[pair[1]] = heights[pair[1]].min(heights[pair[0]] - LINE_HEIGHT);
        }
        heights
    }

    fn last(&self) -> &Row {
        &self.rows[self.rows.len() - 1]
    }

    fn rate(&self, series: &Series, row: &Row) -> f64 {
        (series.rate)((self.rates)(row)).median
    }

    /// Sizes are on a logarithmic scale.
    fn x(&self, row: &Row) -> f64 {
        let doublings = |row: &Row| (row.bytes as f64 / self.rows[0].bytes as f64).log2();
        let span = doublings(self.last());
        self.left + PLOT_WIDTH * if span > 0.0 { doublings(row) / span } else { 1.0 }
    }
}

fn xml(text: &str) -> String {
    terminal::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_covers_the_highest_rate_in_a_few_round_steps() {
        for (highest, step, steps) in
            [(51.2, 10.0, 6), (6.1, 2.0, 4), (0.0, 0.002, 1), (900.0, 200.0, 5)]
        {
            let axis = Axis::up_to(highest);
            assert!((axis.step - step).abs() < 1e-9 && axis.steps == steps, "up to {highest}");
        }
    }

    #[test]
    fn a_device_name_cannot_become_markup() {
        assert_eq!(xml("A&B <x>\u{1b}"), r"A&amp;B &lt;x&gt;\u{1b}");
    }
}
