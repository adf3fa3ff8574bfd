//! Prints the grid of `docs/learning.md`: each simulated server against each strategy.
//!
//! With an argument, only the cases whose group or name contains it.

use paceline_mock::sim::{Scenario, Strategy, grid};

const SEEDS: u64 = 5;

fn main() {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let mut group = "";
    for case in grid().iter().filter(|case| case.group.contains(&wanted) || case.name.contains(&wanted)) {
        if std::mem::replace(&mut group, case.group) != case.group {
            println!("\n| {group} | Paceline | Backoff | AWS adaptive |\n| --- | --- | --- | --- |");
        }
        let strategies = [Strategy::Paceline, Strategy::Backoff, Strategy::AwsAdaptive];
        let cells = strategies.map(|strategy| cell(&case.scenario, strategy));
        println!("| {} | {} |", case.name, cells.join(" | "));
    }
}

/// Use and refusals, as the mean over the seeds.
fn cell(scenario: &Scenario, strategy: Strategy) -> String {
    let outcomes: Vec<_> = (1..=SEEDS).map(|seed| scenario.clone().seed(seed).run(strategy)).collect();
    let percent = |of: fn(&_) -> f64| 100.0 * outcomes.iter().map(of).sum::<f64>() / SEEDS as f64;
    format!("{:.0}% / {:.1}%", percent(|it| it.used()), percent(|it| it.refused_share()))
}
