//! A process's connection to one Redis, and whether it is working.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use redis::{ErrorKind, RedisError, RedisResult};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

use super::address::{Address, Connection, TIMEOUT};
use crate::store::StoreError;

/// The least time between two tries to connect.
const REDIAL: Duration = Duration::from_millis(200);

/// During an outage a caller waits only this long for a new connection, and then goes on without it.
const GLANCE: Duration = Duration::from_millis(50);

/// An outage that follows a warning this closely is the same trouble.
const QUIET: Duration = Duration::from_secs(30);

pub(super) struct Link {
    address: Address,
    /// The URL without its credentials.
    shown: String,
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    dial: Option<Dial>,
    /// The last failure, until a command succeeds.
    outage: Option<StoreError>,
    warned_at: Option<Instant>,
}

/// One try to connect, and the connection if it worked.
#[derive(Clone)]
struct Dial {
    started: Instant,
    result: Shared<BoxFuture<'static, Result<Connection, StoreError>>>,
    failed: bool,
}

impl Link {
    pub(super) fn new(address: Address, shown: String, runtime: Handle) -> Self {
        Self { address, shown, runtime, state: Mutex::default() }
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Runs `work` to its end on the link's own thread, whatever becomes of the caller or its runtime.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.runtime.spawn(work).await.map_err(|error| self.unreachable(error))?
    }

    /// Must be called within [`Self::run`].
    pub(super) async fn call<T, F: Future<Output = RedisResult<T>>>(
        self: &Arc<Self>,
        mut command: impl FnMut(Connection) -> F,
    ) -> Result<T, StoreError> {
        let mut may_be_stale = true;
        loop {
            let (dialled, connection) = self.connection().await?;
            let error = match command(connection).await {
                Ok(reply) => {
                    if self.state.lock().outage.take().is_some() {
                        tracing::info!("Redis at {} is back", self.shown);
                    }
                    return Ok(reply);
                }
                Err(error) => error,
            };
            // A server closes connections that are idle, and that is no outage.
            if std::mem::take(&mut may_be_stale) && error.is_connection_dropped() && !error.is_timeout() {
                self.state.lock().dial.take_if(|dial| dial.started == dialled);
                continue;
            }
            return Err(match self.explain(&error) {
                outage @ StoreError::Unreachable(_) => self.fail(dialled, outage),
                refusal => refusal,
            });
        }
    }

    pub(super) fn unreachable(&self, why: impl std::fmt::Display) -> StoreError {
        StoreError::Unreachable(format!("Redis at {} is unreachable: {why}", self.shown))
    }

    async fn connection(self: &Arc<Self>) -> Result<(Instant, Connection), StoreError> {
        let (dial, outage) = {
            let mut state = self.state.lock();
            state.dial.take_if(|dial| dial.failed && dial.started.elapsed() >= REDIAL);
            (state.dial.get_or_insert_with(|| self.dial()).clone(), state.outage.clone())
        };
        let connection = match outage {
            Some(outage) if dial.failed => Err(outage),
            Some(outage) => timeout_at(dial.started + GLANCE, dial.result).await.unwrap_or(Err(outage)),
            None => dial.result.await,
        };
        Ok((dial.started, connection?))
    }

    fn dial(self: &Arc<Self>) -> Dial {
        let (link, started) = (self.clone(), Instant::now());
        let connecting = async move {
            // Each sentinel or cluster node may use up a timeout of its own.
            let error = match timeout(TIMEOUT * 4, link.address.clone().connect()).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => link.explain(&error),
                Err(_) => link.unreachable("timed out"),
            };
            Err(link.fail(started, error))
        };
        let result = connecting.boxed().shared();
        self.runtime.spawn(result.clone());
        Dial { started, result, failed: false }
    }

    fn fail(&self, dialled: Instant, error: StoreError) -> StoreError {
        let mut state = self.state.lock();
        let Some(dial) = state.dial.as_mut().filter(|dial| dial.started == dialled) else { return error };
        dial.failed = true;
        let is_new =
            state.outage.replace(error.clone()).is_none() && matches!(error, StoreError::Unreachable(_));
        if is_new && state.warned_at.is_none_or(|at| at.elapsed() > QUIET) {
            state.warned_at = Some(Instant::now());
            drop(state);
            tracing::warn!("{error}");
        }
        error
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        let is_lasting = matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
                || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM" | "WRONGTYPE"))
            // A refusal to select a database loses its code.
            || error.detail().is_some_and(|why| ["Authentication", "DB index", "SELECT"].iter().any(|start| why.starts_with(start)));
        match error.code() {
            Some("MOVED") if !matches!(self.address, Address::Cluster(_)) => {
                StoreError::Unusable(format!("Redis at {} is a cluster: use redis+cluster://", self.shown))
            }
            _ if is_lasting => {
                StoreError::Unusable(format!("Redis at {} cannot be used: {error}", self.shown))
            }
            _ => self.unreachable(error),
        }
    }
}
