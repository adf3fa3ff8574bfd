//! Gets one row's answer from the client.

use std::borrow::Cow;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use paceline::{Client, Error, ErrorKind, GiveUp, RequestBuilder, Response, Url};

use super::pages::PageFlags;
use super::save::Destination;
use super::watch::Watch;
use crate::batch::request::{Call, Secrets};
use crate::batch::results::{Answer, Outcome};

pub(super) enum Ending {
    Answered(Answer),
    /// No fault of the row's, so it stays to do.
    Obstructed(Obstacle),
    /// A body could not be written.
    DiskFailed(anyhow::Error),
}

/// A host is held or down.
pub(super) struct Obstacle {
    pub(super) reason: String,
    /// The host, if it is not the row's own but one that a redirect or a next link led to.
    pub(super) elsewhere: Option<String>,
    /// Only the row's retries ran out, and not the time that we may wait.
    pub(super) may_pass: bool,
}

pub(crate) struct Fetcher {
    pub(crate) client: Client,
    pub(crate) secrets: Secrets,
    pub(crate) pages: PageFlags,
    pub(crate) idempotent: bool,
}

impl Fetcher {
    pub(super) fn request(&self, call: &Call) -> RequestBuilder<Client> {
        let mut request = self.client.request(call.method.clone(), call.url.as_str());
        for (name, value) in &call.headers {
            request = request.header(name.clone(), value.clone());
        }
        if !call.body.is_empty() {
            if !call.headers.iter().any(|(name, _)| name == CONTENT_TYPE) {
                request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
            request = request.body(call.body.clone());
        }
        for (unit, amount) in &call.costs {
            request = request.cost_in(unit.name(), *amount);
        }
        if self.idempotent { request.idempotent(true) } else { request }
    }

    pub(super) async fn fetch(&self, call: Call, watch: Arc<Watch>, save_to: Option<Destination>) -> Ending {
        let secrets = call.secrets(&self.secrets);
        // The rarer ways are boxed, or every row's future would be as large as theirs.
        let ending = match save_to {
            Some(destination) => Box::pin(self.save(&call, &watch, destination, &secrets)).await,
            None if self.pages.is_on() => Box::pin(self.paginate(&call, &watch, &secrets)).await,
            None => self
                .request(&call)
                .watch(watch)
                .send()
                .await
                .map(|response| answer(&response, &secrets).into()),
        };
        ending.unwrap_or_else(|error| after(&error, &call, &secrets))
    }
}

impl From<Answer> for Ending {
    fn from(answer: Answer) -> Self {
        Self::Answered(answer)
    }
}

pub(super) fn answer(response: &Response, secrets: &Secrets) -> Answer {
    let (text, bytes) = (response.text(), response.bytes());
    let is_text = match text {
        Cow::Borrowed(unchanged) if unchanged.len() == bytes.len() => true,
        // Decoding marks what it could not read, and drops a byte-order mark that a binary body may seem to have.
        _ => !text.contains(char::REPLACEMENT_CHARACTER) && declares_text(response),
    };
    Answer {
        status: Some(response.status().as_u16()),
        attempts: response.attempts(),
        body_base64: (!is_text).then(|| BASE64_STANDARD.encode(bytes)),
        body: is_text.then(|| secrets.scrub(text).into_owned()),
        ..Answer::default()
    }
}

fn declares_text(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    content_type.is_some_and(|name| ["text/", "json", "xml"].iter().any(|part| name.contains(part)))
}

pub(super) fn after(error: &Error, call: &Call, secrets: &Secrets) -> Ending {
    let message = secrets.scrub(error.message()).into_owned();
    let never_had_a_turn =
        error.attempts().is_empty() && matches!(error.kind(), ErrorKind::RateLimited | ErrorKind::Timeout);
    let retries_ran_out = error.gave_up() == Some(GiveUp::Retries);
    let is_held = (error.held_until().is_some() && !retries_ran_out)
        || matches!(error.gave_up(), Some(GiveUp::WaitTooLong(_)));
    if never_had_a_turn || is_held || error.is_outage() {
        let [home, last] = [Some(&*call.url), error.url()].map(|url| Url::parse(url?).ok());
        let elsewhere = last.filter(|last| home.is_some_and(|home| home.origin() != last.origin()));
        let elsewhere = elsewhere.map(|url| url.authority().to_owned());
        return Ending::Obstructed(Obstacle { reason: message, elsewhere, may_pass: retries_ran_out });
    }
    let outcome = Outcome::from(error.kind());
    let reply = error.response().map(|response| answer(response, secrets));
    Ending::Answered(Answer {
        outcome,
        status: error.status().map(|status| status.as_u16()),
        attempts: reply.as_ref().map_or(error.attempts().len() as u32, |reply| reply.attempts),
        error: outcome.is_failure().then_some(message),
        ..reply.unwrap_or_default()
    })
}
