//! A server on tokio's paused clock, behind the real queue and request loop.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use paceline::{Client, ClientBuilder, Error, Fault, Response, SendError, Sender, SenderBody, Upload};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// Never resolved or dialled: the pretend server takes every request.
pub(crate) const URL: &str = "http://a.invalid/";
pub(crate) const OTHER_URL: &str = "http://b.invalid/";

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A request as the server saw it.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub index: usize,
    pub at: Duration,
    pub head: http::request::Parts,
}

impl Seen {
    pub(crate) fn path(&self) -> &str {
        self.head.uri.path()
    }
}

#[derive(Clone)]
pub(crate) struct Say {
    response: Result<http::Response<Bytes>, Fault>,
    delay: Duration,
}

impl Say {
    pub(crate) fn status(status: u16) -> Self {
        Self {
            response: Ok(http::Response::builder().status(status).body(Bytes::new()).unwrap()),
            delay: Duration::ZERO,
        }
    }

    pub(crate) fn ok() -> Self {
        Self::status(200)
    }

    pub(crate) fn wait(value: &str) -> Self {
        Self::status(429).header("retry-after", value)
    }

    pub(crate) fn fault(fault: Fault) -> Self {
        Self { response: Err(fault), delay: Duration::ZERO }
    }

    pub(crate) fn nothing() -> Self {
        Self::ok().after(1e6)
    }

    pub(crate) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.response.as_mut().unwrap().headers_mut().append(name, value.as_bytes().try_into().unwrap());
        self
    }

    pub(crate) fn body(mut self, body: &'static str) -> Self {
        *self.response.as_mut().unwrap().body_mut() = body.into();
        self
    }

    pub(crate) fn after(self, seconds: f64) -> Self {
        Self { delay: secs(seconds), ..self }
    }
}

pub(crate) struct Pretend {
    start: Instant,
    seen: Mutex<Vec<Seen>>,
    open: Arc<()>,
    most_open: Mutex<usize>,
    answer: Box<dyn Fn(&Seen) -> Say + Send + Sync>,
}

impl Pretend {
    pub(crate) fn new(answer: impl Fn(&Seen) -> Say + Send + Sync + 'static) -> Arc<Self> {
        // The client draws its jitter on this thread.
        fastrand::seed(1);
        let (seen, open, most_open) = Default::default();
        Arc::new(Self { start: Instant::now(), seen, open, most_open, answer: Box::new(answer) })
    }

    pub(crate) fn always(say: Say) -> Arc<Self> {
        Self::new(move |_| say.clone())
    }

    /// Gives these answers in turn, and then 200.
    pub(crate) fn script(answers: impl Into<Vec<Say>>) -> Arc<Self> {
        let answers = answers.into();
        Self::new(move |seen| answers.get(seen.index).cloned().unwrap_or_else(Say::ok))
    }

    pub(crate) fn builder(self: &Arc<Self>) -> ClientBuilder {
        let start = self.start;
        Client::builder().clock(move || start.elapsed()).sender(self.clone())
    }

    pub(crate) fn client(self: &Arc<Self>, rate: &str) -> Client {
        self.builder().rate(rate).build().unwrap()
    }

    pub(crate) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub(crate) fn times(&self) -> Vec<Duration> {
        self.seen().iter().map(|seen| seen.at).collect()
    }

    pub(crate) fn gaps(&self) -> Vec<f64> {
        self.times().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect()
    }

    pub(crate) fn last(&self) -> f64 {
        self.times().last().unwrap().as_secs_f64()
    }

    pub(crate) fn between(&self, from: f64, to: f64) -> usize {
        self.times().iter().filter(|at| (secs(from)..secs(to)).contains(*at)).count()
    }

    pub(crate) fn most_in_any(&self, seconds: f64) -> usize {
        paceline_mock::most_in_any(&self.times(), secs(seconds))
    }

    pub(crate) fn most_open(&self) -> usize {
        *self.most_open.lock().unwrap()
    }
}

impl Sender for Pretend {
    fn send(
        &self,
        request: http::Request<Upload>,
    ) -> BoxFuture<'_, Result<http::Response<SenderBody>, SendError>> {
        let (head, upload) = request.into_parts();
        let seen = Seen { index: self.count(), at: self.now(), head };
        let say = (self.answer)(&seen);
        self.seen.lock().unwrap().push(seen);
        let open = self.open.clone();
        let mut most_open = self.most_open.lock().unwrap();
        *most_open = (*most_open).max(Arc::strong_count(&open) - 1);
        Box::pin(async move {
            let _open = open;
            upload.collect().await.unwrap();
            if !say.delay.is_zero() {
                sleep(say.delay).await;
            }
            let response = say.response.map_err(|fault| SendError::new(fault, "a pretend fault"))?;
            Ok(response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync()))
        })
    }
}

pub(crate) type Call = JoinHandle<Result<Response, Error>>;

/// Starts GETs of `/0`, `/1` and so on, in that order.
pub(crate) fn start(client: &Client, count: usize) -> Vec<Call> {
    (0..count).map(|n| tokio::spawn(client.get(format!("{URL}{n}")).send())).collect()
}

pub(crate) async fn finish(calls: impl IntoIterator<Item = Call>) -> Vec<Result<Response, Error>> {
    futures_util::future::join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

/// Sends `count` GETs at once, all of which must succeed.
pub(crate) async fn get_all(client: &Client, count: usize) {
    finish(start(client, count)).await.into_iter().for_each(|result| _ = result.unwrap());
}
