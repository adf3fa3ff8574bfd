//! A real nginx on loopback.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

const START_WITHIN: Duration = Duration::from_secs(30);

/// A single nginx process, found on `PATH`, that is stopped when this is dropped.
#[derive(Debug)]
pub struct Nginx {
    process: Child,
    address: SocketAddr,
    folder: TempDir,
}

impl Nginx {
    /// Starts nginx with `http` as the body of its `http` block. `{listen}` in it becomes a free
    /// loopback address, and `{root}` a folder that holds `ok.json`.
    ///
    /// # Panics
    /// If nginx is not installed or refuses the configuration.
    pub fn start(http: &str) -> Self {
        // Another process can take the port between our finding it free and nginx binding it.
        let mut complaint = String::new();
        for _ in 0..3 {
            match Self::try_start(http) {
                Ok(nginx) => return nginx,
                Err(error) => complaint = error.to_string(),
            }
        }
        panic!("could not start nginx: {complaint}");
    }

    /// Answers every path with a small JSON body behind `limit_req`. `rate` is in nginx's form, such
    /// as `40r/s`; the excess over `burst` gets nginx's default, a bare 503.
    pub fn limited(rate: &str, burst: u32) -> Self {
        let burst = if burst == 0 { String::new() } else { format!("burst={burst} nodelay") };
        // `return` would answer before `limit_req` runs, so the body comes from a file.
        Self::start(&format!(
            "limit_req_zone $binary_remote_addr zone=api:1m rate={rate};
             server {{ listen {{listen}}; root {{root}};
                       location / {{ limit_req zone=api {burst}; try_files /ok.json =404; }} }}"
        ))
    }

    /// Answers every path with a small JSON body, as fast as it can.
    pub fn unlimited() -> Self {
        Self::start(r#"server { listen {listen}; location / { return 200 '{"ok":true}'; } }"#)
    }

    fn try_start(http: &str) -> std::io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let http = http.replace("{listen}", &address.to_string()).replace("{root}", "www");
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path scratch;"))
            .join("\n");
        let config = format!(
            "daemon off;\nmaster_process off;\npid nginx.pid;\nerror_log error.log;
             events {{ worker_connections 4096; }}
             http {{ access_log off; keepalive_requests 1000000000; default_type application/json;
             {scratch}\n{http}\n}}\n"
        );
        fs::create_dir(folder.path().join("www"))?;
        fs::write(folder.path().join("www/ok.json"), r#"{"ok":true}"#)?;
        fs::write(folder.path().join("nginx.conf"), config)?;
        let process = Command::new("nginx")
            .arg("-p")
            .arg(folder.path())
            .args(["-c", "nginx.conf", "-e", "error.log"])
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut nginx = Self { process, address, folder };

        // nginx writes its pid file once it is listening.
        let deadline = Instant::now() + START_WITHIN;
        while !nginx.folder.path().join("nginx.pid").exists() {
            if nginx.process.try_wait()?.is_some() || Instant::now() > deadline {
                return Err(std::io::Error::other(nginx.error_log()));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(nginx)
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// How many requests `limit_req` has refused.
    pub fn refused(&self) -> usize {
        self.error_log().matches("limiting requests").count()
    }

    fn error_log(&self) -> String {
        fs::read_to_string(self.folder.path().join("error.log")).unwrap_or_default()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
