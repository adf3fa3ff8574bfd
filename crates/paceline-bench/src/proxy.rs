//! The proxy's CPU for each request beside nginx's `proxy_pass`, and the memory of its queued callers.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use paceline::{Client, ClientBuilder, Url};
use paceline_mock::Nginx;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::measure::{Contender, command, cpu_of_thread, heading, interleaved, memory, ratio, row, show};
use crate::requests::payload;
use crate::servers::{HIGH_RATE, Upstream, Variant};

/// Three programs share the cores, and a round's cost moves with how they happen to be scheduled.
const ROUNDS: usize = 15;
const QUEUED: usize = 10_000;

pub(crate) fn run(rows: &str) {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).expect("a limit");
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).expect("a limit can be raised that far");
    let upstream = Upstream::start();
    heading(&["Work", "Paceline", "nginx", "Ratio", "With metrics", "Bare hyper"]);
    for (variant, at_once) in Variant::ALL.into_iter().flat_map(|variant| [(variant, 1), (variant, 64)]) {
        let name = format!("{}, {at_once} at once", variant.name());
        if name.contains(rows) && at_once <= variant.round() {
            let costs = compare(&upstream, variant, at_once);
            let floor = costs.get(3).copied().map(show).unwrap_or_default();
            row(&[
                &name,
                &show(costs[0]),
                &show(costs[1]),
                &ratio(costs[0], costs[1]),
                &show(costs[2]),
                &floor,
            ]);
        }
    }
    if "queued callers".contains(rows) {
        println!();
        queue_callers(&upstream);
    }
}

/// A running `paceline proxy`. Like nginx here, it serves on its main thread alone.
struct Proxy {
    process: Child,
    address: SocketAddr,
    admin: Option<SocketAddr>,
}

impl Proxy {
    /// Route `/N` leads to the origin of `urls[N]`.
    fn start(upstream: &Upstream, urls: &[Url], rate: &str, has_metrics: bool) -> Self {
        let routes = urls
            .iter()
            .enumerate()
            .map(|(n, url)| format!("'/{n}' = '{}'\n", url.origin().ascii_serialization()));
        let mut config = tempfile::NamedTempFile::new().expect("a scratch file");
        write!(config, "[default.routes]\n{}", routes.collect::<String>()).expect("room on disk");
        let mut process = Command::new(command())
            .args(["proxy", "--listen", "0", "--share", "machine", "--rate", rate])
            .args(has_metrics.then_some("--admin=0"))
            .env_clear()
            .env("PACELINE_CONFIG", config.path())
            .env("PACELINE_STATE_DIR", upstream.state_dir())
            .env("PACELINE_CA_BUNDLE", upstream.certificate())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the command");
        let log = BufReader::new(process.stderr.take().expect("piped")).lines();
        let log = log.take(urls.len() + usize::from(has_metrics));
        let address_in = |line: String| line.split('/').find_map(|part| part.parse().ok()).expect(&line);
        let addresses: Vec<_> = log.map(|line| address_in(line.expect("text"))).collect();
        Self { process, address: addresses[0], admin: addresses.get(urls.len()).copied() }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The same routes with keep-alive, no log, and buffers that suit large replies. It has no HTTP/2 upstream,
/// so it speaks HTTP/1.1 over TLS to that server.
fn peer(urls: &[Url]) -> Nginx {
    let pool = |(n, url): (usize, &Url)| {
        format!(
            "upstream u{n} {{ server {}; keepalive 64; keepalive_requests 1000000000; }}\n",
            url.authority()
        )
    };
    let route =
        |(n, url): (usize, &Url)| format!("location /{n}/ {{ proxy_pass {}://u{n}/; }}\n", url.scheme());
    Nginx::start(&format!(
        r#"{} server {{ listen {{listen}}; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_ssl_protocols TLSv1.3; proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k; {} }}"#,
        urls.iter().enumerate().map(pool).collect::<String>(),
        urls.iter().enumerate().map(route).collect::<String>(),
    ))
}

fn urls(upstream: &Upstream, variant: Variant) -> Vec<Url> {
    upstream.urls(variant).iter().map(|url| url.parse().expect("a URL")).collect()
}

/// A caller with no pacing or retries.
fn plain<C: From<Client>>(builder: ClientBuilder<C>) -> C {
    builder.rate("off").share("client").proxy("none").max_retries(0).build().expect("good settings")
}

fn compare(upstream: &Upstream, variant: Variant, at_once: usize) -> Vec<Duration> {
    let urls = urls(upstream, variant);
    let start = |has_metrics| Proxy::start(upstream, &urls, &format!("{HIGH_RATE}/s"), has_metrics);
    let (ours, peer, measured) = (start(false), peer(&urls), start(true));
    let runtime = one_thread();
    let contender = |id: String, address: SocketAddr| -> Contender<'_> {
        let routed = urls.iter().enumerate().map(|(n, url)| format!("http://{address}/{n}{}", url.path()));
        let (routed, client, runtime) = (routed.collect::<Arc<[_]>>(), plain(Client::builder()), &runtime);
        Box::new(move || cpu_of_thread(&id, || runtime.block_on(round(&client, &routed, variant, at_once))))
    };
    let mut contenders = vec![
        contender(ours.process.id().to_string(), ours.address),
        contender(peer.id().to_string(), peer.address()),
        contender(measured.process.id().to_string(), measured.address),
    ];
    if urls.len() == 1 && urls[0].scheme() == "http" {
        let (thread, address) = bare(&urls[0]);
        contenders.push(contender(thread, address));
    }
    interleaved(ROUNDS, &mut contenders).into_iter().map(|cost| cost / variant.round() as u32).collect()
}

/// The floor: hyper's server joined to hyper's client, with an upstream connection for each caller and no
/// checks, pool, limit, retry or timeout. Gives its thread and its address, and lasts as long as the process.
fn bare(url: &Url) -> (String, SocketAddr) {
    let (upstream, path) = (url.authority().to_owned(), url.path().parse::<http::Uri>().expect("a path"));
    let (started, start) = std::sync::mpsc::channel();
    let serve = async move {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let _ = started
            .send((std::fs::read_link("/proc/thread-self")?.display().to_string(), listener.local_addr()?));
        while let Ok((caller, _)) = listener.accept().await {
            let socket = tokio::net::TcpStream::connect(&upstream).await?;
            caller.set_nodelay(true).and(socket.set_nodelay(true))?;
            let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
            let (sender, path) = (RefCell::new(sender), path.clone());
            let forward = service_fn(move |mut request: http::Request<Incoming>| {
                *request.uri_mut() = path.clone();
                sender.borrow_mut().send_request(request)
            });
            tokio::spawn(connection);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(caller), forward),
            );
        }
        Ok::<_, paceline::BoxError>(())
    };
    std::thread::spawn(|| one_thread().block_on(serve).expect("loopback sockets"));
    start.recv().expect("a started proxy")
}

