//! A handle on one budget in a store.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use paceline_core::Moment;
use paceline_core::budget::{Admission, Ask, Budget, Cost, Lease, Limits, Report, Turn};

use super::StoreError;

/// A change to a budget. A store may run it more than once, on fresh records each time; the last run counts.
pub(crate) type Change<'a> = &'a mut (dyn FnMut(&mut Budget<'_>, Moment) + Send);

/// Something for a budget to know that nobody waits for.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every note is the large one")]
pub(crate) enum Note {
    /// A response came; `ended` gives back the lease too.
    Replied {
        limits: Arc<Limits>,
        report: Report,
        ended: Option<Lease>,
    },
    /// A refusal named this wait, and the rest of it is slow to come.
    Refused(Duration),
    Renewed {
        old: Lease,
        new: Lease,
    },
    Ended(Lease),
    Withdrew(Turn),
}

impl Note {
    /// Whether others must hear of it before their next send.
    #[cfg(feature = "redis")]
    pub(super) fn starts_a_hold(&self) -> bool {
        let Self::Replied { report: Report { reading, .. }, .. } = self else {
            return matches!(self, Self::Refused(_));
        };
        reading.verdict == crate::Verdict::Throttled
            || reading.quotas.iter().any(|quota| quota.remaining == 0)
    }

    pub(crate) fn apply(&self, budget: &mut Budget<'_>, now: Moment) {
        match self {
            Self::Replied { limits, report, ended } => {
                budget.settle(now, limits, report);
                ended.iter().for_each(|lease| budget.end(*lease));
            }
            Self::Refused(wait) => budget.hold_for_server(now, *wait),
            Self::Renewed { old, new } => budget.renew(*old, *new),
            Self::Ended(lease) => budget.end(*lease),
            Self::Withdrew(turn) => budget.withdraw(turn),
        }
    }
}

/// One budget in any store.
pub(crate) trait Ledger: Send + Sync {
    /// Applies `change` atomically.
    fn change<'a>(&'a self, change: Change<'a>) -> BoxFuture<'a, Result<(), StoreError>>;

    /// The answer to `ask`, if it can be had without a network.
    fn admit_now(&self, ask: &Ask<'_>) -> Option<Result<Admission, StoreError>>;

    /// Takes `cost` for a bare limiter, if that needs neither a wait nor a network.
    fn take_now(&self, limits: &Limits, cost: &Cost) -> bool {
        matches!(self.admit_now(&Ask::at_once(limits, cost)), Some(Ok(Admission::Go(_))))
    }

    /// The answer to `ask`. If the future is dropped, the send may have been counted.
    fn admit<'a>(&'a self, ask: &'a Ask<'a>) -> BoxFuture<'a, Result<Admission, StoreError>>;

    /// Passes on `note` without waiting for a network. This process's next admission sees it.
    fn note(&self, note: Note);
}

/// Conveniences over any [`Ledger`].
pub(crate) trait LedgerExt: Ledger {
    /// Applies `change` atomically, and returns what it returned.
    async fn apply<T: Default + Send>(
        &self,
        mut change: impl FnMut(&mut Budget<'_>, Moment) -> T + Send,
    ) -> Result<T, StoreError> {
        let mut result = T::default();
        self.change(&mut |budget, now| result = change(budget, now)).await?;
        Ok(result)
    }
}

impl LedgerExt for dyn Ledger {}

/// One budget in a store on this machine, which needs nothing but the one operation.
pub(crate) trait LocalLedger: Send + Sync {
    /// Applies `change` atomically. It may be run more than once; the last run counts.
    fn with<T>(&self, change: impl FnMut(&mut Budget<'_>, Moment) -> T) -> Result<T, StoreError>;

    fn decide(&self, ask: &Ask<'_>) -> Result<Admission, StoreError> {
        Ok(self.with(|budget, now| budget.admit(now, ask))??)
    }
}

impl<L: LocalLedger> Ledger for L {
    fn change<'a>(&'a self, change: Change<'a>) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(ready(self.with(change)))
    }

    fn admit_now(&self, ask: &Ask<'_>) -> Option<Result<Admission, StoreError>> {
        Some(self.decide(ask))
    }

    fn take_now(&self, limits: &Limits, cost: &Cost) -> bool {
        let taken = self.with(
            #[inline(always)]
            |budget, now| matches!(budget.admit(now, &Ask::at_once(limits, cost)), Ok(Admission::Go(_))),
        );
        taken.unwrap_or(false)
    }

    fn admit<'a>(&'a self, ask: &'a Ask<'a>) -> BoxFuture<'a, Result<Admission, StoreError>> {
        Box::pin(ready(self.decide(ask)))
    }

    fn note(&self, note: Note) {
        // The next admission meets the same fault and has a caller to report it to.
        if let Err(error) = self.with(|budget, now| note.apply(budget, now)) {
            tracing::debug!(%error, "could not update a budget");
        }
    }
}
