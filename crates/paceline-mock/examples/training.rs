//! The servers that `scripts/train` sends to. It prints each one's URL and CA file, and runs until its input
//! ends.

use std::io;

use bytes::Bytes;
use paceline_mock::{Answer, Arrival, Server};
use serde_json::{Value, json};

fn records(count: usize) -> Bytes {
    let record =
        |id| json!({"id": id, "name": format!("item \"{id}\""), "weight": 180.16, "tags": ["a", "é"]});
    json!({"items": (0..count).map(record).collect::<Value>()}).to_string().into()
}

fn main() -> io::Result<()> {
    let [small, medium, large] = [2, 900, 60_000].map(records);
    let answer = move |arrival: &Arrival| {
        let json = |body: &Bytes| Answer::ok().header("content-type", "application/json").body(body.clone());
        let usual = json(&small).header("server", "training").header("cache-control", "no-store");
        match arrival.path() {
            "/medium" => json(&medium),
            "/large" => json(&large),
            "/gzip" => json(&arrival.body).header("content-encoding", "gzip"),
            "/chunked" => usual.chunked(),
            "/moved" => Answer::redirect(302, "/items/1"),
            "/absent" => usual.with_status(404),
            "/quota" => usual.header("x-ratelimit-remaining", "100000000").header("x-ratelimit-reset", "1"),
            _ if arrival.header("host").is_some() => usual.header("connection", "keep-alive"),
            _ => usual,
        }
    };
    let servers = [Server::builder(), Server::builder().tls(), Server::builder().http2()]
        .map(|server| server.counts_only().handler(answer.clone()).start());
    println!("{}", servers[0].url(""));
    servers[1..].iter().for_each(|server| println!("{} {}", server.url(""), server.ca_file().display()));
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
