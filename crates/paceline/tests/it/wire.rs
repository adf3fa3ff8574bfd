//! What the two versions of HTTP allow, beyond the usual exchange.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use paceline::Fault;
use paceline_mock::{Answer, Server};

use crate::support::{client, unpaced};

fn listen(serve: impl Fn(BufReader<TcpStream>) + Send + 'static) -> std::net::SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().map(BufReader::new).for_each(serve));
    address
}

/// The URL of a server that gives `serve` each connection once a request's head has been read from it.
pub(crate) fn raw_server(serve: impl Fn(BufReader<TcpStream>) + Send + 'static) -> String {
    let address = listen(move |mut socket| {
        if (&mut socket).lines().map_while(Result::ok).any(|line| line.is_empty()) {
            serve(socket);
        }
    });
    format!("http://{address}/")
}

#[tokio::test]
async fn interim_replies_are_skipped_and_old_forms_of_header_are_mended() {
    let url = raw_server(|mut socket| {
        let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n";
        write!(
            socket.get_mut(),
            "{interim}HTTP/1.0 200 OK\r\nfolded: a\r\n\tb\r\nspaced : c\r\n\r\nto the end"
        )
        .unwrap();
    });
    let response = client().get(url).send().await.unwrap();
    assert_eq!([&response.headers()["folded"], &response.headers()["spaced"]], ["a b", "c"]);
    assert_eq!(response.text(), "to the end");
}

#[tokio::test]
async fn over_http2_a_host_header_becomes_the_authority() {
    let server = Server::builder().http2().start();
    let client = unpaced().ca_bundle(server.ca_file()).build().unwrap();
    client.get(server.url("/a?b")).header("host", "other.example").send().await.unwrap();
    let arrival = &server.arrivals()[0];
    assert_eq!((&*arrival.target, arrival.header("host")), ("/a?b", None));
    assert_eq!(arrival.authority.as_ref().unwrap(), "other.example");
}

#[tokio::test]
async fn unread_http2_bodies_do_not_stop_the_others() {
    let server = Server::builder().http2().always(Answer::ok().body(vec![0; 3 << 20])).start();
    let client = unpaced().ca_bundle(server.ca_file()).max_retries(0).build().unwrap();
    let mut unread = Vec::new();
    for _ in 0..4 {
        unread.push(client.get(server.url("/")).stream().await.unwrap());
    }
    assert_eq!(client.get(server.url("/")).send().await.unwrap().bytes().len(), 3 << 20);
    assert_eq!(server.connections(), 1);
}

#[tokio::test]
async fn a_socks_proxys_refusal_is_final_but_its_failure_is_retried() {
    let origin = Server::start();
    // To the greeting, the password and the command.
    let refusing = |code| vec![vec![5, 2], vec![1, 0], vec![5, code, 0, 1, 0, 0, 0, 0, 0, 0]];
    for (answers, fault, attempts) in [
        (vec![vec![5, 0xff]], Fault::Untrusted, 1),
        (vec![vec![5, 2], vec![1, 1]], Fault::Untrusted, 1),
        (refusing(2), Fault::Untrusted, 1),
        (refusing(4), Fault::Connect, 4),
    ] {
        let proxy = listen(move |mut socket| {
            for answer in &answers {
                let _ = socket.read(&mut [0; 512]).and_then(|_| socket.get_mut().write_all(answer));
            }
        });
        let client = unpaced().proxy(format!("socks5://me:pw@{proxy}")).build().unwrap();
        let error = client.get(origin.url("/")).send().await.unwrap_err();
        assert_eq!((error.attempts()[0].fault, error.attempts().len()), (Some(fault), attempts), "{error}");
    }
}
