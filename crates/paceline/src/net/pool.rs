//! The connections to one origin.
//!
//! Dials run in the background and belong to nobody, so the head of a queue takes whichever connection is
//! ready first, and one slow handshake holds up no request.

use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use http::{HeaderValue, Uri};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use url::{Position, Url};

use super::http1::Http1;
use super::http2::Http2;
use super::{Connection, Connector};
use crate::settings::Settings;
use crate::{Error, Fault, SendError};

/// Just under the 60 s at which many servers and load balancers close an idle connection.
const LONGEST_IDLE: Duration = Duration::from_secs(50);
const REAP_EVERY: Duration = Duration::from_secs(10);

/// More at once would overflow a small server's listen queue.
const MOST_DIALS: usize = 32;

/// An older failure no longer says what a dial would do now.
const FAILURE_LIFE: Duration = Duration::from_millis(250);

/// A new connection that has waited this long may have been closed by the server like any other.
const NO_LONGER_NEW: Duration = Duration::from_secs(1);

thread_local! {
    /// The runtime that last brought this thread a reply, and when. It saw every other socket's news too.
    static LAST_LOOK: Cell<Option<(Id, Instant)>> = const { Cell::new(None) };
}

/// What kind of connection a request needs.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// One that has carried no request.
    pub new: bool,
    /// One that has been idle no longer than this.
    pub idle_at_most: Duration,
    /// Or any, if the runtime has brought a reply as lately as that.
    pub or_watched: bool,
}

pub(crate) struct Pool {
    connector: Connector,
    origin: Uri,
    pub(super) host: HeaderValue,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    shelves: Vec<Shelf>,
    /// Roughly the slowest recent dial.
    dial_time: Duration,
    /// Whether each request needs a connection to itself. Until that is known, one dial is made at a time.
    is_http1: bool,
}

/// The connections of one runtime. A socket is served only by the runtime that opened it.
struct Shelf {
    runtime: Id,
    #[expect(clippy::vec_box, reason = "connections are large, and move in and out on every request")]
    idle: Vec<Box<Http1>>,
    http2: Vec<Arc<Http2>>,
    dialing: usize,
    /// Since when a request has had no connection. Only dials begun since then can fail it.
    wanted_since: Option<Instant>,
    failures: VecDeque<(Instant, SendError)>,
}

impl State {
    fn shelf(&mut self, runtime: Id) -> Option<&mut Shelf> {
        self.shelves.iter_mut().find(|shelf| shelf.runtime == runtime)
    }
}

impl Shelf {
    fn available(&mut self, new: bool) -> usize {
        self.http2.retain(|connection| connection.is_open());
        let idle = if new {
            self.idle.iter().filter(|connection| !connection.is_used).count()
        } else {
            self.idle.len()
        };
        self.http2.iter().fold(idle, |sum, connection| sum.saturating_add(connection.free_streams()))
    }
}

impl Pool {
    pub(crate) fn new(url: &Url, settings: &Settings) -> Result<Arc<Self>, Error> {
        let bad_host = || Error::invalid("the URL's host has a character that HTTP forbids");
        let is_http1 = url.scheme() == "http" || !settings.http2;
        Ok(Arc::new(Self {
            connector: Connector::new(settings)?,
            origin: url[..Position::BeforePath].parse().map_err(|_| bad_host())?,
            host: url[Position::BeforeHost..Position::AfterPort].parse().map_err(|_| bad_host())?,
            state: Mutex::new(State { shelves: Vec::new(), dial_time: Duration::ZERO, is_http1 }),
            changed: Notify::new(),
        }))
    }

