//! Describing a request.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use paceline_core::budget::Cost;
use paceline_core::rate::Unit;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use crate::address::Address;
use crate::{Body, Client, Error, IntoUrl, Limiter, Sender, Signer, Watcher};

const MOST_HEADER_LINES: usize = 1000;
const MOST_HEADER_BYTES: usize = 256 << 10;
/// A little under what `http::Uri` can hold.
const LONGEST_URL: usize = 65_000;

/// A request, and the settings that it overrides.
pub(crate) struct Request {
    pub method: Method,
    pub url: Address,
    /// The path and query to write, where `url` spells them otherwise.
    pub exact_target: Option<Box<PathAndQuery>>,
    pub headers: HeaderMap,
    pub body: Body,
    pub cost: Cost,
    pub priority: i32,
    pub bypass: bool,
    pub idempotent: Option<bool>,
    pub decode: bool,
    pub max_redirects: Option<u32>,
    pub timeout: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub deadline: Option<Duration>,
    pub limiter: Option<Limiter>,
    pub signer: Option<Arc<dyn Signer>>,
    pub sender: Option<Arc<dyn Sender>>,
    pub watcher: Option<Arc<dyn Watcher>>,
}

impl Request {
    /// Checks the size of the head, as it will be once the client's `own` headers are added.
    pub(crate) fn check_size(&self, own: &HeaderMap) -> Result<(), Error> {
        let added = own.iter().filter(|(name, _)| !self.headers.contains_key(*name));
        let (mut lines, mut bytes) = (0, 0);
        for (name, value) in self.headers.iter().chain(added) {
            (lines, bytes) = (lines + 1, bytes + name.as_str().len() + value.len());
        }
        if lines > MOST_HEADER_LINES {
            Err(too_many_lines())
        } else if bytes > MOST_HEADER_BYTES {
            Err(Error::invalid(format_args!("the headers come to more than {} KiB", MOST_HEADER_BYTES >> 10)))
        } else if self.url.as_str().len() > LONGEST_URL {
            Err(Error::invalid(format_args!("the URL is longer than {LONGEST_URL} bytes")))
        } else {
            Ok(())
        }
    }

    /// Moves `user:password@` out of the URL, which ends up in responses, into the header that it stands for.
    pub(crate) fn take_userinfo(&mut self) {
        if !self.url.has_userinfo() {
            return;
        }
        let [user, password] = [self.url.username(), self.url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).collect::<Vec<_>>());
        self.headers.insert(AUTHORIZATION, basic_credentials(&user, &password));
        // These fail only for a URL with no host.
        let _ = (self.url.to_mut().set_username(""), self.url.to_mut().set_password(None));
    }
}

fn basic_credentials(user: &[u8], password: &[u8]) -> HeaderValue {
    let text = format!("Basic {}", STANDARD.encode([user, b":", password].concat()));
    let mut value = HeaderValue::try_from(text).expect("base64 is valid in a header");
    value.set_sensitive(true);
    value
}

fn too_many_lines() -> Error {
    Error::invalid(format_args!("there are more than {MOST_HEADER_LINES} header lines"))
}

pub(crate) fn add_header_line(
    headers: &mut HeaderMap,
    name: impl TryInto<HeaderName>,
    value: impl TryInto<HeaderValue>,
) -> Result<(), Error> {
    let (name, value) = header_line(name, value)?;
    headers.try_append(name, value).map(drop).map_err(|_| too_many_lines())
}

fn header_line(
    name: impl TryInto<HeaderName>,
    value: impl TryInto<HeaderValue>,
) -> Result<(HeaderName, HeaderValue), Error> {
    let name: HeaderName = name
        .try_into()
        .map_err(|_| Error::invalid("a header's name is empty or has a character that HTTP forbids"))?;
    let value = value.try_into().map_err(|_| {
        Error::invalid(format_args!("the {name} header has a line break or control character"))
    })?;
    Ok((name, value))
}

/// A request being put together. A mistake in it is reported when it is sent.
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder<C = Client> {
    pub(crate) client: C,
    pub(crate) request: Result<Box<Request>, Error>,
}

impl<C> RequestBuilder<C> {
    pub(crate) fn new(client: C, method: Method, url: impl IntoUrl) -> Self {
        let request = url.into_address().map(|url| {
            let mut request = Box::new(Request {
                method,
                url,
                exact_target: None,
                headers: HeaderMap::new(),
                body: Body::default(),
                cost: Cost::ONE,
                priority: 0,
                bypass: false,
                idempotent: None,
                decode: true,
                max_redirects: None,
                timeout: None,
                max_wait: None,
                deadline: None,
                limiter: None,
                signer: None,
                sender: None,
                watcher: None,
            });
            request.take_userinfo();
            request
        });
        Self { client, request }
    }

    fn try_change(mut self, change: impl FnOnce(&mut Request) -> Result<(), Error>) -> Self {
        self.request = self.request.and_then(|mut request| change(&mut request).map(|()| request));
        self
    }

    fn change(mut self, change: impl FnOnce(&mut Request)) -> Self {
        if let Ok(request) = &mut self.request {
            change(request);
        }
        self
    }

    /// Adds to the URL's query, escaping as needed: pairs, a map or a struct.
    pub fn query(self, query: &(impl Serialize + ?Sized)) -> Self {
        self.try_change(|request| {
            let url = request.url.to_mut();
            query
                .serialize(serde_urlencoded::Serializer::new(&mut url.query_pairs_mut()))
                .map_err(|error| Error::invalid(format_args!("the query cannot be encoded: {error}")))?;
            if url.query() == Some("") {
                url.set_query(None);
            }
            Ok(())
        })
    }

