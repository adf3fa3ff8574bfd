//! A real server on loopback.

mod answer;
mod body;
mod builder;
mod connection;
mod exchange;
mod record;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

pub use answer::Answer;
pub use builder::ServerBuilder;
use exchange::Service;
pub use record::{Arrival, most_in_any};
pub(crate) use tls::SERVER_IDENTITY_FILE;

/// Long enough that only a request that is never coming fails a test.
const PATIENCE: Duration = Duration::from_secs(60);
/// A full backlog delays a connection by a second, which a test would blame on the client.
const BACKLOG: u32 = 4096;

/// A running server. It has its own thread, so sync and async tests can both use it, and it stops
/// when dropped.
pub struct Server {
    address: SocketAddr,
    service: Arc<Service>,
    certificates: Option<TempDir>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// Describes a server. With nothing set, it has no limit and gives [`Answer::echo`].
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Starts a server with nothing set.
    pub fn start() -> Self {
        Self::builder().start()
    }

    fn launch(plan: ServerBuilder) -> io::Result<Self> {
        let (acceptor, certificates) =
            plan.tls.map(tls::Tls::set_up).transpose().map_err(io::Error::other)?.unzip();
        let socket = if plan.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(plan.address)?;
        let address = socket.local_addr()?;
        let service = Arc::new(Service::new(plan));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listening = {
            let _context = runtime.enter();
            socket.listen(BACKLOG)
        };
        let listener = match listening {
            Ok(listener) => listener,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        runtime.spawn(connection::accept(listener, acceptor, service.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("paceline-mock".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self { address, service, certificates, running: Some((stop, thread)) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of `path`, which is empty or starts with a slash.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.certificates.is_some() { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.address)
    }

    /// Every request so far, refused ones too, in order.
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.service.state.lock().arrivals.clone()
    }

    /// When each request arrived, measured from the first.
    pub fn times(&self) -> Vec<Duration> {
        self.service.state.lock().arrivals.iter().map(|arrival| arrival.at).collect()
    }

    /// The time between each arrival and the next.
    pub fn gaps(&self) -> Vec<Duration> {
        self.times().windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    /// The time from the first arrival to the last.
    pub fn span(&self) -> Duration {
        self.service.state.lock().latest
    }

    /// How many requests have arrived, refused ones too.
    pub fn count(&self) -> usize {
        self.service.state.lock().requests.total
    }

    /// How many requests the limits have refused.
    pub fn refused(&self) -> usize {
        self.service.state.lock().refused
    }

    /// The most arrivals in any `window`.
    pub fn most_in_any(&self, window: Duration) -> usize {
        most_in_any(&self.times(), window)
    }

    /// How many requests have arrived and are not yet fully answered or abandoned.
    pub fn open(&self) -> usize {
        self.service.state.lock().requests.open
    }

    /// The most requests that were open at once.
    pub fn most_open(&self) -> usize {
        self.service.state.lock().requests.most_open
    }

    /// How many connections have been accepted.
    pub fn connections(&self) -> usize {
        self.service.state.lock().connections.total
    }

    /// The most connections that were open at once.
    pub fn most_connections_open(&self) -> usize {
        self.service.state.lock().connections.most_open
    }

    /// Blocks the thread until `count` requests have arrived. Panics after a minute.
    pub fn wait_for(&self, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        while self.still_short_of(count, deadline) {
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// [`Self::wait_for`], for an async test.
    pub async fn arrived(&self, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        while self.still_short_of(count, deadline) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn still_short_of(&self, count: usize, deadline: Instant) -> bool {
        let arrived = self.count();
        assert!(arrived >= count || Instant::now() < deadline, "only {arrived} of {count} requests arrived");
        arrived < count
    }

    /// A PEM file with the authority that signed this server's certificate. Panics without TLS.
    pub fn ca_file(&self) -> PathBuf {
        self.certificate_file(tls::CA_FILE)
    }

    /// A PEM file with a client certificate that this server accepts, followed by its key.
    pub fn client_identity_file(&self) -> PathBuf {
        self.certificate_file(tls::CLIENT_IDENTITY_FILE)
    }

    /// The same certificate and key as two PEM files.
    pub fn client_cert_and_key_files(&self) -> (PathBuf, PathBuf) {
        (self.certificate_file(tls::CLIENT_CERT_FILE), self.certificate_file(tls::CLIENT_KEY_FILE))
    }

    fn certificate_file(&self, name: &str) -> PathBuf {
        self.certificates.as_ref().expect("this server does not serve TLS").path().join(name)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