    /// A connection, if one is ready.
    pub(crate) fn take(self: &Arc<Self>, wanted: Wanted, now: Instant) -> Option<Connection> {
        let runtime = Handle::current().id();
        let is_trusted = |idle: Duration| {
            let has_looked = |(seen_by, at)| seen_by == runtime && now - at <= wanted.idle_at_most;
            idle <= wanted.idle_at_most || (wanted.or_watched && LAST_LOOK.get().is_some_and(has_looked))
        };
        loop {
            let mut state = self.state.lock();
            let shelf = state.shelf(runtime)?;
            if let Some(connection) =
                shelf.http2.iter().find(|connection| connection.is_open() && connection.free_streams() > 0)
            {
                let idle = now - *connection.last_used.lock();
                shelf.wanted_since = None;
                return (idle <= wanted.idle_at_most)
                    .then(|| Connection::Http2(connection.claim(Arc::downgrade(self), now)));
            }
            let newest = shelf.idle.iter().rposition(|connection| !(wanted.new && connection.is_used))?;
            let idle = now - shelf.idle[newest].idle_since;
            if !is_trusted(idle) {
                return None;
            }
            let mut connection = shelf.idle.remove(newest);
            shelf.wanted_since = None;
            drop(state);
            if idle < LONGEST_IDLE && connection.is_ready() {
                connection.is_used |= idle > NO_LONGER_NEW;
                return Some(Connection::Http1(connection));
            }
        }
    }

    /// Notes that the head of a reply came on `connection` at `now`.
    pub(crate) fn on_reply(connection: &Connection, now: Instant) {
        if let Connection::Http1(connection) = connection {
            LAST_LOOK.set(Some((connection.runtime, now)));
        }
    }

    /// Returns a connection that was taken and not used.
    pub(crate) fn put_back(&self, connection: Connection) {
        if let Connection::Http1(connection) = connection {
            self.shelve(connection);
        }
    }

    /// Returns a connection whose response has ended.
    pub(super) fn recycle(&self, mut connection: Box<Http1>) {
        if connection.is_ready() {
            (connection.idle_since, connection.is_used) = (Instant::now(), true);
            self.shelve(connection);
        }
    }

    fn shelve(&self, connection: Box<Http1>) {
        let mut state = self.state.lock();
        let Some(shelf) = state.shelf(connection.runtime) else { return };
        shelf.idle.push(connection);
        let is_wanted = shelf.wanted_since.is_some();
        drop(state);
        if is_wanted {
            self.changed.notify_waiters();
        }
    }

    pub(super) fn on_stream_end(&self, spoilt: Option<&Arc<Http2>>) {
        let mut state = self.state.lock();
        if let Some(spoilt) = spoilt {
            state
                .shelves
                .iter_mut()
                .for_each(|shelf| shelf.http2.retain(|connection| !Arc::ptr_eq(connection, spoilt)));
        }
        if state.shelves.iter().any(|shelf| shelf.wanted_since.is_some()) {
            self.changed.notify_waiters();
        }
    }

    /// Dials ahead for up to `waiting` requests, the first due after `wait` and the rest `interval` apart.
    pub(crate) fn expect(self: &Arc<Self>, waiting: usize, wait: Duration, interval: Duration) {
        let mut state = self.state.lock();
        let lead = state.dial_time * 3 / 2;
        // A waiter looks again at least once a second.
        if wait <= lead + Duration::from_secs(1) {
            let due_meanwhile = 1 + (lead.as_nanos() / interval.as_nanos().max(1)) as usize;
            self.dial_for(&mut state, waiting.min(due_meanwhile), false);
        }
    }

