//! Renews the leases of bodies that are in their callers' hands.
//!
//! Such a body may lie unread, and a blocking caller has no runtime running meanwhile, so this takes a thread.
//! It runs only while there are such bodies.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Instant;

use paceline_core::Moment;
use paceline_core::budget::{LEASE_RENEWAL, Lease};
use parking_lot::Mutex;

use super::Lane;
use crate::per_process::PerProcess;
use crate::store::Note;

static ROSTER: PerProcess<Mutex<Roster>> = PerProcess::new();

#[derive(Default)]
struct Roster {
    leases: Vec<Weak<KeptLease>>,
    has_thread: bool,
}

pub(super) struct KeptLease {
    lane: Arc<Lane>,
    /// The same instant on the store's clock and on ours.
    origin: (Moment, Instant),
    lease: Mutex<Option<Lease>>,
}

impl KeptLease {
    /// Keeps `lease` alive. `now` is the time on the store's clock.
    pub(super) fn start(lane: Arc<Lane>, lease: Lease, now: Moment) -> Arc<Self> {
        let kept = Arc::new(Self { lane, origin: (now, Instant::now()), lease: Mutex::new(Some(lease)) });
        let shared = ROSTER.get_or_init(Mutex::default);
        let mut roster = shared.lock();
        roster.leases.push(Arc::downgrade(&kept));
        if !roster.has_thread {
            roster.has_thread =
                thread::Builder::new().name("paceline-leases".into()).spawn(|| run(shared)).is_ok();
        }
        kept
    }

    /// Ends the renewals, and hands the lease back.
    pub(super) fn stop(&self) -> Option<Lease> {
        self.lease.lock().take()
    }

    fn renew(&self) {
        if let Some(lease) = &mut *self.lease.lock() {
            let new = Lease::at(self.origin.0 + self.origin.1.elapsed());
            self.lane.ledger.note(Note::Renewed { old: std::mem::replace(lease, new), new });
        }
    }
}

fn run(shared: &Mutex<Roster>) {
    loop {
        thread::sleep(LEASE_RENEWAL);
        let mut roster = shared.lock();
        roster.leases.retain(|kept| kept.strong_count() > 0);
        roster.has_thread = !roster.leases.is_empty();
        if !roster.has_thread {
            return;
        }
        let leases = roster.leases.clone();
        drop(roster);
        leases.iter().filter_map(Weak::upgrade).for_each(|kept| kept.renew());
    }
}
