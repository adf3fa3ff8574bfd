//! The report's pictures, as inline SVG.

use std::fmt::{self, Write};
use std::time::Duration;

use paceline_core::duration;

use super::timeline::{Chart, Slice, Timeline};

const WIDTH: f64 = 880.0;
const HEIGHT: f64 = 190.0;
const MOST_BARS: usize = 120;

/// Maps values to the plot, and draws its frame.
struct Plot {
    right: f64,
    top: f64,
}

impl Plot {
    fn begin(out: &mut String, title: &str, right: f64, highest: f64) -> Result<Self, fmt::Error> {
        let step = round_step(highest / 4.0);
        let plot = Self { right, top: (highest * 1.05 / step).ceil().max(1.0) * step };
        write!(
            out,
            r#"<svg viewBox="-56 -10 {} {}" role="img" aria-label="{title}">"#,
            WIDTH + 84.0,
            HEIGHT + 36.0
        )?;
        for value in (0..).map(|line| f64::from(line) * step).take_while(|&value| value <= plot.top * 1.001) {
            let y = plot.y(value);
            write!(out, r#"<path class="grid" d="M0 {y:.1}H{WIDTH}"/>"#)?;
            write!(
                out,
                r#"<text x="-8" y="{:.1}" text-anchor="end">{}</text>"#,
                y + 4.0,
                (value * 1e3).round() / 1e3
            )?;
        }
        Ok(plot)
    }

    fn x(&self, value: f64) -> f64 {
        value.min(self.right) / self.right * WIDTH
    }

    fn y(&self, value: f64) -> f64 {
        HEIGHT * (1.0 - value.min(self.top) / self.top)
    }

    fn bar(&self, out: &mut String, class: &str, span: [f64; 2], height: f64, tip: &str) -> fmt::Result {
        let (x, y) = (self.x(span[0]), self.y(height));
        let (width, height) = ((self.x(span[1]) - x - 1.0).max(1.0), HEIGHT - y);
        if height > 0.0 {
            write!(
                out,
                r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">"#
            )?;
            write!(out, "<title>{tip}</title></rect>")?;
        }
        Ok(())
    }

    fn label(&self, out: &mut String, at: f64, text: impl fmt::Display) -> fmt::Result {
        write!(out, r#"<text x="{:.1}" y="{}" text-anchor="middle">{text}</text>"#, self.x(at), HEIGHT + 20.0)
    }
}

/// The least of 1, 2, 5, 10, 20... times a power of ten that is `least` or more.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.max(1e-3).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

fn clock(seconds: f64) -> impl fmt::Display {
    duration::display(Duration::from_secs_f64(seconds))
}

/// Requests a second over time, under the limit, with holds shaded.
pub(super) fn rate(out: &mut String, chart: &Chart, length: Duration) -> fmt::Result {
    // A bar narrower than the gap between two requests would seem to break the limit.
    let gap = chart.limit.map_or(1.0, |limit| 1.0 / limit.per_second());
    let joined = chart.slices.len().div_ceil(MOST_BARS).max((gap / chart.step as f64).ceil() as usize).max(1);
    let span = joined as f64 * chart.step as f64;
    let bars: Vec<Slice> = chart.slices.chunks(joined).map(Slice::join).collect();
    let busiest =
        bars.iter().map(|bar| bar.sent.max(bar.throttled + bar.failed)).max().unwrap_or(0) as f64 / span;
    // A limit far above the traffic would flatten it, so it is then left to the caption.
    let limit = chart.limit.map(|limit| limit.per_second()).filter(|&limit| limit <= busiest * 10.0);
    let right = (length.as_secs_f64() / span).ceil().max(1.0) * span;
    let plot = Plot::begin(out, "Requests a second over time", right, busiest.max(limit.unwrap_or(0.0)))?;

    for hold in &chart.holds {
        let tip = format!("on hold for {}", duration::display(hold.end - hold.start));
        plot.bar(out, "hold", [hold.start.as_secs_f64(), hold.end.as_secs_f64()], plot.top, &tip)?;
    }
    let mut pace = String::new();
    for (at, bar) in bars.iter().enumerate() {
        let [start, end] = [at, at + 1].map(|edge| edge as f64 * span);
        let tip = format!(
            "at {}: {} sent, {} throttled, {} failed",
            clock(start),
            bar.sent,
            bar.throttled,
            bar.failed
        );
        for (class, count) in
            [("ok", bar.sent), ("failed", bar.failed + bar.throttled), ("throttled", bar.throttled)]
        {
            plot.bar(out, class, [start, end], count as f64 / span, &tip)?;
        }
        if let Some(value) = bar.pace.filter(|&pace| pace <= plot.top) {
            write!(pace, "M{:.1} {:.1}H{:.1}", plot.x(start), plot.y(value), plot.x(end))?;
        }
    }
    write!(out, r#"<path class="pace" d="{pace}"/>"#)?;
    if let Some(limit) = limit {
        write!(out, r#"<path class="limit" d="M0 {:.1}H{WIDTH}"/>"#, plot.y(limit))?;
    }
    let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|unit| right >= unit * 4.0).unwrap_or(1.0);
    let step = round_step((right / unit / 8.0).max(1.0)) * unit;
    for at in (0..).map(|tick| f64::from(tick) * step).take_while(|&at| at <= right) {
        plot.label(out, at, clock(at))?;
    }
    out.write_str("</svg>")
}

/// How many replies took how long, on a logarithmic scale.
pub(super) fn latency(out: &mut String, timeline: &Timeline) -> fmt::Result {
    let steps: Vec<(f64, u64)> = timeline.latencies().collect();
    let joined = steps.len().div_ceil(48).max(1);
    let sum = |steps: &[(f64, u64)]| (steps[0].0, steps.iter().map(|(_, count)| count).sum());
    let bars: Vec<(f64, u64)> = steps.chunks(joined).map(sum).collect();
    let highest = bars.iter().map(|&(_, count)| count).max().unwrap_or(0).max(4);
    let plot = Plot::begin(out, "Replies by latency", bars.len().max(12) as f64, highest as f64)?;
    for (at, &(seconds, count)) in bars.iter().enumerate() {
        let (left, time) = (at as f64, short_time(seconds));
        plot.bar(out, "ok", [left, left + 1.0], count as f64, &format!("{count} took about {time}"))?;
        if at % bars.len().div_ceil(8) == 0 {
            plot.label(out, left + 0.5, time)?;
        }
    }
    out.write_str("</svg>")
}

pub(super) fn short_time(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.2} ms", seconds * 1e3),
        ..0.01 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}
