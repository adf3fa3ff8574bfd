//! Budgets as a table, and as JSON.

use std::time::Duration;

use paceline::{BudgetStatus, HoldCause, Rate, State, Unit, WindowState};
use paceline_core::duration::display;
use serde_json::json;

use super::sample::Row;
use crate::logging::one_line;

pub(super) const NOTHING: &str = "no budgets found";

pub(super) const HEADINGS: [&str; 10] =
    ["BUDGET", "LIMIT", "LEARNED", "NOW", "TOKENS", "IN FLIGHT", "SENT", "REFUSED", "IDLE", "HOLD"];

pub(super) type Cells = [String; HEADINGS.len()];

pub(super) fn name(budget: &BudgetStatus) -> String {
    let credential = budget.credential.map(|hash| format!(" (key {hash:012x})"));
    one_line(&budget.name) + &credential.unwrap_or_default()
}

pub(super) fn cells(Row { budget, rate }: &Row) -> Cells {
    let (state, none) = (&budget.state, || "-".to_owned());
    // These are counted for all credentials together, in the row above.
    let shared = |text: String| if budget.credential.is_some() { String::new() } else { text };
    let cause = |cause| match cause {
        HoldCause::Server => "server",
        HoldCause::Quota => "quota",
        HoldCause::Manual => "manual",
    };
    [
        name(budget),
        shared(Some(limits(state).join(", ")).filter(|limits| !limits.is_empty()).unwrap_or_else(none)),
        state.learned_rate.map_or_else(none, per_second),
        shared(per_second(*rate)),
        shared(format!("{}/{}", state.tokens.floor(), state.burst)),
        shared(state.in_flight.to_string()),
        shared(state.sent.to_string()),
        state.refused.to_string(),
        shared(
            state
                .since_last_send
                .map_or_else(none, |idle| display(Duration::from_secs(idle.as_secs())).to_string()),
        ),
        state.hold.map_or_else(none, |(left, why)| format!("{} ({})", display(left), cause(why))),
    ]
}

pub(super) fn per_second(rate: f64) -> String {
    let places = if rate >= 10.0 || rate == 0.0 {
        0
    } else if rate >= 1.0 {
        1
    } else {
        2
    };
    format!("{rate:.places$}/s")
}

/// The rate that sets the spacing, then each other window with how much of it is used.
fn limits(state: &State) -> Vec<String> {
    let spacing = state.limit.filter(|rate| *rate != Rate::UNLIMITED);
    let others = state.windows.iter().filter_map(|window| {
        let rate = Rate::new(window.limit? as f64, window.length).ok()?;
        let unit =
            if window.unit == Unit::REQUESTS { "/".into() } else { format!(" {}/", window.unit.name()) };
        let is_spacing =
            window.unit == Unit::REQUESTS && state.limit.is_some_and(|it| it.window() == window.length);
        (!is_spacing)
            .then(|| one_line(&format!("{} of {}", window.used, rate.to_string().replacen('/', &unit, 1))))
    });
    spacing.map(|rate| rate.to_string()).into_iter().chain(others).collect()
}

/// The headings and then the rows, with the width of each column.
pub(super) fn grid(rows: &[Row]) -> (Vec<Cells>, [usize; HEADINGS.len()]) {
    let grid: Vec<_> = [HEADINGS.map(String::from)].into_iter().chain(rows.iter().map(cells)).collect();
    let widths =
        std::array::from_fn(|column| grid.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    (grid, widths)
}

pub(super) fn text(rows: &[Row]) -> String {
    if rows.is_empty() {
        return NOTHING.into();
    }
    let (grid, widths) = grid(rows);
    let line = |row: &Cells| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    grid.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(super) fn json(rows: &[Row]) -> String {
    let window = |it: &WindowState| json!({"unit": it.unit.name(), "length_s": it.length.as_secs_f64(), "limit": it.limit, "used": it.used});
    let budget = |Row { budget: BudgetStatus { name, credential, state, .. }, rate }: &Row| {
        json!({
            "name": name,
            "credential": credential.map(|hash| format!("{hash:012x}")),
            "limit": state.limit.filter(|rate| *rate != Rate::UNLIMITED).map(|rate| rate.to_string()),
            "windows": state.windows.iter().map(window).collect::<Vec<_>>(),
            "learned_rate": state.learned_rate,
            "current_rate": rate,
            "tokens": state.tokens,
            "burst": state.burst,
            "in_flight": state.in_flight,
            "sent": state.sent,
            "refused": state.refused,
            "idle_s": state.since_last_send.map(|idle| idle.as_secs_f64()),
            "hold": state.hold.map(|(left, cause)| json!({"left_s": left.as_secs_f64(), "cause": cause})),
        })
    };
    format!("{:#}", json!({"budgets": rows.iter().map(budget).collect::<Vec<_>>()}))
}
