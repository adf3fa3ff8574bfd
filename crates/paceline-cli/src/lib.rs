//! The paceline command: batches, a proxy and shared budgets for rate-limited APIs.