    /// Waits until a connection is ready or a dial has failed.
    pub(crate) async fn wait(self: &Arc<Self>, new: bool) -> Result<(), SendError> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            {
                let mut state = self.state.lock();
                let shelf = self.own_shelf(&mut state);
                if shelf.available(new) > 0 {
                    return Ok(());
                }
                shelf.failures.retain(|(at, _)| at.elapsed() < FAILURE_LIFE);
                if let Some((_, failure)) = shelf.failures.pop_front() {
                    return Err(failure);
                }
                self.dial_for(&mut state, 1, new);
            }
            changed.await;
        }
    }

    fn own_shelf<'a>(self: &Arc<Self>, state: &'a mut State) -> &'a mut Shelf {
        let runtime = Handle::current().id();
        let index = state.shelves.iter().position(|shelf| shelf.runtime == runtime).unwrap_or_else(|| {
            let shelf = Shelf {
                runtime,
                idle: Vec::new(),
                http2: Vec::new(),
                dialing: 0,
                wanted_since: None,
                failures: VecDeque::new(),
            };
            state.shelves.push(shelf);
            tokio::spawn(keep_shelf(Arc::downgrade(self), runtime));
            state.shelves.len() - 1
        });
        &mut state.shelves[index]
    }

    fn dial_for(self: &Arc<Self>, state: &mut State, requests: usize, new: bool) {
        let (requests, most_dials) = if state.is_http1 { (requests, MOST_DIALS) } else { (1, 1) };
        let shelf = self.own_shelf(state);
        let (available, started) = (shelf.available(new), Instant::now());
        if available == 0 {
            shelf.wanted_since.get_or_insert(started);
        }
        while available.saturating_add(shelf.dialing) < requests && shelf.dialing < most_dials {
            shelf.dialing += 1;
            tokio::spawn(self.clone().dial(shelf.runtime, started));
        }
    }

    async fn dial(self: Arc<Self>, runtime: Id, started: Instant) {
        enum Dialled {
            Http1(Box<Http1>),
            Http2(Arc<Http2>),
        }
        let dialled: Result<_, SendError> = async {
            let connected = self.connector.connect(&self.origin).await?;
            if connected.http2 {
                return Http2::start(connected.stream).await.map(Dialled::Http2);
            }
            let connection = Http1::start(connected.stream, connected.forward_proxy).await;
            let mut connection = connection.map_err(|error| SendError::new(Fault::Connect, error))?;
            // Otherwise a server that hangs up on every connection would be dialled without end.
            let is_ready = connection.is_ready();
            is_ready
                .then_some(Dialled::Http1(connection))
                .ok_or_else(|| SendError::new(Fault::Connect, "the server closed the connection at once"))
        }
        .await;
        let mut state = self.state.lock();
        state.dial_time = started.elapsed().max(state.dial_time * 15 / 16);
        if let Ok(dialled) = &dialled {
            state.is_http1 = matches!(dialled, Dialled::Http1(_));
        }
        let Some(shelf) = state.shelf(runtime) else { return };
        shelf.dialing -= 1;
        match dialled {
            Ok(Dialled::Http1(connection)) => shelf.idle.push(connection),
            Ok(Dialled::Http2(connection)) => shelf.http2.push(connection),
            Err(error) if shelf.wanted_since.is_some_and(|since| since <= started) => {
                shelf.failures.truncate(MOST_DIALS);
                shelf.failures.push_front((Instant::now(), error));
            }
            Err(_) => {}
        }
        drop(state);
        self.changed.notify_waiters();
    }
}

/// Closes one runtime's idle connections as they age, and all of them when that runtime ends.
async fn keep_shelf(pool: Weak<Pool>, runtime: Id) {
    struct Keeper(Weak<Pool>, Id);
    impl Drop for Keeper {
        fn drop(&mut self) {
            if let Some(pool) = self.0.upgrade() {
                pool.state.lock().shelves.retain(|shelf| shelf.runtime != self.1);
            }
        }
    }
    let keeper = Keeper(pool, runtime);
    loop {
        sleep(REAP_EVERY).await;
        let Some(pool) = keeper.0.upgrade() else { return };
        if let Some(shelf) = pool.state.lock().shelf(runtime) {
            shelf.idle.retain_mut(|connection| {
                connection.idle_since.elapsed() < LONGEST_IDLE && connection.is_ready()
            });
            shelf.http2.retain(|connection| {
                connection.is_busy() || connection.last_used.lock().elapsed() < LONGEST_IDLE
            });
        }
    }
}