    /// Adds a header line. It replaces the client's own lines of that name.
    pub fn header(self, name: impl TryInto<HeaderName>, value: impl TryInto<HeaderValue>) -> Self {
        self.try_change(|request| add_header_line(&mut request.headers, name, value))
    }

    /// Sets several headers, replacing earlier lines of the same names.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.change(|request| {
            if request.headers.is_empty() {
                request.headers = headers
            } else {
                request.headers.extend(headers)
            }
        })
    }

    /// Signs in with HTTP Basic authentication.
    pub fn basic_auth(self, user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Self {
        self.change(|request| {
            drop(request.headers.insert(AUTHORIZATION, basic_credentials(user.as_ref(), password.as_ref())))
        })
    }

    /// Sends a bearer token. The server's holds and quotas are kept apart for each token.
    pub fn bearer_auth(self, token: impl fmt::Display) -> Self {
        self.try_change(|request| {
            let (name, mut value) = header_line(AUTHORIZATION, format!("Bearer {token}"))?;
            value.set_sensitive(true);
            request.headers.insert(name, value);
            Ok(())
        })
    }

    /// Sets the body: bytes, text, a [file](Body::file) or a [stream](Body::stream).
    pub fn body(self, body: impl Into<Body>) -> Self {
        self.change(|request| request.body = body.into())
    }

    /// Sends `value` as JSON.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Self {
        self.encoded(HeaderValue::from_static("application/json"), serde_json::to_vec(value))
    }

    /// Sends `fields` as an HTML form would.
    pub fn form(self, fields: &(impl Serialize + ?Sized)) -> Self {
        self.encoded(
            HeaderValue::from_static("application/x-www-form-urlencoded"),
            serde_urlencoded::to_string(fields),
        )
    }

    fn encoded(self, content_type: HeaderValue, body: Result<impl Into<Body>, impl fmt::Display>) -> Self {
        self.try_change(|request| {
            request.body = body
                .map_err(|error| Error::invalid(format_args!("the body cannot be encoded: {error}")))?
                .into();
            request.headers.entry(CONTENT_TYPE).or_insert(content_type);
            Ok(())
        })
    }

    /// The longest silence from the server. Time in the queue does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.change(|request| request.timeout = Some(timeout))
    }

    /// The longest time in the queue, over all attempts. A request that could not make it fails at once.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.change(|request| request.max_wait = Some(max_wait))
    }

    /// The longest time for the whole call.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.change(|request| request.deadline = Some(deadline))
    }

    /// Higher goes first among this client's waiting requests. The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        self.change(|request| request.priority = priority)
    }

    /// How many requests this one counts as, against rates that name no unit. The default is 1.
    pub fn cost(self, weight: u64) -> Self {
        self.cost_in("requests", weight)
    }

    /// What this request takes from rates in `unit`, such as `90000 tokens/min`. Where a rule finds the real
    /// amount in the response, the difference is settled then.
    pub fn cost_in(self, unit: &str, amount: u64) -> Self {
        self.try_change(|request| {
            let unit: Unit = unit.parse().map_err(Error::invalid)?;
            request.cost = std::mem::take(&mut request.cost).with(unit, amount);
            Ok(())
        })
    }

    /// Whether it is safe to send this request again when it may already have been carried out. By default
    /// a POST or PATCH is not, even with an `Idempotency-Key`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        self.change(|request| request.idempotent = Some(idempotent))
    }

    /// Skips the queue and the pacing. The request is still counted, and still obeys a hold.
    pub fn bypass(self, bypass: bool) -> Self {
        self.change(|request| request.bypass = bypass)
    }

    /// How many redirects to follow. With 0, a redirect is returned as the response.
    pub fn max_redirects(self, max_redirects: u32) -> Self {
        self.change(|request| request.max_redirects = Some(max_redirects))
    }

    /// Adds no headers of the client's own making, such as `Accept-Encoding`, and hands the response's body
    /// over as it came, still compressed.
    pub fn raw(self) -> Self {
        self.change(|request| request.decode = false)
    }

    /// For adapters and proxies: writes `target` as the path and query, byte for byte. Parsing a URL escapes
    /// some characters, such as `'` in a query, and that would break a signature made over the original.
    ///
    /// The URL still picks the host and the budget. A redirect or a signer replaces `target`.
    pub fn exact_target(self, target: &str) -> Self {
        self.try_change(|request| {
            if request.url.target() != target {
                let target = target.parse().ok().filter(|_| target.starts_with('/'));
                let target = target.ok_or_else(|| Error::invalid("the target is not a path and query"))?;
                request.exact_target = Some(Box::new(target));
            }
            Ok(())
        })
    }

    /// Spends `limiter`'s budget, at this client's rate, in place of the host's. A redirect to another origin
    /// spends that origin's own.
    pub fn paced_by(self, limiter: &Limiter) -> Self {
        self.change(|request| request.limiter = Some(limiter.clone()))
    }

    /// Signs this request, in place of the client's signer.
    pub fn signer(self, signer: Arc<dyn Signer>) -> Self {
        self.change(|request| request.signer = Some(signer))
    }

    /// Sends this request through `sender`.
    pub fn via(self, sender: Arc<dyn Sender>) -> Self {
        self.change(|request| request.sender = Some(sender))
    }

    /// Tells `watcher` of this request's attempts, as well as the client's watchers.
    pub fn watch(self, watcher: Arc<dyn Watcher>) -> Self {
        self.change(|request| request.watcher = Some(watcher))
    }
}

impl<C> fmt::Debug for RequestBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.request {
            Ok(request) => {
                write!(f, "RequestBuilder({} {})", request.method, crate::redact::url(&request.url))
            }
            Err(error) => write!(f, "RequestBuilder({error:?})"),
        }
    }
}
