//! Compressed responses, through a client.

use async_compression::tokio::bufread::{GzipEncoder, ZstdEncoder};
use paceline::{ErrorKind, Method};
use paceline_mock::{Answer, Server};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::support::{client, ms, unpaced};

async fn read_all(mut encoder: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoder.read_to_end(&mut encoded).await.unwrap();
    encoded
}

async fn gzip(plain: &[u8]) -> Vec<u8> {
    read_all(GzipEncoder::new(plain)).await
}

fn coded(coding: &str, body: Vec<u8>) -> Answer {
    Answer::ok().header("content-encoding", coding).body(body)
}

#[tokio::test]
async fn a_decoded_response_leaves_its_connection_ready_for_the_next() {
    // The end of the HTTP body comes some time after the end of the compressed data.
    let late_end = coded("gzip", Vec::new()).drip([gzip(b"hello").await, b"\n".to_vec()], ms(20)).chunked();
    let server = Server::builder().script([coded("GZIP", gzip(b"hello").await)]).always(late_end).start();
    let client = client();
    for _ in 0..3 {
        let response = client.get(server.url("/")).send().await.unwrap();
        assert_eq!(response.text(), "hello");
        assert!(
            ["content-encoding", "content-length"].iter().all(|name| !response.headers().contains_key(*name))
        );
    }
    assert_eq!(server.connections(), 1);
    assert_eq!(server.arrivals()[0].header("accept-encoding"), Some("gzip, deflate, br, zstd"));
}

#[tokio::test]
async fn a_small_body_that_decodes_to_terabytes_is_stopped_at_max_body() {
    let megabyte = read_all(ZstdEncoder::new(&vec![0; 1 << 20][..])).await;
    let members = gzip(&megabyte.repeat(10_000)).await.repeat(200);
    let server = Server::builder().always(coded("zstd, gzip", members)).start();
    let client = unpaced().max_body("2MB").build().unwrap();
    let error = client.get(server.url("/")).send().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Decode && error.message().contains("max_body"), "{error}");

    let (mut stream, mut received) = (client.get(server.url("/")).stream().await.unwrap(), 0);
    while let Ok(chunk) = stream.chunk().await {
        received += chunk.expect("an error before the end").len();
    }
    assert!((1_900_000..=2_000_000).contains(&received), "{received}");
    assert_eq!(server.count(), 2);
}

#[tokio::test]
async fn a_cut_body_is_retried_but_a_corrupt_one_is_not() {
    let good = coded("gzip", gzip(b"whole").await);
    let server = Server::builder()
        .script([good.clone().cut_short(), good, coded("gzip", b"plain text, in fact".into())])
        .start();
    let client = client();
    assert_eq!(client.get(server.url("/")).send().await.unwrap().text(), "whole");
    assert_eq!(client.get(server.url("/")).send().await.unwrap_err().kind(), ErrorKind::Decode);
    assert_eq!(server.count(), 3);
}

#[tokio::test]
async fn no_body_and_an_unknown_coding_are_left_as_they_came() {
    let script = [
        coded("gzip", gzip(b"unsent").await),
        coded("br", Vec::new()).chunked(),
        coded("lzma", b"raw".into()),
    ];
    let (server, client) = (Server::builder().script(script).start(), client());
    for (method, body) in [(Method::HEAD, ""), (Method::GET, ""), (Method::GET, "raw")] {
        assert_eq!(client.request(method, server.url("/")).send().await.unwrap().text(), body);
    }
}
