//! Offers rows to the client and records their answers. All pacing and retrying is the client's.
//!
//! Everything happens in one task. Each host has a [`Lane`], which keeps a few of its rows in the client's
//! queue, so no host waits behind another and memory does not grow with the input.

mod fetch;
mod lane;
mod pages;
mod save;
mod watch;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use paceline::State;
use parking_lot::Mutex;
use slab::Slab;

pub(crate) use self::fetch::Fetcher;
use self::fetch::{Ending, Obstacle};
use self::lane::Lane;
pub(crate) use self::pages::PageFlags;
use self::save::Destination;
use self::watch::{Event, Post, Watch};
use super::backlog::Backlog;
use super::input::Row;
use super::plan::Plan;
use super::progress::Progress;
use super::report::Timeline;
use super::request::{Call, View};
use super::results::{self, Answer, Journal, Outcome, Results};

/// Hosts that are worked on at once.
const MOST_LANES: usize = 2048;
/// Rows in the client at once, over all hosts.
const MOST_OPEN: usize = 8192;
const TICK: Duration = Duration::from_millis(200);
/// Rounds of work before the connections' tasks get a turn.
const ROUNDS: usize = 4;

/// What a run leaves behind, besides its results.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) timeline: Timeline,
    /// Each host whose rows are left to do, and why.
    pub(crate) given_up: BTreeMap<String, String>,
    /// What stopped it early, such as a full disk.
    pub(crate) fault: Option<anyhow::Error>,
    /// Rows that had more pages than `--max-pages`.
    pub(crate) truncated: usize,
}

/// What a run works with.
pub(crate) struct Job<'a> {
    pub(crate) plan: &'a mut Plan,
    pub(crate) results: &'a mut Results,
    pub(crate) journal: Arc<Mutex<Journal>>,
    pub(crate) fetcher: &'a Fetcher,
    pub(crate) save_dir: Option<&'a Path>,
    pub(crate) record_denied: bool,
    pub(crate) interrupted: Arc<AtomicBool>,
}

/// One row inside the client.
struct Flight<'a> {
    watch: Arc<Watch>,
    work: LocalBoxFuture<'a, Ending>,
}

impl Future for Flight<'_> {
    type Output = (Arc<Watch>, Ending);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.work.as_mut().poll(cx).map(|ending| (self.watch.clone(), ending))
    }
}

struct Run<'a> {
    job: Job<'a>,
    backlog: Backlog,
    /// How many of the backlog's hosts have had a lane.
    hosts_begun: usize,
    lanes: Slab<Lane>,
    flights: FuturesUnordered<Flight<'a>>,
    /// For each chart, a request whose budget it shows, and then the readings being taken of them.
    samples: Vec<Call>,
    readings: FuturesUnordered<LocalBoxFuture<'a, (usize, Option<State>)>>,
    post: Arc<Post>,
    progress: Progress,
    record: Record,
    started: Instant,
    row: Row,
}

/// Runs until every row is done, or cannot be done now.
pub(crate) async fn run(job: Job<'_>) -> Record {
    let backlog = Backlog::new(job.plan, |index| job.results.outcome(index).is_some());
    let (interrupted, journal) = (job.interrupted.clone(), job.journal.clone());
    let mut run = Run {
        progress: Progress::new(job.plan.len(), job.results.done(), job.fetcher.secrets.clone()),
        job,
        backlog,
        hosts_begun: 0,
        lanes: Slab::new(),
        flights: FuturesUnordered::new(),
        samples: Vec::new(),
        readings: FuturesUnordered::new(),
        post: Arc::new(Post { interrupted, journal, events: Mutex::default(), waker: Default::default() }),
        record: Record::default(),
        started: Instant::now(),
        row: Row::default(),
    };
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let work = async {
        run.record_invalid_rows()?;
        // Tokio's budget would have every ready row polled in vain once it ran out.
        tokio::task::coop::unconstrained(poll_fn(|cx| run.poll(cx, &mut ticks))).await?;
        run.job.results.sync()?;
        run.job.journal.lock().settle()
    };
    run.record.fault = work.await.err();
    if run.record.fault.is_some() {
        // The fault may be another file's, and these answers are paid for.
        let _ = run.job.results.flush();
    }
    run.record.timeline.length = run.started.elapsed();
    run.record
}

