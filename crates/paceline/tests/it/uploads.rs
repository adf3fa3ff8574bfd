//! A request's body arrives whole, or the caller is told why not.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use paceline::{Body, ErrorKind};
use paceline_mock::Server;

use crate::support::{client, ms, unpaced};
use crate::wire::raw_server;

/// More than the sockets' buffers hold.
const LARGE: usize = 32 << 20;

fn pieces(pieces: impl IntoIterator<Item = io::Result<&'static str>, IntoIter: Send + 'static>) -> Body {
    Body::stream(futures_util::stream::iter(pieces))
}

fn both_versions() -> [Server; 2] {
    [Server::builder().tls().start(), Server::builder().http2().start()]
}

#[tokio::test]
async fn a_get_can_carry_a_stream() {
    for server in both_versions() {
        let client = unpaced().ca_bundle(server.ca_file()).build().unwrap();
        client.get(server.url("/")).body(pieces(["a", "b"].map(Ok))).send().await.unwrap();
        assert_eq!(server.arrivals()[0].text(), "ab");
    }
}

#[tokio::test]
async fn a_stream_must_be_as_long_as_it_is_said_to_be() {
    for server in both_versions() {
        let client = unpaced().ca_bundle(server.ca_file()).build().unwrap();
        let put = |length: &str| {
            let body = pieces(["ab", "", "cd", ""].map(Ok));
            client.put(server.url("/")).header("content-length", length).body(body).send()
        };
        put("4").await.unwrap();
        assert_eq!(server.arrivals()[0].text(), "abcd");
        for (length, why) in [("2", "longer"), ("3", "longer"), ("5", "shorter"), ("four", "not a number")] {
            let error = put(length).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.message().contains(why), "{error}");
        }
    }
}

#[tokio::test]
async fn a_failing_stream_is_the_callers_error() {
    for server in both_versions() {
        let client = unpaced().ca_bundle(server.ca_file()).build().unwrap();
        let body = pieces([Ok("part"), Err(io::Error::other("disk on fire"))]);
        let error = client.put(server.url("/")).body(body).send().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.message().contains("disk on fire"), "{error}");
    }
}

#[tokio::test]
async fn a_reply_is_read_though_the_server_hung_up_on_the_upload() {
    for status in [413, 200] {
        let url = raw_server(move |mut socket| {
            // In one write, since hanging up on unread data discards whatever has not left yet.
            let reply = format!("HTTP/1.1 {status} X\r\ncontent-length: 6\r\n\r\nenough");
            socket.get_mut().write_all(reply.as_bytes()).unwrap();
        });
        let body = bytes::Bytes::from(vec![0; LARGE]);
        for _ in 0..20 {
            let sent = client().post(&url).body(body.clone()).send().await;
            let response = sent.or_else(paceline::Error::into_response).unwrap();
            assert_eq!((response.status().as_u16(), &*response.text()), (status, "enough"));
        }
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_on_an_upload_in_silence_is_no_timeout() {
    let url = raw_server(drop);
    let error = client().post(url).body(vec![0; LARGE]).send().await.unwrap_err();
    assert_eq!(error.attempts()[0].fault, Some(paceline::Fault::Broken));
}

#[tokio::test]
async fn an_upload_that_is_accepted_early_is_still_sent_whole() {
    for framing in [
        "content-length: 0\r\n\r\n",
        "content-length: 2\r\n\r\nok",
        "transfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    ] {
        let (tell, received) = mpsc::channel();
        let url = raw_server(move |mut socket| {
            write!(socket.get_mut(), "HTTP/1.1 202 Accepted\r\n{framing}").unwrap();
            std::thread::sleep(ms(50));
            tell.send(io::copy(&mut socket.take(LARGE as u64), &mut io::sink()).unwrap()).unwrap();
        });
        assert_eq!(client().post(url).body(vec![0; LARGE]).send().await.unwrap().status(), 202);
        assert_eq!(received.recv_timeout(Duration::from_secs(60)), Ok(LARGE as u64));
    }
}
