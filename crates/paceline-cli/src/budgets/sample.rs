//! The budgets at one time. A store keeps only a count of sends, so a rate takes two of these.

use std::time::{Duration, Instant};

use paceline::{BudgetStatus, Budgets};

/// A budget with no send for this long is taken to be idle, and is not measured.
const IDLE_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Sample {
    pub at: Instant,
    /// In order of name and credential.
    pub budgets: Vec<BudgetStatus>,
}

pub(super) struct Row {
    pub budget: BudgetStatus,
    /// Sends a second.
    pub rate: f64,
}

impl Sample {
    pub(super) async fn take(budgets: &Budgets, host: Option<&str>) -> Result<Self, paceline::Error> {
        Ok(Self { budgets: budgets.list(host).await?, at: Instant::now() })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.budgets.iter().any(|budget| budget.state.since_last_send.is_some_and(|idle| idle < IDLE_AFTER))
    }

    pub(super) fn rows_since(&self, earlier: &Self) -> Vec<Row> {
        let row = |budget: &BudgetStatus| Row {
            rate: self.rate_since(earlier, &budget.name),
            budget: budget.clone(),
        };
        self.budgets.iter().map(row).collect()
    }

    pub(super) fn rate_since(&self, earlier: &Self, name: &str) -> f64 {
        let sent = self.sent(name).saturating_sub(earlier.sent(name));
        if sent == 0 { 0.0 } else { sent as f64 / (self.at - earlier.at).as_secs_f64() }
    }

    fn sent(&self, name: &str) -> u64 {
        let first = self.budgets.get(self.budgets.partition_point(|budget| *budget.name < *name));
        first.filter(|budget| *budget.name == *name).map_or(0, |budget| budget.state.sent)
    }
}
