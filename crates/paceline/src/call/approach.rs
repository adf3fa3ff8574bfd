//! Getting a request ready to be written: the breaker's leave, a connection, and a fresh signature.

use std::time::Duration;

use tokio::time::Instant;
use url::{Position, Url};

use crate::lane::{Blocked, Clearance, Patience, Preparation};
use crate::net::{Connection, Wanted};
use crate::request::Request;
use crate::route::Origin;
use crate::{Draft, Error};

/// A signature is made again if its request has been kept waiting this long since.
const SIGNATURE_LIFE: Duration = Duration::from_millis(250);

/// A runtime that runs only during calls has not seen a server close a connection since the last one. So an
/// idle connection is trusted only this long before the runtime is made to look.
const TRUSTED_IDLE: Duration = Duration::from_millis(50);

/// The same, for a request that cannot be sent again if the connection turns out to be dead.
const TRUSTED_IDLE_IF_UNSAFE: Duration = Duration::from_micros(500);

pub(super) struct Approach<'a, 'r> {
    pub origin: &'a Origin,
    pub request: &'r Request,
    pub is_idempotent: bool,
    pub needs_new_connection: bool,
    pub signed: Option<Box<(Draft, Instant)>>,
}

pub(super) struct Ready<'a> {
    pub clearance: Clearance<'a>,
    /// `None` when the request has a sender of its own.
    pub connection: Option<Connection>,
}

impl<'a> Approach<'a, '_> {
    pub(super) fn take_at(&mut self, now: Instant, rested: bool) -> Option<Ready<'a>> {
        if self.request.signer.is_some()
            && self.signed.as_ref().is_none_or(|signed| now - signed.1 > SIGNATURE_LIFE)
        {
            return None;
        }
        let clearance = self.origin.health.clear(now)?;
        let idle_at_most = match (rested, self.is_idempotent) {
            (true, _) => Duration::MAX,
            (false, true) => TRUSTED_IDLE,
            (false, false) => TRUSTED_IDLE_IF_UNSAFE,
        };
        let wanted = Wanted { new: self.needs_new_connection, idle_at_most, or_watched: self.is_idempotent };
        let connection = match self.request.sender {
            Some(_) => None,
            None => Some(self.origin.pool.take(wanted, now)?),
        };
        Some(Ready { clearance, connection })
    }

    async fn sign(&mut self) -> Result<(), Error> {
        let Request { signer: Some(signer), method, url, headers, body, .. } = self.request else {
            return Ok(());
        };
        let mut draft = Draft {
            method: method.clone(),
            url: Url::clone(url),
            headers: headers.clone(),
            body: body.as_bytes().cloned(),
        };
        signer.sign(&mut draft).await.map_err(|error| {
            Error::invalid("the signer failed").with(|details| details.source = Some(error))
        })?;
        if draft.url[..Position::BeforePath] != *url.before_path() {
            return Err(Error::invalid("the signer may change the URL's path and query, but not its origin"));
        }
        self.signed = Some(Box::new((draft, Instant::now())));
        Ok(())
    }
}

impl<'a> Preparation for Approach<'a, '_> {
    type Ready = Ready<'a>;

    fn take(&mut self, rested: bool) -> Option<Ready<'a>> {
        self.take_at(Instant::now(), rested)
    }

    fn put_back(&mut self, ready: Ready<'a>) {
        if let Some(connection) = ready.connection {
            self.origin.pool.put_back(connection);
        }
    }

    async fn prepare(&mut self, patience: &Patience) -> Result<(), Blocked> {
        if !self.origin.health.wait(patience).await? {
            return Ok(());
        }
        tokio::task::yield_now().await;
        if self.request.sender.is_none() {
            self.origin.pool.wait(self.needs_new_connection).await.map_err(Blocked::Dial)?;
        }
        self.sign().await.map_err(Blocked::Other)
    }

    fn expect(&self, waiting: usize, wait: Duration, interval: Duration) {
        if self.request.sender.is_none() && !self.origin.health.is_open() {
            self.origin.pool.expect(waiting, wait, interval);
        }
    }

    fn probe_position(&self) -> Option<f64> {
        self.origin.health.probe_position()
    }
}
