//! CPU for each request from Rust, beside reqwest + reqwest-retry + governor, ureq, and bare hyper.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use reqwest_middleware::ClientWithMiddleware;
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::measure::{Contender, cpu, heading, interleaved, ratio, row, show};
use crate::servers::{HIGH_RATE, Upstream, Variant};

const ROUNDS: usize = 7;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn run(rows: &str) {
    #[allow(deprecated, reason = "the peers get the cryptography that Paceline uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let upstream = Upstream::start();
    heading(&["Work", "Paceline", "Peer", "Ratio", "Bare hyper"]);
    for variant in Variant::ALL {
        let job = Job {
            variant,
            urls: upstream.urls(variant).into(),
            body: (variant == Variant::JsonPost).then(payload),
        };
        for (flavour, at_once) in [
            ("multi-thread", 1),
            ("multi-thread", 64),
            ("current-thread", 1),
            ("current-thread", 64),
            ("blocking", 1),
        ] {
            let name = format!("{}, {flavour}, {at_once} at once", variant.name());
            // ureq has no HTTP/2, and 64 replies of 100 MB would measure the kernel's page faults.
            let is_pointless =
                (flavour == "blocking" && variant == Variant::Http2) || at_once > variant.round();
            if is_pointless || !name.contains(rows) {
                continue;
            }
            let costs = match flavour {
                "blocking" => compare_blocking(&upstream, &job),
                "multi-thread" => compare_async(&upstream, &job, Builder::new_multi_thread(), at_once),
                _ => compare_async(&upstream, &job, Builder::new_current_thread(), at_once),
            };
            let each: Vec<_> = costs.iter().map(|cost| *cost / variant.round() as u32).collect();
            row(&[
                &name,
                &show(each[0]),
                &show(each[1]),
                &ratio(each[0], each[1]),
                &each.get(2).copied().map(show).unwrap_or_default(),
            ]);
        }
    }
}

pub(crate) fn payload() -> Arc<Value> {
    json!({"name": "1,2-dichloroethane", "properties": ["MolecularWeight", "XLogP", "InChIKey"], "limit": 10})
        .into()
}

#[derive(Clone)]
struct Job {
    variant: Variant,
    urls: Arc<[String]>,
    body: Option<Arc<Value>>,
}

impl Job {
    fn url(&self, n: usize) -> &str {
        &self.urls[n % self.urls.len()]
    }
}

/// One of the callers that share a round. It returns the length of the reply.
trait Caller: Send + 'static {
    fn call(&mut self, url: &str, body: Option<&Value>) -> impl Future<Output = usize> + Send;
}

fn with_settings<C: From<paceline::Client>>(builder: paceline::ClientBuilder<C>, upstream: &Upstream) -> C {
    let builder = builder.rate(format!("{HIGH_RATE}/s")).share("machine").state_dir(upstream.state_dir());
    builder.ca_bundle(upstream.certificate()).proxy("none").build().expect("good settings")
}

impl Caller for paceline::Client {
    async fn call(&mut self, url: &str, body: Option<&Value>) -> usize {
        let request = body.map_or_else(|| self.get(url), |body| self.post(url).json(body));
        request.send().await.expect("a reply").bytes().len()
    }
}

/// What a careful user of reqwest puts together: a limit for each host, retries, and a timeout.
#[derive(Clone)]
struct Stack {
    client: ClientWithMiddleware,
    limiter: Arc<DefaultKeyedRateLimiter<String>>,
}

impl Stack {
    fn new(upstream: &Upstream) -> Self {
        let root =
            reqwest::Certificate::from_pem(&std::fs::read(upstream.certificate()).expect("the certificate"))
                .expect("PEM");
        let client = reqwest::Client::builder()
            .tls_certs_only([root])
            .no_proxy()
            .timeout(TIMEOUT)
            .build()
            .expect("reqwest");
        let retries = RetryTransientMiddleware::new_with_policy(
            ExponentialBackoff::builder().build_with_max_retries(3),
        );
        let quota = Quota::per_second(NonZeroU32::new(HIGH_RATE).expect("not zero"));
        Self {
            client: reqwest_middleware::ClientBuilder::new(client).with(retries).build(),
            limiter: RateLimiter::keyed(quota).into(),
        }
    }
}

