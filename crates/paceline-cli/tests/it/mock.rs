use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use paceline_mock::Server;

use crate::command::Home;

/// A `paceline mock` process, and the address that it printed.
struct Mock(Child, String);

impl Mock {
    fn start(flags: &str) -> Self {
        let args: Vec<_> = ["mock"].into_iter().chain(flags.split(' ')).collect();
        let mut command = Home::new().command(&args);
        let command = command.current_dir(std::env::temp_dir()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut mock = Self(command.spawn().unwrap(), String::new());
        BufReader::new(mock.0.stdout.take().unwrap()).read_line(&mut mock.1).unwrap();
        mock
    }

    fn get(&self) -> String {
        let mut stream = TcpStream::connect(self.1.trim().strip_prefix("http://").unwrap()).unwrap();
        stream.write_all(b"GET /item HTTP/1.1\r\nhost: mock\r\nconnection: close\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn it_listens_on_loopback_and_refuses_past_its_limit() {
    let mock = Mock::start("--limit 1/h");
    assert!(mock.1.starts_with("http://127.0.0.1:"), "{}", mock.1);
    assert!(mock.get().contains(r#""target":"/item""#));
    let refusal = mock.get();
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains("retry-after: 3"), "{refusal}");
}

#[test]
fn flags_choose_the_burst_dialect_status_and_failures() {
    let mock = Mock::start("--limit 1/h --burst 2 --dialect x-ratelimit --status 403 --failures 1");
    let replies = [mock.get(), mock.get(), mock.get()];
    assert_eq!(replies.each_ref().map(|reply| &reply[9..12]), ["500", "500", "403"]);
    assert!(replies[0].contains("x-ratelimit-remaining: 1"), "{}", replies[0]);
}

#[test]
fn what_it_cannot_serve_is_refused_with_the_reason() {
    let taken = Server::start();
    let listen = format!("--limit 5/s --listen {}", taken.address());
    for (flags, reason) in [
        ("--limit fast", "not a rate"),
        ("--limit 5tokens/s", "only requests"),
        ("--limit 5/s --kind fixed --burst 3", "--burst needs"),
        ("--limit 5/s --failures 20", "from 0 to 1"),
        ("--limit 1000000000/day", "--kind fixed"),
        (&listen, "cannot listen"),
    ] {
        let args: Vec<_> = ["mock"].into_iter().chain(flags.split(' ')).collect();
        Home::new().run(&args).failed(2, reason);
    }
}
