//! The nginx that the benchmarks send to.

use std::fmt::Write;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;

use paceline_mock::Nginx;
use tempfile::TempDir;

/// A stated limit too high to bind, so that pacing is on and costs what it costs.
pub(crate) const HIGH_RATE: u32 = 10_000_000;

const HOSTS: usize = 1000;

/// What is asked of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    Tls,
    Http2,
    Reply100Kb,
    Reply100Mb,
    JsonPost,
    ManyHosts,
}

impl Variant {
    pub(crate) const ALL: [Self; 7] = [
        Self::Plain,
        Self::Tls,
        Self::Http2,
        Self::Reply100Kb,
        Self::Reply100Mb,
        Self::JsonPost,
        Self::ManyHosts,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "GET",
            Self::Tls => "TLS",
            Self::Http2 => "HTTP/2",
            Self::Reply100Kb => "100 KB reply",
            Self::Reply100Mb => "100 MB reply",
            Self::JsonPost => "JSON POST",
            Self::ManyHosts => "1,000 hosts",
        }
    }

    /// The length of the right answer.
    pub(crate) fn reply_length(self) -> usize {
        match self {
            Self::Reply100Kb => 100_000,
            Self::Reply100Mb => 100_000_000,
            _ => r#"{"ok":true}"#.len(),
        }
    }

    /// Requests that make a round of about a tenth of a second.
    pub(crate) fn round(self) -> usize {
        match self {
            Self::Reply100Kb => 1024,
            Self::Reply100Mb => 2,
            _ => 4096,
        }
    }
}

/// One nginx that serves every [`Variant`], and a scratch folder for state.
pub(crate) struct Upstream {
    nginx: Nginx,
    ports: [u16; 3],
    folder: TempDir,
}

impl Upstream {
    pub(crate) fn start() -> Self {
        let folder = tempfile::tempdir().expect("a scratch folder");
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        for (name, content) in [
            ("cert.pem", identity.cert.pem().into_bytes()),
            ("key.pem", identity.signing_key.serialize_pem().into_bytes()),
            ("100kb", vec![b'x'; Variant::Reply100Kb.reply_length()]),
            ("100mb", vec![b'x'; Variant::Reply100Mb.reply_length()]),
        ] {
            fs::write(folder.path().join(name), content).expect("room on disk");
        }
        let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let ports @ [tls, http2, many] =
            ports.map(|listener| listener.local_addr().expect("its address").port());
        let hosts = (0..HOSTS).fold(String::new(), |mut lines, n| {
            writeln!(lines, "listen {}:{many};", host(n)).expect("a string");
            lines
        });
        let root = folder.path().display();
        let nginx = Nginx::start(&format!(
            r#"server {{ listen {{listen}}; listen 127.0.0.1:{tls} ssl; listen 127.0.0.1:{http2} ssl http2; {hosts}
                ssl_certificate {root}/cert.pem; ssl_certificate_key {root}/key.pem; ssl_protocols TLSv1.3;
                location / {{ return 200 '{{"ok":true}}'; }}
                location /100 {{ root {root}; sendfile on; }} }}"#
        ));
        Self { nginx, ports, folder }
    }

    /// The URLs to ask for in turn.
    pub(crate) fn urls(&self, variant: Variant) -> Vec<String> {
        let [tls, http2, many] = self.ports;
        match variant {
            Variant::Plain | Variant::JsonPost => vec![self.nginx.url("/item/1")],
            Variant::Tls => vec![format!("https://127.0.0.1:{tls}/item/1")],
            Variant::Http2 => vec![format!("https://127.0.0.1:{http2}/item/1")],
            Variant::Reply100Kb => vec![self.nginx.url("/100kb")],
            Variant::Reply100Mb => vec![self.nginx.url("/100mb")],
            Variant::ManyHosts => (0..HOSTS).map(|n| format!("http://{}:{many}/item/1", host(n))).collect(),
        }
    }

    pub(crate) fn certificate(&self) -> PathBuf {
        self.folder.path().join("cert.pem")
    }

    pub(crate) fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }
}

fn host(n: usize) -> String {
    format!("127.0.{}.{}", 1 + n / 250, 1 + n % 250)
}
