//! The reqwest middleware.

use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName, HeaderValue};
use paceline::reqwest::{Pace, builder};
use paceline::{Client, ErrorKind, Fault, PerRequest};
use paceline_mock::{Answer, Server};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};

use crate::support::{client, ms, private, unpaced};

fn plain() -> reqwest::ClientBuilder {
    // Built with the benchmarks, reqwest has TLS but no cryptography of its own.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}

fn paced(client: Client) -> ClientWithMiddleware {
    builder(plain(), client).unwrap().build()
}

fn ours(error: reqwest_middleware::Error) -> paceline::Error {
    let reqwest_middleware::Error::Middleware(error) = error else { panic!("{error}") };
    error.downcast().unwrap()
}

#[tokio::test]
async fn retries_and_redirect_hops_are_each_paced() {
    let script =
        [Answer::status(429), Answer::redirect(307, "/b"), Answer::redirect(303, "/c"), Answer::text("done")];
    let server = Server::builder().script(script).start();
    let (client, started) = (paced(private().rate("5/s").build().unwrap()), Instant::now());
    let response = client.post(server.url("/a")).body("payload").send().await.unwrap();
    assert!(started.elapsed() >= ms(590));
    assert_eq!((response.url().path(), response.remote_addr()), ("/c", Some(server.address())));
    assert_eq!(response.text().await.unwrap(), "done");
    let seen: Vec<_> =
        server.arrivals().iter().map(|it| format!("{} {} {}", it.method, it.target, it.text())).collect();
    assert_eq!(seen, ["POST /a payload", "POST /a payload", "POST /b payload", "GET /c "]);
}

#[tokio::test]
async fn no_key_follows_a_redirect_to_another_origin() {
    let other = Server::start();
    let server = Server::builder().always(Answer::redirect(302, other.url("/file"))).start();
    let defaults = HeaderMap::from_iter([(
        HeaderName::from_static("authorization"),
        HeaderValue::from_static("SECRET"),
    )]);
    let client = builder(plain().default_headers(defaults), client()).unwrap().build();
    let response = client.get(server.url("/")).header("x-key", "SECRET").send().await.unwrap();
    assert_eq!(response.url().as_str(), other.url("/file"));
    let secrets = |server: &Server| format!("{:?}", server.arrivals()).matches("SECRET").count();
    assert_eq!((secrets(&server), secrets(&other)), (2, 0));
}

#[tokio::test]
async fn a_client_that_is_already_built_keeps_its_own_redirect_policy() {
    let server = Server::builder().script([Answer::redirect(302, "/b"), Answer::redirect(302, "/b")]).start();
    for (reqwest, path) in [(plain().redirect(reqwest::redirect::Policy::none()), "/a"), (plain(), "/b")] {
        let client = ClientBuilder::new(reqwest.build().unwrap()).with(Pace::new(client())).build();
        assert_eq!(client.get(server.url("/a")).send().await.unwrap().url().path(), path);
    }
}

#[tokio::test]
async fn a_cut_or_silent_attempt_is_retried_and_the_last_status_is_returned() {
    let script = [Answer::text("whole").cut_short(), Answer::stall(), Answer::status(404).body("none")];
    let server = Server::builder().script(script).start();
    let client = paced(unpaced().timeout("1s").build().unwrap());
    let response = client.get(server.url("/")).send().await.unwrap();
    assert_eq!((response.status().as_u16(), &*response.text().await.unwrap()), (404, "none"));
}

#[tokio::test]
async fn a_response_of_unknown_length_streams() {
    let server = Server::builder().always(Answer::events([1, 2], Duration::from_secs(3600))).start();
    let mut response = paced(client()).get(server.url("/")).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: 1\n\n");
}

#[tokio::test]
async fn errors_are_typed_and_hold_no_query() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server::builder().always(Answer::stall()).start();
    for (address, kind, fault) in [
        (closed.local_addr().unwrap(), ErrorKind::Exhausted, Fault::Connect),
        (server.address(), ErrorKind::UnknownOutcome, Fault::Timeout),
    ] {
        let request = paced(client()).post(format!("http://{address}/?key=SECRET")).timeout(ms(500));
        let error = request.send().await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("SECRET"), "{error:?}");
        let error = ours(error);
        assert_eq!((error.kind(), error.attempts()[0].fault), (kind, Some(fault)));
    }
}

#[tokio::test]
async fn one_request_can_refuse_to_wait() {
    let (server, client) = (Server::start(), paced(private().rate("1/min").build().unwrap()));
    client.get(server.url("/")).send().await.unwrap();
    let hurried =
        client.get(server.url("/")).with_extension(PerRequest::new(|request| request.max_wait(ms(1))));
    assert_eq!((ours(hurried.send().await.unwrap_err()).kind(), server.count()), (ErrorKind::RateLimited, 1));
}