impl Caller for Stack {
    async fn call(&mut self, url: &str, body: Option<&Value>) -> usize {
        let url = reqwest::Url::parse(url).expect("a URL");
        self.limiter.until_key_ready(&url.authority().to_owned()).await;
        let request = match body {
            Some(body) => self.client.post(url).json(body),
            None => self.client.get(url),
        };
        request.send().await.expect("a reply").bytes().await.expect("a body").len()
    }
}

/// One connection and nothing else: no pool, limit, retry or timeout.
struct Bare {
    sender: http1::SendRequest<Empty<Bytes>>,
    path: http::Uri,
}

impl Bare {
    async fn connect(url: &str) -> Self {
        let uri: http::Uri = url.parse().expect("a URL");
        let stream =
            tokio::net::TcpStream::connect(uri.authority().expect("a host").as_str()).await.expect("nginx");
        stream.set_nodelay(true).expect("a socket option");
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.expect("a handshake");
        tokio::spawn(connection);
        Self { sender, path: uri.path().parse().expect("a path") }
    }
}

impl Caller for Bare {
    async fn call(&mut self, _: &str, _: Option<&Value>) -> usize {
        let request =
            http::Request::get(self.path.clone()).header(http::header::HOST, "localhost").body(Empty::new());
        self.sender.ready().await.expect("an open connection");
        let response = self.sender.send_request(request.expect("a request")).await.expect("a reply");
        response.into_body().collect().await.expect("a body").to_bytes().len()
    }
}

fn contender<'a, C: Caller>(runtime: &'a Runtime, job: &'a Job, mut callers: Vec<C>) -> Contender<'a> {
    let at_once = callers.len();
    Box::new(move || {
        cpu(|| {
            runtime.block_on(async {
                let work = |(first, mut caller): (usize, C)| {
                    let job = job.clone();
                    tokio::spawn(async move {
                        for n in (first..job.variant.round()).step_by(at_once) {
                            assert_eq!(
                                caller.call(job.url(n), job.body.as_deref()).await,
                                job.variant.reply_length()
                            );
                        }
                        caller
                    })
                };
                for task in std::mem::take(&mut callers).into_iter().enumerate().map(work).collect::<Vec<_>>()
                {
                    callers.push(task.await.expect("a finished caller"));
                }
            });
        })
    })
}

fn compare_async(upstream: &Upstream, job: &Job, mut builder: Builder, at_once: usize) -> Vec<Duration> {
    let runtime = builder.enable_all().build().expect("a runtime");
    let mut contenders = vec![
        contender(&runtime, job, vec![with_settings(paceline::Client::builder(), upstream); at_once]),
        contender(&runtime, job, vec![Stack::new(upstream); at_once]),
    ];
    if matches!(job.variant, Variant::Plain | Variant::Reply100Kb | Variant::Reply100Mb) {
        contenders.push(contender(
            &runtime,
            job,
            (0..at_once).map(|_| runtime.block_on(Bare::connect(job.url(0)))).collect(),
        ));
    }
    interleaved(ROUNDS, &mut contenders)
}

fn compare_blocking(upstream: &Upstream, job: &Job) -> Vec<Duration> {
    let ours = with_settings(paceline::blocking::Client::builder(), upstream);
    let root =
        Certificate::from_pem(&std::fs::read(upstream.certificate()).expect("the certificate")).expect("PEM");
    let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[root])).build();
    let config =
        ureq::Agent::config_builder().tls_config(tls).proxy(None).max_idle_connections(job.urls.len());
    // With a timeout, ureq starts a thread for each look-up, so it is given none.
    let peer = config.build().new_agent();

    let round = |call: &dyn Fn(&str) -> usize| {
        cpu(|| {
            (0..job.variant.round()).for_each(|n| assert_eq!(call(job.url(n)), job.variant.reply_length()))
        })
    };
    let body = job.body.as_deref();
    let ours = |url: &str| {
        body.map_or_else(|| ours.get(url), |body| ours.post(url).json(body))
            .send()
            .expect("a reply")
            .bytes()
            .len()
    };
    let peer = |url: &str| {
        let response = body.map_or_else(|| peer.get(url).call(), |body| peer.post(url).send_json(body));
        response.expect("a reply").body_mut().with_config().read_to_vec().expect("a body").len()
    };
    interleaved(ROUNDS, &mut [Box::new(|| round(&ours)), Box::new(|| round(&peer))])
}
