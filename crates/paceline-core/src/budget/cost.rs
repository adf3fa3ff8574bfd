//! What one request takes from a budget.

use crate::rate::Unit;

/// What a request spends: one request by default, and any amounts in named units such as `tokens`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cost {
    requests: u64,
    named: Vec<(Unit, u64)>,
}

impl Cost {
    /// One request and nothing else.
    pub const ONE: Self = Self { requests: 1, named: Vec::new() };

    /// Sets the amount in `unit`, keeping the others.
    pub fn with(mut self, unit: Unit, amount: u64) -> Self {
        if unit == Unit::REQUESTS {
            self.requests = amount;
        } else {
            self.named.retain(|(named, _)| *named != unit);
            self.named.push((unit, amount));
        }
        self
    }

    /// The amount in `unit`.
    pub fn of(&self, unit: Unit) -> u64 {
        if unit == Unit::REQUESTS {
            return self.requests;
        }
        std::hint::cold_path();
        self.named.iter().find(|(named, _)| *named == unit).map_or(0, |(_, amount)| *amount)
    }

    /// Its weight against rates that name no unit.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    pub(super) fn is_single(&self) -> bool {
        self.requests <= 1 && self.named.is_empty()
    }
}

impl Default for Cost {
    fn default() -> Self {
        Self::ONE
    }
}

impl From<u64> for Cost {
    fn from(requests: u64) -> Self {
        Self { requests, named: Vec::new() }
    }
}

/// A cost that no amount of waiting would make room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a cost of {cost} {unit:?} can never be sent: the limit allows {most} at most")]
pub struct NeverFits {
    pub(super) unit: Unit,
    pub(super) cost: u64,
    pub(super) most: u64,
}
