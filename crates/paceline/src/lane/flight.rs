//! A request between its permit and the end of its response.

use std::sync::Arc;

use paceline_core::budget::{LEASE_RENEWAL, Lease, Limits, Permit, Report};
use tokio::time::Instant;

use super::Lane;
use super::keeper::KeptLease;
use crate::store::Note;

/// Holds a place under the in-flight cap, and gives it back when dropped.
pub(crate) struct Flight {
    lane: Arc<Lane>,
    pub permit: Permit,
    pub started: Instant,
    lease: Option<Lease>,
    kept: Option<Arc<KeptLease>>,
    pub renew_at: Instant,
}

impl Flight {
    /// `permit` was granted by `lane` to a tracked claim, at `now`.
    pub(crate) fn new(lane: Arc<Lane>, permit: Permit, now: Instant) -> Self {
        Self {
            lane,
            permit,
            started: now,
            lease: Some(permit.lease),
            kept: None,
            renew_at: now + LEASE_RENEWAL,
        }
    }

    /// Shows other processes that this request is still alive, if that is due.
    pub(crate) fn renew(&mut self, now: Instant) {
        if now >= self.renew_at {
            self.renew_at = now + LEASE_RENEWAL;
            let new = Lease::at(self.permit.at + (now - self.started));
            if let Some(old) = self.lease.as_mut().map(|lease| std::mem::replace(lease, new)) {
                self.lane.ledger.note(Note::Renewed { old, new });
            }
        }
    }

    /// Has the lease renewed from now on whether or not anyone polls the request.
    pub(crate) fn keep(&mut self) {
        let now = self.permit.at + self.started.elapsed();
        self.kept = self.lease.take().map(|lease| KeptLease::start(self.lane.clone(), lease, now));
    }

    /// Tells the budget of the response. If it is `whole`, the lease ends in the same change.
    pub(crate) fn report(&mut self, limits: Arc<Limits>, report: Report, whole: bool) {
        // A refund, or news of a quota, may let the head go sooner than it was told.
        let may_free =
            !report.reading.used.is_empty() || !report.reading.quotas.is_empty() || limits.is_auto();
        let ended = self.lease.take_if(|_| whole);
        self.lane.ledger.note(Note::Replied { limits, report, ended });
        if may_free {
            self.lane.reconsider();
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.or_else(|| self.kept.as_ref()?.stop()) {
            self.lane.ledger.note(Note::Ended(lease));
        }
        self.lane.land();
    }
}
