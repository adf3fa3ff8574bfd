//! The proxy, as a process, with callers that write HTTP by hand.

mod guarding;
mod operating;
mod passing;
mod waiting;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};

use paceline_mock::Server;

use crate::command::Home;

const PATIENCE: Duration = Duration::from_secs(60);

struct Proxy {
    process: Child,
    log: BufReader<ChildStderr>,
    address: SocketAddr,
    admin: SocketAddr,
    _home: Home,
}

impl Proxy {
    /// In front of `server`, unpaced unless `flags` say otherwise.
    fn to(server: &Server, flags: &[&str]) -> Self {
        Self::start(Home::new(), &[], &[&["--to", &server.url("")], flags].concat())
    }

    fn start(home: Home, variables: &[(&str, &str)], flags: &[&str]) -> Self {
        let mut command = home.command(&[&["proxy", "--listen", "0", "--admin", "0"], flags].concat());
        command
            .envs([("PACELINE_RATE", "off"), ("PACELINE_BACKOFF", "10ms")])
            .envs(variables.iter().copied());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap());
        let mut address_after = |word: &str| {
            let lines = log.by_ref().lines().map(Result::unwrap).inspect(|line| eprintln!("{line}"));
            let line = lines.into_iter().find(|line| line.starts_with(word)).expect("the proxy should start");
            line.split('/').find_map(|part| part.parse().ok()).unwrap()
        };
        let (address, admin) = (address_after("forwarding"), address_after("serving"));
        Self { process, log, address, admin, _home: home }
    }

    /// Writes a request, such as `GET /path`, and leaves its answer to be read.
    fn send(&self, request: &str, headers: &[&str], body: &[u8]) -> TcpStream {
        send(self.address, request, headers, body)
    }

    fn ask(&self, request: &str, headers: &[&str]) -> Reply {
        Reply::read(self.send(request, headers, b""))
    }

    fn ask_admin(&self, path: &str, headers: &[&str]) -> Reply {
        Reply::read(send(self.admin, &format!("GET {path}"), headers, b""))
    }

    /// Returns once exactly `count` requests are queued or awaiting a response.
    fn wait_for_waiting(&self, count: usize) {
        let line = format!("paceline_proxy_waiting_requests{{route=\"/\"}} {count}\n");
        wait_until(|| self.ask_admin("/metrics", &[]).text().contains(&line));
    }

    /// Ends it, and gives what it logged after starting.
    fn into_log(mut self) -> String {
        self.process.kill().unwrap();
        std::io::read_to_string(&mut self.log).unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[track_caller]
fn wait_until(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Adds `Host` and `Content-Length`, unless `headers` has them.
fn send(address: SocketAddr, request: &str, headers: &[&str], body: &[u8]) -> TcpStream {
    let has = |name| headers.iter().any(|line| line.starts_with(name));
    let mut lines = vec![format!("{request} HTTP/1.1"), "Connection: close".into()];
    lines.extend((!has("Host:")).then(|| format!("Host: {address}")));
    let is_framed = body.is_empty() || has("Content-Length:") || has("Transfer-Encoding:");
    lines.extend((!is_framed).then(|| format!("Content-Length: {}", body.len())));
    lines.extend(headers.iter().map(|line| line.to_string()));
    let mut socket = connect(address);
    socket.write_all(&[lines.join("\r\n").as_bytes(), b"\r\n\r\n", body].concat()).unwrap();
    socket
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    /// As it was on the wire, so perhaps in chunks.
    body: Vec<u8>,
}

impl Reply {
    fn read(mut socket: TcpStream) -> Self {
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").expect("a response");
        let head = String::from_utf8_lossy(&bytes[..end]).into_owned();
        Self { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Asserts that the proxy itself gave this answer.
    #[track_caller]
    fn refused(&self, status: u16, kind: &str) {
        assert_eq!((self.status, self.header("paceline-error")), (status, Some(kind)), "{}", self.text());
    }
}

fn targets(server: &Server) -> Vec<String> {
    server.arrivals().into_iter().map(|arrival| arrival.target).collect()
}
