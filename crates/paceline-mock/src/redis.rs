//! Real Redis servers on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use crate::Server;

const READY_WITHIN: Duration = Duration::from_secs(60);

/// A `redis-server` process, found on `PATH`, that saves nothing and is stopped when this is dropped.
/// Its methods panic if Redis is not installed or does not do as it is told.
#[derive(Debug)]
pub struct Redis {
    process: Option<Child>,
    port: u16,
    is_sentinel: bool,
    folder: TempDir,
}

impl Redis {
    /// Starts a plain server.
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// Starts a server with more lines of configuration. `{spare}` in them becomes another free port.
    pub fn with_config(config: &str) -> Self {
        Self::launch(config, false)
    }

    /// Starts a server that also takes TLS, with the certificate of a [TLS server](crate::ServerBuilder::tls),
    /// and gives its `rediss://` URL.
    pub fn with_tls(like: &Server) -> (Self, String) {
        let identity = like.ca_file().with_file_name(crate::server::SERVER_IDENTITY_FILE);
        let files = format!("tls-cert-file {identity:?}\ntls-key-file {identity:?}");
        let redis = Self::with_config(&format!("tls-port {{spare}}\ntls-auth-clients no\n{files}"));
        let port =
            redis.command(&["CONFIG", "GET", "tls-port"]).lines().last().unwrap_or_default().to_owned();
        (redis, format!("rediss://127.0.0.1:{port}"))
    }

    /// Starts a cluster of three primaries.
    pub fn cluster() -> [Self; 3] {
        let nodes = [(); 3].map(|()| Self::with_config("cluster-enabled yes\ncluster-port {spare}"));
        let bus = nodes[0].command(&["CONFIG", "GET", "cluster-port"]);
        for (node, [first, last]) in nodes.iter().zip([["0", "5460"], ["5461", "10922"], ["10923", "16383"]])
        {
            node.command(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            let (port, bus) = (nodes[0].port.to_string(), bus.lines().last().unwrap_or_default());
            node.command(&["CLUSTER", "MEET", "127.0.0.1", &port, bus]);
        }
        nodes.iter().for_each(|node| node.wait_until(&["CLUSTER", "INFO"], "cluster_state:ok"));
        nodes
    }

    /// Starts a replica of this server, and waits until it has caught up.
    pub fn replica(&self) -> Self {
        self.command(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
        let replica = Self::with_config(&format!("replicaof 127.0.0.1 {}", self.port));
        replica.wait_until(&["INFO", "replication"], "master_link_status:up");
        replica
    }

    /// Starts a sentinel that watches this server under the name `service`.
    pub fn sentinel(&self, service: &str) -> Self {
        let monitor = format!("sentinel monitor {service} 127.0.0.1 {} 1", self.port);
        let haste = format!(
            "sentinel down-after-milliseconds {service} 1000\nsentinel failover-timeout {service} 3000"
        );
        Self::launch(&format!("{monitor}\n{haste}"), true)
    }

    fn launch(config: &str, is_sentinel: bool) -> Self {
        // Another process can take a port between our finding it free and Redis binding it.
        let mut log = String::new();
        for _ in 0..3 {
            let free = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port"));
            let [port, spare] = free.map(|listener| listener.local_addr().expect("a bound port").port());
            let mut redis =
                Self { process: None, port, is_sentinel, folder: tempfile::tempdir().expect("a folder") };
            let config = config.replace("{spare}", &spare.to_string());
            let config =
                format!("bind 127.0.0.1\nport {port}\nsave \"\"\npidfile pid\nlogfile log\n{config}\n");
            fs::write(redis.folder.path().join("redis.conf"), config).expect("a writable folder");
            match redis.try_start() {
                Ok(()) => return redis,
                Err(complaint) => log = complaint,
            }
        }
        panic!("could not start redis-server: {log}");
    }

    fn try_start(&mut self) -> Result<(), String> {
        let (log, started) = (self.folder.path().join("log"), Instant::now());
        fs::write(&log, "").expect("a writable folder");
        let mut command = Command::new("redis-server");
        command.arg("./redis.conf").args(self.is_sentinel.then_some("--sentinel"));
        command.current_dir(self.folder.path()).stdin(Stdio::null()).stdout(Stdio::null());
        let process = self.process.insert(command.spawn().expect("redis-server should be installed"));
        loop {
            let log = fs::read_to_string(&log).unwrap_or_default();
            if log.contains("Ready to accept connections") || log.contains("+monitor") {
                return Ok(());
            }
            if !matches!(process.try_wait(), Ok(None)) || started.elapsed() > READY_WITHIN {
                return Err(log);
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Its `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Runs a command through `redis-cli`, and gives what that printed.
    pub fn command(&self, words: &[&str]) -> String {
        let output = Command::new("redis-cli").args(["-p", &self.port.to_string()]).args(words).output();
        String::from_utf8_lossy(&output.expect("redis-cli should be installed").stdout).trim().to_owned()
    }

    /// Repeats a command until its reply holds `wanted`.
    pub fn wait_until(&self, words: &[&str], wanted: &str) {
        let started = Instant::now();
        while !self.command(words).contains(wanted) {
            assert!(
                started.elapsed() < READY_WITHIN,
                "{words:?} never said {wanted}: {}",
                self.command(words)
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// How many scripts it has run.
    pub fn scripts_run(&self) -> u64 {
        let stats = self.command(&["INFO", "commandstats"]);
        let calls = stats.split_once("cmdstat_evalsha:calls=").and_then(|(_, rest)| rest.split_once(','));
        calls.map_or(0, |(calls, _)| calls.parse().expect("a count"))
    }

    /// Kills it, losing its data.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Starts it again on the same port, empty.
    pub fn restart(&mut self) {
        self.stop();
        self.try_start().expect("redis-server should start again");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
