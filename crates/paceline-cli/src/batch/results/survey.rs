//! Pairs the lines of earlier runs with today's rows. It writes nothing.

use std::collections::BTreeMap;

use anyhow::Result;

use super::journal::noted_requests;
use super::line::{Head, Outcome};
use super::log::{End, LogReader};
use super::{Files, Retry};
use crate::batch::plan::{Nature, Plan};

/// Where a line is, and how its row ended.
#[derive(Clone, Copy, Debug)]
// One is kept for each row, so padding would cost 6 MB a million.
#[repr(Rust, packed(2))]
pub(super) struct Spot {
    pub(super) offset: u64,
    pub(super) outcome: Outcome,
    pub(super) standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// In the results, and right as it is.
    Current,
    /// In the results, but written for another row number, other cells or another `--select`.
    Outdated,
    /// In the spare file.
    Spare,
}

/// A line that is not current.
struct Loose {
    request: [u64; 2],
    cells: u32,
    spot: Spot,
    claimed: bool,
}

pub(crate) struct Survey {
    /// For each row, the line that answers it.
    pub(super) spots: Vec<Option<Spot>>,
    /// The lines that answer no row.
    pub(super) unclaimed: Vec<Spot>,
    /// The results hold exactly one current line for each row that is done.
    pub(super) is_tidy: bool,
    /// `None` for a file that does not exist.
    pub(super) results_end: Option<End>,
    pub(super) spare_end: Option<End>,
}

impl Survey {
    /// With no `files`, nothing is done yet.
    pub(crate) fn take(files: Option<&Files>, plan: &Plan, retry: Retry) -> Result<Self> {
        Self::take_with(files, plan, retry, BTreeMap::new())
    }

    /// What a run would find, once it had added the requests that the last one left in flight.
    pub(crate) fn preview(files: Option<&Files>, plan: &Plan, retry: Retry) -> Result<Self> {
        Self::take_with(files, plan, retry, files.map(noted_requests).transpose()?.unwrap_or_default())
    }

    fn take_with(
        files: Option<&Files>,
        plan: &Plan,
        retry: Retry,
        mut in_flight: BTreeMap<usize, Head>,
    ) -> Result<Self> {
        let spots = vec![None; plan.len()];
        let mut survey =
            Self { spots, unclaimed: Vec::new(), is_tidy: true, results_end: None, spare_end: None };
        let Some(files) = files else { return Ok(survey) };
        let Some(mut results) = LogReader::open(&files.results)? else { return Ok(survey) };
        // Room that is never touched costs nothing, whereas growing would hold two copies at once.
        let mut loose = Vec::with_capacity(plan.len());
        let mut keep = |head: Head, offset, standing| {
            let cost_nothing = head.outcome == Outcome::Invalid && head.attempts == 0;
            if !retry.covers(head.outcome) && !cost_nothing {
                let spot = Spot { offset, outcome: head.outcome, standing };
                loose.push(Loose { request: head.key.request, cells: head.key.cells, spot, claimed: false });
            }
        };
        survey.results_end = Some(results.scan(|offset, line| {
            let head = Head::parse(line)?;
            in_flight.remove(&head.row);
            let index = head.row.wrapping_sub(1);
            match survey.spots.get_mut(index) {
                Some(spot @ None) if head.key == plan.key(index) && !retry.covers(head.outcome) => {
                    *spot = Some(Spot { offset, outcome: head.outcome, standing: Standing::Current });
                }
                _ => {
                    survey.is_tidy = false;
                    keep(head, offset, Standing::Outdated);
                }
            }
            Ok(())
        })?);
        in_flight.into_values().for_each(|head| keep(head, 0, Standing::Outdated));
        survey.is_tidy &= survey.results_end.is_some_and(|end| !end.has_blanks);
        if let Some(mut spare) = LogReader::open(&files.spare)? {
            let end =
                spare.scan(|offset, line| Head::parse(line).map(|head| keep(head, offset, Standing::Spare)));
            survey.spare_end = Some(end?);
        }
        survey.claim(plan, &mut loose);
        survey.unclaimed = loose.into_iter().filter(|line| !line.claimed).map(|line| line.spot).collect();
        survey.share(plan);
        Ok(survey)
    }

    pub(crate) fn is_done(&self, index: usize) -> bool {
        self.spots[index].is_some()
    }

    /// Gives each loose line to at most one row that makes its request.
    fn claim(&mut self, plan: &Plan, loose: &mut [Loose]) {
        // Among identical POSTs, a row whose cells are unchanged has first call on its own line.
        for cells_mask in [u32::MAX, 0] {
            let identity = |line: &Loose| (line.request, line.cells & cells_mask);
            let is_spare = |line: &Loose| line.spot.standing == Standing::Spare;
            loose.sort_unstable_by_key(|line| {
                (identity(line), !line.claimed, is_spare(line), line.spot.offset)
            });
            for (spot, entry) in self.spots.iter_mut().zip(&plan.entries).filter(|(spot, _)| spot.is_none()) {
                // Among equals the claimed come first, and stay so as each next one is claimed.
                let wanted = (entry.request, entry.cells & cells_mask);
                let first_free =
                    loose.partition_point(|line| (identity(line), !line.claimed) < (wanted, true));
                if let Some(line) = loose.get_mut(first_free).filter(|line| identity(line) == wanted) {
                    (line.claimed, *spot, self.is_tidy) = (true, Some(line.spot), false);
                }
            }
            if loose.iter().all(|line| line.claimed) {
                return;
            }
        }
    }

    /// Answers each row that only reads from an identical row that is done.
    fn share(&mut self, plan: &Plan) {
        let request = |index: u32| plan.entries[index as usize].request;
        let shared =
            (0..plan.len() as u32).filter(|&index| plan.entries[index as usize].nature == Nature::Shared);
        let (mut done, open): (Vec<u32>, Vec<u32>) = shared.partition(|&index| self.is_done(index as usize));
        if open.is_empty() {
            return;
        }
        done.sort_unstable_by_key(|&index| request(index));
        for index in open {
            if let Ok(twin) = done.binary_search_by_key(&request(index), |&index| request(index)) {
                let outdated = |spot: Spot| match spot.standing {
                    Standing::Current => Spot { standing: Standing::Outdated, ..spot },
                    _ => spot,
                };
                self.spots[index as usize] = self.spots[done[twin] as usize].map(outdated);
                self.is_tidy = false;
            }
        }
    }
}