impl<'a> Run<'a> {
    fn record_invalid_rows(&mut self) -> Result<()> {
        for index in std::mem::take(&mut self.backlog.invalid) {
            if let Err(fault) = self.job.plan.call(index as usize, View::Shown, &mut self.row)? {
                self.write(index as usize, &invalid(&fault))?;
            }
        }
        Ok(())
    }

    fn poll(&mut self, cx: &mut Context<'_>, ticks: &mut tokio::time::Interval) -> Poll<Result<()>> {
        self.post.waker.take();
        while ticks.poll_tick(cx).is_ready() {
            self.tick()?;
        }
        let mut is_idle = false;
        for _ in 0..ROUNDS {
            is_idle = !self.round(cx)?;
            if is_idle {
                break;
            }
        }
        self.job.results.flush()?;
        if self.lanes.is_empty() && !self.may_begin_host() {
            return Poll::Ready(Ok(()));
        }
        self.post.waker.register(cx.waker());
        if !is_idle || !self.post.events.lock().is_empty() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Takes in what has happened, and offers more rows. False if there was nothing to do.
    fn round(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let mut ended = Vec::new();
        while let Poll::Ready(Some(flight)) = self.flights.poll_next_unpin(cx) {
            ended.push(flight);
        }
        let mut touched = self.take_events()?;
        while let Poll::Ready(Some((chart, state))) = self.readings.poll_next_unpin(cx) {
            self.record.timeline.on_reading(chart, self.started.elapsed(), state.as_ref());
        }
        for (watch, ending) in ended {
            touched.push(watch.lane);
            self.land(&watch, Some(ending))?;
        }
        while self.may_begin_host() && self.lanes.len() < MOST_LANES {
            touched.push(self.begin_host()?);
        }
        touched.dedup();
        touched.iter().try_for_each(|&lane| self.tend(lane))?;
        Ok(!touched.is_empty())
    }

    /// Returns the lanes that may now have room.
    fn take_events(&mut self) -> Result<Vec<usize>> {
        let (now, mut touched) = (self.started.elapsed(), Vec::new());
        for event in self.post.events.lock().drain(..) {
            match event {
                Event::Sent { lane, is_first } => {
                    self.record.timeline.on_sent(self.lanes[lane].chart, now);
                    self.lanes[lane].on_sent(now, is_first);
                    touched.push(lane);
                }
                Event::Attempted { lane, attempt } => {
                    self.record.timeline.on_attempt(self.lanes[lane].chart, now, &attempt);
                    self.lanes[lane].on_attempt(now, attempt);
                }
                Event::JournalFailed(error) => return Err(error),
            }
        }
        Ok(touched)
    }

    fn may_begin_host(&self) -> bool {
        self.hosts_begun < self.backlog.hosts.len() && !self.job.interrupted.load(Relaxed)
    }

    fn begin_host(&mut self) -> Result<usize> {
        let places = self.backlog.hosts[self.hosts_begun].clone();
        self.hosts_begun += 1;
        let call = self
            .job
            .plan
            .call(self.backlog.row_at(places.start), View::Wire, &mut self.row)?
            .unwrap_or_default();
        let client = &self.job.fetcher.client;
        let settings = client.settings(call.url.as_str()).unwrap_or_else(|_| client.config().general());
        let host = self.job.fetcher.secrets.scrub(call.host()).into_owned();
        let mut lane = Lane::new(host, places, &settings, self.job.record_denied);
        lane.chart = self.record.timeline.add_chart(&lane.host);
        self.samples.extend(lane.chart.map(|_| call));
        Ok(self.lanes.insert(lane))
    }

    /// Records what a lane no longer withholds, fills it up, and closes it if it has ended.
    fn tend(&mut self, id: usize) -> Result<()> {
        let share = (MOST_OPEN / self.lanes.len().max(1)).max(1);
        let Some(lane) = self.lanes.get_mut(id) else { return Ok(()) };
        if self.job.interrupted.load(Relaxed) {
            lane.halt();
        }
        for (index, answer) in lane.release() {
            self.write(index, &answer)?;
        }
        while let lane = &mut self.lanes[id]
            && lane.has_room(share)
            && let Some(index) =
                lane.again.pop().or_else(|| lane.places.next().map(|at| self.backlog.row_at(at)))
        {
            self.offer(id, index)?;
        }
        if self.lanes[id].open == 0 {
            let lane = self.lanes.remove(id);
            if lane.rows_to_offer() + lane.withheld.len() > 0 {
                self.record.given_up.extend(lane.reason.map(|reason| (lane.host, reason)));
            }
        }
        Ok(())
    }

    fn offer(&mut self, id: usize, index: usize) -> Result<()> {
        let call = match self.job.plan.call(index, View::Wire, &mut self.row)? {
            Ok(call) => call,
            Err(fault) => return self.write(index, &invalid(&fault)),
        };
        let (Job { plan, fetcher, save_dir, .. }, lane) = (&self.job, &mut self.lanes[id]);
        let mut line_if_lost = None;
        if !(fetcher.idempotent || lane.may_repeat(&call)) {
            results::write_line(line_if_lost.insert(Vec::new()), plan, index, &self.row, &Answer::unknown())?;
        }
        let watch = Arc::new(Watch::new(self.post.clone(), id, lane.halted.clone(), index, line_if_lost));
        let save_to = save_dir.map(|folder| Destination::new(folder, plan, index, &self.row));
        let fetcher: &'a Fetcher = fetcher;
        self.flights.push(Flight { work: Box::pin(fetcher.fetch(call, watch.clone(), save_to)), watch });
        (lane.open, lane.unsent) = (lane.open + 1, lane.unsent + 1);
        Ok(())
    }

    /// Deals with a row that has left the client. It has no `ending` if we took it out ourselves.
    fn land(&mut self, watch: &Watch, ending: Option<Ending>) -> Result<()> {
        let (lane, stage, in_doubt) = (&mut self.lanes[watch.lane], watch.stage(), watch.is_in_doubt());
        (lane.open, lane.unsent) = (lane.open - 1, lane.unsent - usize::from(!stage.was_sent));
        match ending.filter(|_| !stage.was_stopped) {
            Some(Ending::Answered(answer)) => {
                let answer = lane.screen(watch.index, answer, in_doubt);
                return answer.map_or(Ok(()), |answer| self.write(watch.index, &answer));
            }
            Some(Ending::DiskFailed(error)) => return Err(error),
            Some(Ending::Obstructed(Obstacle { reason, elsewhere: Some(host), .. })) => {
                lane.on_detour_blocked(&host);
                self.record.given_up.entry(host).or_insert(reason);
                return if in_doubt { self.write(watch.index, &Answer::unknown()) } else { Ok(()) };
            }
            Some(Ending::Obstructed(Obstacle { reason, may_pass, .. })) => {
                lane.on_obstacle(self.started.elapsed(), reason, may_pass);
            }
            None => lane.halt(),
        }
        if in_doubt {
            return self.write(watch.index, &Answer::unknown());
        }
        lane.again.push(watch.index);
        Ok(())
    }

    /// Records the answer for a row, and for those that are identical to it.
    fn write(&mut self, index: usize, answer: &Answer) -> Result<()> {
        for index in [index].into_iter().chain(self.backlog.twins_of(index)) {
            self.job.plan.table.read(index, &mut self.row)?;
            self.job.results.record(self.job.plan, index, &self.row, answer)?;
            self.record.truncated += usize::from(answer.truncated);
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        let (now, interrupted) = (self.started.elapsed(), self.job.interrupted.load(Relaxed));
        let mut touched = self.take_events()?;
        let mut expired = Vec::new();
        for (id, lane) in &mut self.lanes {
            if interrupted {
                lane.halt();
            }
            expired.extend(lane.expire(now).then_some(id));
        }
        if self.lanes.iter().any(|(_, lane)| lane.is_halted()) {
            for flight in std::mem::take(&mut self.flights) {
                let Flight { watch, .. } = &flight;
                let is_awaited = watch.stage().is_busy && expired.binary_search(&watch.lane).is_err();
                if is_awaited || !self.lanes[watch.lane].is_halted() {
                    self.flights.push(flight);
                } else {
                    touched.push(watch.lane);
                    self.land(watch, None)?;
                }
            }
        }
        touched.into_iter().try_for_each(|lane| self.tend(lane))?;

        if self.readings.is_empty() {
            for chart in self.lanes.iter().filter_map(|(_, lane)| lane.chart) {
                let request = self.job.fetcher.request(&self.samples[chart]);
                self.readings.push(Box::pin(async move { (chart, request.state().await.ok()) }));
            }
        }
        let stopping = interrupted.then_some(self.flights.len());
        self.progress.show(now, self.job.results, self.record.timeline.hold_at(now), stopping);
        Ok(())
    }
}

fn invalid(fault: &anyhow::Error) -> Answer {
    Answer::failure(Outcome::Invalid, format!("{fault:#}"))
}
