//! The requests that are left to make, host by host.

use std::cmp::Reverse;
use std::ops::Range;

use super::plan::{Nature, Plan};

pub(crate) struct Backlog {
    /// A row for each request, by host and then in the input's order.
    rows: Vec<u32>,
    /// Each host's part of `rows`, the largest first.
    pub(crate) hosts: Vec<Range<u32>>,
    /// A row in `rows`, and a later row that makes the same request. Sorted.
    twins: Vec<(u32, u32)>,
    /// The rows that make no request.
    pub(crate) invalid: Vec<u32>,
}

impl Backlog {
    pub(crate) fn new(plan: &Plan, is_done: impl Fn(usize) -> bool) -> Self {
        let entry = |row: u32| &plan.entries[row as usize];
        let open = (0..plan.len() as u32).filter(|&row| !is_done(row as usize));
        let (invalid, mut rows): (Vec<u32>, Vec<u32>) =
            open.partition(|&row| entry(row).nature == Nature::Invalid);

        let mut twins = Vec::new();
        rows.sort_unstable_by_key(|&row| (entry(row).request, row));
        rows.dedup_by(|&mut later, &mut first| {
            let shares =
                entry(first).nature == Nature::Shared && entry(first).request == entry(later).request;
            twins.extend(shares.then_some((first, later)));
            shares
        });
        twins.sort_unstable();

        rows.sort_unstable();
        rows.sort_by_key(|&row| entry(row).host);
        let mut end = 0;
        let part = |chunk: &[u32]| {
            end += chunk.len() as u32;
            end - chunk.len() as u32..end
        };
        let mut hosts: Vec<_> = rows.chunk_by(|&a, &b| entry(a).host == entry(b).host).map(part).collect();
        hosts.sort_unstable_by_key(|part| (Reverse(part.len()), rows[part.start as usize]));
        Self { rows, hosts, twins, invalid }
    }

    pub(crate) fn requests(&self) -> usize {
        self.rows.len()
    }

    /// How many rows need no request of their own.
    pub(crate) fn duplicates(&self) -> usize {
        self.twins.len()
    }

    /// The index of the row at a place in some host's part.
    pub(crate) fn row_at(&self, place: u32) -> usize {
        self.rows[place as usize] as usize
    }

    /// The other rows that the answer for the row at `index` also answers.
    pub(crate) fn twins_of(&self, index: usize) -> impl Iterator<Item = usize> {
        let start = self.twins.partition_point(|&(first, _)| (first as usize) < index);
        self.twins[start..]
            .iter()
            .take_while(move |&&(first, _)| first as usize == index)
            .map(|&(_, twin)| twin as usize)
    }
}
