//! What a process last saw of a budget's records in Redis, and what it knows that Redis does not.
//!
//! A change is decided on the mirror and sent with the stamps that it assumed. If they were stale, the same
//! reply brings the present records.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use paceline_core::Moment;
use paceline_core::budget::{Ask, Budget, Record};
use redis::{Script, ScriptInvocation};

use super::link::Link;
use super::server_clock::ServerClock;
use crate::store::{Clock, StoreError, clock, wanted_until};

static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));

/// How long a key outlives the need for it.
const IDLE_LIFE: Duration = Duration::from_secs(600);

/// A record written this far in the future was written before the server's clock was set back.
const SET_BACK: Duration = Duration::from_secs(1);

/// A note takes effect when it is delivered, but no later than this after it was made.
const NOTE_DELAY: Duration = Duration::from_millis(100);

/// The time that others get to restore a lost record. Each waiting queue looks at least once a second.
const RESTORING: Duration = Duration::from_millis(1250);

/// A change that nobody waits for, and the local time at which it was made.
pub(super) type Deferred = (Moment, Box<dyn Fn(&mut Budget<'_>, Moment) + Send + Sync>);

type Fields = HashMap<Vec<u8>, Vec<u8>>;

/// Names one state of a record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stamp {
    /// Drawn when the key is made.
    lineage: u64,
    writes: u64,
    written_at: Moment,
    /// After a failover that loses writes, the same count can be reached twice.
    nonce: u64,
}

struct Entry {
    key: String,
    /// As Redis has it, even if it is no [`Stamp`]. Empty if there is no such key.
    stamp: Vec<u8>,
    /// `None` if the key is missing or damaged.
    record: Option<(Stamp, Box<Record>)>,
    /// What Redis has lost, or could not be told. It goes with the next write.
    unsaved: Option<Box<Record>>,
    /// Of that, the sends made at the fallback rate. No other process knows of them, so they add to its own.
    sent_alone: Option<Box<Record>>,
}

pub(super) struct Mirror {
    /// The shared record, then the credential's if there is one.
    entries: Vec<Entry>,
    pub clock: ServerClock,
    pub notes: Vec<Deferred>,
}

/// The records as a change has left them.
pub(super) struct Draft {
    records: Vec<Record>,
    now: Moment,
}

impl Draft {
    pub(super) fn apply<T>(&mut self, change: impl FnOnce(&mut Budget<'_>, Moment) -> T) -> T {
        let (shared, credential) = self.records.split_at_mut(1);
        change(&mut Budget::new(&mut shared[0], credential.first_mut()), self.now)
    }
}

impl Mirror {
    pub(super) fn new(keys: impl Iterator<Item = String>) -> Self {
        let entries = keys
            .map(|key| Entry { key, stamp: Vec::new(), record: None, unsaved: None, sent_alone: None })
            .collect();
        Self { entries, clock: ServerClock::new(), notes: Vec::new() }
    }

    /// Whether it knows of anything that still matters and that Redis does not have.
    pub(super) fn has_news(&self) -> bool {
        let mut unsaved = self.entries.iter().filter_map(|entry| entry.unsaved.as_ref());
        !self.notes.is_empty() || unsaved.any(|record| record.needed_until() > self.clock.now())
    }

    /// Everything known, as of `lead` from now.
    pub(super) fn draft(&self, lead: Duration) -> Draft {
        let now = self.clock.now() + lead;
        let mut draft = Draft { records: self.entries.iter().map(|entry| entry.known(now)).collect(), now };
        for (made, note) in &self.notes {
            draft.apply(|budget, now| note(budget, now.min(self.clock.at(*made) + NOTE_DELAY)));
        }
        draft
    }

    /// Keeps `draft` until Redis can be told of it.
    pub(super) fn keep(&mut self, draft: Draft) {
        self.notes.clear();
        for (entry, record) in self.entries.iter_mut().zip(draft.records) {
            entry.unsaved = Some(Box::new(record));
        }
    }

    /// Notes that a send which is about to be [kept](Self::keep) in `draft` was made without Redis.
    pub(super) fn count_alone(&mut self, draft: &Draft, ask: &Ask<'_>) -> Result<(), StoreError> {
        let counted = Ask { bypass: true, tracked: false, prepared: true, turn: None, ..*ask };
        Budget::new(self.entries[0].sent_alone.get_or_insert_default(), None).admit(draft.now, &counted)?;
        Ok(())
    }

    /// One round trip. Says whether `draft` stands; if not, or if there is none, the mirror is now current.
    pub(super) async fn exchange(
        &mut self,
        link: &Arc<Link>,
        draft: Option<Draft>,
    ) -> Result<bool, StoreError> {
        let stamps: Vec<_> = self.entries.iter().map(|entry| entry.next_stamp(draft.as_ref())).collect();
        let (swap, written) = self.swap(draft.as_ref(), &stamps);
        let swap = &swap;
        let reply = link.call(|mut connection| async move {
            let sent = Clock::System.now();
            Ok((sent, swap.invoke_async::<(u64, u64, Vec<Fields>)>(&mut connection).await?))
        });
        let (sent, (seconds, micros, found)) = reply.await.inspect_err(|_| {
            if !self.notes.is_empty() {
                self.keep(self.draft(Duration::ZERO));
            }
        })?;

        let (guess, received) = (self.clock, Clock::System.now());
        let time = Moment::NEVER + Duration::from_secs(seconds) + Duration::from_micros(micros);
        let stepped = self.clock.observe(sent, time, received);
        let now = self.clock.at(received);
        if !guess.is_known() {
            let unsaved =
                self.entries.iter_mut().flat_map(|entry| [&mut entry.unsaved, &mut entry.sent_alone]);
            unsaved.flatten().for_each(|record| record.rebase(guess.at(received), now));
        }
        let Some(draft) = draft.filter(|_| found.is_empty()) else {
            self.entries.iter_mut().zip(found).for_each(|(entry, fields)| entry.refresh(fields, now));
            return Ok(false);
        };
        self.notes.clear();
        for (index, (entry, record)) in self.entries.iter_mut().zip(draft.records).enumerate() {
            (entry.unsaved, entry.sent_alone) = (None, None);
            if written[index] {
                entry.stamp = bytemuck::bytes_of(&stamps[index]).to_vec();
                entry.record = Some((stamps[index], Box::new(record)));
            }
        }
        // What was decided at the wrong time is decided again.
        Ok(!stepped)
    }

    /// The script's call, and which of the records it writes.
    fn swap(&self, draft: Option<&Draft>, stamps: &[Stamp]) -> (ScriptInvocation<'static>, Vec<bool>) {
        let mut swap = SWAP.prepare_invoke();
        for entry in &self.entries {
            swap.key(&entry.key).arg(if draft.is_some() { &entry.stamp[..] } else { b"no stamp is this" });
        }
        let records = draft.iter().flat_map(|draft| &draft.records);
        let written = self.entries.iter().zip(records).zip(stamps).map(|((entry, record), stamp)| {
            let parts = entry.parts_to_write(record);
            let life = wanted_until(record).since(stamp.written_at) + IDLE_LIFE;
            swap.arg(life.as_millis() as u64).arg(if parts.is_empty() { 0 } else { 2 + 2 * parts.len() });
            if !parts.is_empty() {
                swap.arg("stamp").arg(bytemuck::bytes_of(stamp));
            }
            for &index in &parts {
                swap.arg(index).arg(part(record, index));
            }
            !parts.is_empty()
        });
        let written = written.collect();
        (swap, written)
    }
}

impl Entry {
    fn known(&self, now: Moment) -> Record {
        let Some((stamp, saved)) = &self.record else {
            return self.unsaved.as_deref().copied().unwrap_or_default();
        };
        let mut record = **saved;
        if let Some(unsaved) = &self.unsaved {
            record.absorb(unsaved, now);
        }
        if stamp.written_at > now + SET_BACK {
            record.rebase(stamp.written_at, now);
        }
        record
    }

    fn next_stamp(&self, draft: Option<&Draft>) -> Stamp {
        let (nonce, written_at) = (clock::unique(), draft.map_or(Moment::NEVER, |draft| draft.now));
        let (lineage, writes) =
            self.record.as_ref().map_or((nonce, 0), |(stamp, _)| (stamp.lineage, stamp.writes));
        Stamp { lineage, writes: writes.wrapping_add(1), written_at, nonce }
    }

    /// A part that has never been written counts as zeroes. A damaged key has all of them replaced.
    fn parts_to_write(&self, record: &Record) -> Vec<usize> {
        static UNUSED: LazyLock<Record> = LazyLock::new(Record::default);
        let saved =
            self.record.as_ref().map(|(_, saved)| &**saved).or(self.stamp.is_empty().then(|| &*UNUSED));
        (0..Record::PARTS)
            .filter(|&index| saved.is_none_or(|saved| part(saved, index) != part(record, index)))
            .collect()
    }

    /// Keeps what Redis has lost for the next write. `successor` is a record that was begun in its place.
    fn restore(&mut self, successor: Option<&Record>, now: Moment) {
        let mut record = Box::new(self.known(now));
        if record.needed_until() > now && !successor.is_some_and(Record::was_restored) {
            // A newcomer started from nothing, so none of its sends are among ours.
            if let Some(successor) = successor {
                let ours = *record;
                record.top_up([&ours, successor], now);
            }
            record.await_other_accounts(now + RESTORING);
        }
        self.unsaved = Some(record).filter(|record| wanted_until(record) > now);
    }

    fn refresh(&mut self, fields: Fields, now: Moment) {
        let found = decode(&fields);
        if let Some((known, _)) = &self.record {
            match &found {
                Some((found, _)) if found.lineage == known.lineage && found.writes >= known.writes => {}
                Some((found, _)) if found.lineage == known.lineage => self.restore(None, now),
                found => self.restore(found.as_ref().map(|(_, record)| &**record), now),
            }
        }
        self.stamp = fields.get(&b"stamp"[..]).cloned().unwrap_or_default();
        self.record = found;
        if let Some(((_, saved), alone)) = self.record.as_ref().zip(self.sent_alone.as_ref()) {
            let mut record = self.known(now);
            record.top_up([saved, alone], now);
            self.unsaved = Some(Box::new(record));
        }
    }
}

fn part(record: &Record, index: usize) -> &[u8] {
    bytemuck::cast_slice(&record.words()[Record::part(index)])
}

fn decode(fields: &Fields) -> Option<(Stamp, Box<Record>)> {
    let stamp = bytemuck::try_pod_read_unaligned(fields.get(&b"stamp"[..])?).ok()?;
    let mut record = Box::<Record>::default();
    for index in 0..Record::PARTS {
        let place: &mut [u8] = bytemuck::cast_slice_mut(&mut record.words_mut()[Record::part(index)]);
        match fields.get(index.to_string().as_bytes()) {
            Some(bytes) if bytes.len() == place.len() => place.copy_from_slice(bytes),
            Some(_) => return None,
            None => {}
        }
    }
    Some((stamp, record))
}