fn one_thread() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}

async fn round(client: &Client, urls: &Arc<[String]>, variant: Variant, at_once: usize) {
    let caller = |first: usize| {
        let (client, urls, body) =
            (client.clone(), urls.clone(), (variant == Variant::JsonPost).then(payload));
        async move {
            for n in (first..variant.round()).step_by(at_once) {
                let url = &urls[n % urls.len()];
                let request =
                    body.as_ref().map_or_else(|| client.get(url), |body| client.post(url).json(body));
                let (mut response, mut length) = (request.stream().await.expect("a reply"), 0);
                while let Some(chunk) = response.chunk().await.expect("a body") {
                    length += chunk.len();
                }
                assert_eq!(length, variant.reply_length());
            }
        }
    };
    (0..at_once).map(caller).collect::<JoinSet<_>>().join_all().await;
}

/// Each caller has its own connection and a JSON POST, behind a limit that lets only one more through.
fn queue_callers(upstream: &Upstream) {
    let proxy = Proxy::start(upstream, &urls(upstream, Variant::Plain), "1/day", true);
    let (id, body) = (proxy.process.id(), payload().to_string());
    let request = format!(
        "POST /0/item HTTP/1.1\r\nHost: {}\r\nUser-Agent: bench\r\nAccept: */*\r\nAccept-Encoding: gzip\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        proxy.address,
        body.len()
    );
    let call = |_| {
        let mut socket = TcpStream::connect(proxy.address).expect("enough open files");
        socket.write_all(request.as_bytes()).map(|()| socket).expect("a connection")
    };
    let _callers: Vec<_> = (0..=QUEUED).map(call).collect();

    let (client, started) = (plain(paceline::blocking::Client::builder()), Instant::now());
    let admin = proxy.admin.expect("it has metrics");
    let waiting = || {
        let page = client.get(format!("http://{admin}/metrics")).send().expect("the metrics");
        page.text()
            .lines()
            .find_map(|line| line.strip_prefix("paceline_proxy_waiting")?.split(' ').nth(1)?.parse().ok())
    };
    while waiting() < Some(QUEUED) {
        assert!(started.elapsed() < Duration::from_secs(30), "only {:?} callers were queued", waiting());
        std::thread::sleep(Duration::from_millis(100));
    }
    let idle = cpu_of_thread(id, || std::thread::sleep(Duration::from_secs(2))) / 2;
    heading(&["Queued callers", "Peak memory of the process", "CPU for each second of waiting"]);
    row(&[&QUEUED.to_string(), &format!("{:.0} MB", memory(id, "VmHWM") as f64 / 1e6), &show(idle)]);
}
