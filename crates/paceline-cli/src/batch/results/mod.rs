//! The results file: one line for each finished row, and the only record of what is done.

mod files;
mod journal;
mod line;
mod log;
mod survey;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub(crate) use self::files::Files;
pub(crate) use self::journal::Journal;
pub(crate) use self::line::{Answer, Key, Outcome, selected, write as write_line};
pub(crate) use self::log::replace;
use self::log::{End, LogReader, LogWriter};
pub(crate) use self::survey::Survey;
use self::survey::{Spot, Standing};
use super::input::Row;
use super::plan::Plan;

/// Which finished rows are done again.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Resuming")]
pub(crate) struct Retry {
    /// Send the rows that failed again, except those whose outcome is unknown
    #[arg(long)]
    pub(crate) retry_failed: bool,
    /// Send the rows whose outcome is unknown again, though they may have been carried out
    #[arg(long)]
    pub(crate) retry_unknown: bool,
}

impl Retry {
    fn covers(self, outcome: Outcome) -> bool {
        if outcome == Outcome::Unknown {
            self.retry_unknown
        } else {
            self.retry_failed && outcome.is_failure()
        }
    }
}

pub(crate) struct Results {
    path: PathBuf,
    log: LogWriter,
    spots: Vec<Option<Spot>>,
    counts: BTreeMap<Outcome, usize>,
    /// How many answers this run moved to the spare file.
    pub(crate) set_aside: usize,
}

impl Results {
    /// Brings the file into line with today's rows, and opens it for more. Hold the [`Journal`] meanwhile.
    pub(crate) fn open(files: &Files, plan: &mut Plan, retry: Retry) -> Result<Self> {
        let mut survey = Survey::take(Some(files), plan, retry)?;
        let (mut end, mut set_aside) = (survey.results_end.unwrap_or_default(), 0);
        if survey.results_end.is_none() && files.spare.exists() {
            fs::remove_file(&files.spare)
                .with_context(|| format!("cannot remove {}", files.spare.display()))?;
        }
        if !survey.is_tidy {
            // In this order, a kill at any point leaves every answer in at least one of the two files.
            set_aside = move_to_spare(files, &mut survey)?;
            let drew_on_spare = survey.spots.iter().flatten().any(|spot| spot.standing == Standing::Spare);
            end = rewrite(files, plan, &mut survey.spots)?;
            if drew_on_spare {
                prune_spare(files, &survey.unclaimed)?;
            }
        }
        let log = LogWriter::resume(&files.results, end)?;
        let mut results = Self {
            path: files.results.clone(),
            log,
            spots: survey.spots,
            counts: BTreeMap::new(),
            set_aside,
        };
        results.recount();
        Ok(results)
    }

    /// How the row at `index` ended, if it has.
    pub(crate) fn outcome(&self, index: usize) -> Option<Outcome> {
        self.spots[index].map(|spot| spot.outcome)
    }

    pub(crate) fn counts(&self) -> &BTreeMap<Outcome, usize> {
        &self.counts
    }

    pub(crate) fn done(&self) -> usize {
        self.counts.values().sum()
    }

    /// Adds a row's line. It is in the file after the next [`Self::flush`].
    pub(crate) fn record(&mut self, plan: &Plan, index: usize, row: &Row, answer: &Answer) -> Result<()> {
        let offset = self.log.offset();
        line::write(&mut self.log.pending, plan, index, row, answer)?;
        self.spots[index] = Some(Spot { offset, outcome: answer.outcome, standing: Standing::Current });
        *self.counts.entry(answer.outcome).or_default() += 1;
        self.log.flush_if_full().inspect_err(|_| self.recount())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.log.flush().inspect_err(|_| self.recount())
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        self.log.sync().inspect_err(|_| self.recount())
    }

    /// Counts only the rows that reached the file.
    fn recount(&mut self) {
        self.counts.clear();
        for spot in &mut self.spots {
            spot.take_if(|spot| spot.offset >= self.log.written());
            if let Some(spot) = spot {
                *self.counts.entry(spot.outcome).or_default() += 1;
            }
        }
    }

    pub(crate) fn reader(&self) -> Result<Reader<'_>> {
        Ok(Reader { spots: &self.spots, log: must_open(&self.path)? })
    }
}

/// Reads the line of any row.
pub(crate) struct Reader<'a> {
    spots: &'a [Option<Spot>],
    log: LogReader,
}

impl Reader<'_> {
    /// `None` for a row that is not done.
    pub(crate) fn line(&mut self, index: usize) -> Result<Option<&[u8]>> {
        Ok(self.spots[index].map(|spot| self.log.line_at(spot.offset)).transpose()?)
    }
}

pub(crate) fn answer_in(line: &[u8]) -> Result<Answer> {
    serde_json::from_slice(line).context("a line of the results is damaged")
}

fn must_open(path: &std::path::Path) -> Result<LogReader> {
    LogReader::open(path)?.with_context(|| format!("{} was deleted during the run", path.display()))
}

/// Keeps the answers that no row asks for: they cost quota, and their rows may come back.
fn move_to_spare(files: &Files, survey: &mut Survey) -> Result<usize> {
    let mut moving: Vec<&mut Spot> =
        survey.unclaimed.iter_mut().filter(|spot| spot.standing != Standing::Spare).collect();
    if moving.is_empty() {
        return Ok(0);
    }
    moving.sort_unstable_by_key(|spot| spot.offset);
    let mut results = must_open(&files.results)?;
    let mut spare = LogWriter::resume(&files.spare, survey.spare_end.unwrap_or_default())?;
    // It is as private as the results that it comes from.
    fs::set_permissions(&files.spare, fs::metadata(&files.results)?.permissions())?;
    for spot in &mut moving {
        let line = results.line_at(spot.offset)?;
        spot.offset = spare.offset();
        spare.push(line)?;
    }
    spare.sync()?;
    Ok(moving.len())
}

fn rewrite(files: &Files, plan: &mut Plan, spots: &mut [Option<Spot>]) -> Result<End> {
    replace(&files.results, &files.draft, |draft| {
        let (mut results, mut spare) = (must_open(&files.results)?, LogReader::open(&files.spare)?);
        let (mut fresh, mut row) = (LogWriter::resume(draft, End::default())?, Row::default());
        for (index, spot) in spots.iter_mut().enumerate() {
            let Some(spot) = spot else { continue };
            let source = spare.as_mut().filter(|_| spot.standing == Standing::Spare).unwrap_or(&mut results);
            let line = source.line_at(spot.offset)?;
            spot.offset = fresh.offset();
            if std::mem::replace(&mut spot.standing, Standing::Current) == Standing::Current {
                fresh.push(line)?;
            } else {
                plan.table.read(index, &mut row)?;
                line::write(&mut fresh.pending, plan, index, &row, &answer_in(line)?)?;
                fresh.flush_if_full()?;
            }
        }
        fresh.flush()?;
        Ok(fresh.end())
    })
}

fn prune_spare(files: &Files, unclaimed: &[Spot]) -> Result<()> {
    if unclaimed.is_empty() {
        return Ok(fs::remove_file(&files.spare)?);
    }
    replace(&files.spare, &files.draft, |draft| {
        let (mut spare, mut fresh) = (must_open(&files.spare)?, LogWriter::resume(draft, End::default())?);
        for spot in unclaimed {
            fresh.push(spare.line_at(spot.offset)?)?;
        }
        fresh.flush()
    })
}

#[cfg(test)]
mod tests;
