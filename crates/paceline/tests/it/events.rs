//! What is logged, and that no secret is.

use std::error::Error as _;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use paceline::Error;
use paceline_mock::{Answer, Server};
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::pretend::{Pretend, Say, get_all};
use crate::sockets::dead_url;
use crate::support::{ms, unpaced};

const MARKER: &str = "s3cr3tmarker";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(Level, String)>>>);

impl Log {
    fn start() -> (Self, DefaultGuard) {
        // With a single subscriber, tracing asks whichever thread first meets an event whether it is wanted.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| Self::default().into());
        let log = Self::default();
        (log.clone(), tracing::subscriber::set_default(log))
    }

    fn lines(&self, level: Level) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.0 == level).map(|line| line.1.clone()).collect()
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("paceline")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| write!(line, "{field}={value:?} ").unwrap());
        self.0.lock().unwrap().push((*event.metadata().level(), line));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn everything_in(error: &Error) -> String {
    let causes: Vec<_> = std::iter::successors(error.source(), |cause| (*cause).source()).collect();
    format!("{error} {error:?} {causes:?} {:?} {:?} {:?}", error.url(), error.attempts(), error.response())
}

#[tokio::test(start_paused = true)]
async fn each_retry_and_each_hold_is_one_warning() {
    let (log, _guard) = Log::start();
    let hold = Say::wait("20").after(0.35);
    let server =
        Pretend::script([hold.clone(), hold.clone(), hold, Say::ok(), Say::status(500), Say::status(502)]);
    get_all(&server.client("10/s"), 30).await;
    let warnings = log.lines(Level::WARN);
    assert!(
        warnings.len() == 3 && warnings[0].contains("on hold for 20s") && warnings[1].contains("500"),
        "{warnings:?}"
    );
    let debug = log.lines(Level::DEBUG);
    assert_eq!(debug.iter().filter(|line| line.contains("GET http://a.invalid/")).count(), 35);
    assert!(debug.iter().any(|line| line.contains("delayed")));
}

#[tokio::test]
async fn no_failure_shows_a_secret() {
    let (log, _guard) = Log::start();
    let client = unpaced().timeout(ms(100)).max_retries(1).header("x-api-key", MARKER).build().unwrap();
    let echoing = |answer: Answer| answer.header("x-echo", MARKER).body(MARKER);
    let answers = [404, 400, 500, 429].map(|status| echoing(Answer::status(status))).into_iter().chain([
        Answer::retry_after(9999),
        Answer::stall(),
        Answer::hang_up(),
        Answer::redirect(302, format!("/again?key={MARKER}")),
        Answer::redirect(302, format!("ftp://{MARKER}@127.0.0.1/")),
        echoing(Answer::ok().header("content-encoding", "gzip")),
        echoing(Answer::ok()),
        Answer::json(&MARKER.into()),
    ]);
    let servers: Vec<_> = answers.map(|answer| Server::builder().always(answer).start()).collect();
    let bases = servers.iter().map(|server| server.url("/")).chain([
        dead_url("/"),
        "http://[bad/".into(),
        "nothing".into(),
    ]);
    for base in bases {
        let request = client.get(
            format!("{base}?key={MARKER}&{MARKER}#{MARKER}")
                .replace("://", &format!("://{MARKER}:{MARKER}@")),
        );
        let shown = format!("{request:?} {client:?}");
        let error = request.send().await.and_then(|response| response.json::<u8>()).unwrap_err();
        assert!(!(shown + &everything_in(&error)).contains(MARKER), "{}", everything_in(&error));
    }
    let lines = [Level::WARN, Level::DEBUG].map(|level| log.lines(level)).concat();
    assert!(lines.len() > 20 && !lines.concat().contains(MARKER), "{lines:?}");
}

#[tokio::test]
async fn warnings_leave_out_the_path() {
    let (log, _guard) = Log::start();
    unpaced()
        .max_retries(1)
        .build()
        .unwrap()
        .get(dead_url(&format!("/bot{MARKER}/send")))
        .send()
        .await
        .unwrap_err();
    let warnings = log.lines(Level::WARN);
    assert!(warnings.len() == 1 && !warnings[0].contains(MARKER), "{warnings:?}");
}

#[test]
fn a_limiter_named_by_any_url_keeps_only_the_host() {
    let named = |name: String| paceline::Limiter::builder(name).share("client").build();
    let limiter: paceline::Limiter = named(format!("postgres://me:{MARKER}@DB.example:5432/x")).unwrap();
    assert_eq!(limiter.name(), "db.example:5432");
    let error = named(format!("https://me:{MARKER}@[bad")).unwrap_err();
    assert!(!everything_in(&error).contains(MARKER));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_on_a_full_window_is_one_warning_and_the_call_ends() {
    let (log, _guard) = Log::start();
    let server = Pretend::script([Say::ok(), Say::wait("30")]);
    get_all(&server.builder().rate("2/min").burst(2).build().unwrap(), 2).await;
    assert!(server.count() == 3 && (30.0..62.0).contains(&server.last()), "{:?}", server.times());
    assert_eq!(log.lines(Level::WARN).len(), 1);
}
