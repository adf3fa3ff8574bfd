//! The tower layer, over hyper-util's client and over plain functions.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use paceline::tower::{Pace, PaceLayer};
use paceline::{Client, ErrorKind, Fault, PerRequest, Upload};
use paceline_mock::{Answer, Server};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{client, private};

fn paced(client: Client) -> Pace<legacy::Client<HttpConnector, Upload>> {
    PaceLayer::new(client).layer(legacy::Client::builder(TokioExecutor::new()).build_http())
}

fn post(url: String) -> Request<String> {
    Request::post(url).header("x-mine", "1").body("payload".into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_paced_and_extensions_pass_both_ways() {
    let started = Instant::now();
    let client = private().rate("2/s").clock(move || started.elapsed()).build().unwrap();
    let service = PaceLayer::new(client).layer(service_fn(move |request: Request<Upload>| async move {
        let status = if started.elapsed().is_zero() { 500 } else { 200 };
        let seen = (*request.extensions().get::<u8>().unwrap(), started.elapsed());
        Response::builder().status(status).extension(seen).body(String::new())
    }));
    for number in 1..=3_u8 {
        let request = Request::get("http://api.test/").extension(number).body(String::new()).unwrap();
        let response = service.clone().oneshot(request).await.unwrap();
        let (seen, at) = *response.extensions().get::<(u8, Duration)>().unwrap();
        assert!(seen == number && at >= Duration::from_millis(495) * number.into(), "{at:?}");
    }
}

#[tokio::test]
async fn a_refused_post_is_sent_again_as_it_was_and_any_final_status_is_returned() {
    let script = [Answer::retry_after("0.1"), Answer::redirect(307, "/elsewhere").body("moved")];
    let server = Server::builder().script(script).start();
    let response = paced(client()).oneshot(post(server.url("/a?q='x'"))).await.unwrap();
    assert_eq!(response.status(), 307);
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "moved");
    assert!(server.count() == 2 && server.gaps()[0] >= Duration::from_millis(100));
    for arrival in server.arrivals() {
        assert_eq!(
            (&*arrival.target, &*arrival.text(), arrival.header("x-mine")),
            ("/a?q='x'", "payload", Some("1"))
        );
    }
}

#[tokio::test]
async fn a_post_is_repeated_only_if_it_never_left_or_is_marked_safe() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let error =
        paced(client()).oneshot(post(format!("http://{}/", closed.local_addr().unwrap()))).await.unwrap_err();
    assert!(error.attempts().len() > 1 && error.attempts()[0].fault == Some(Fault::Connect));

    let server = Server::builder().script([Answer::hang_up(), Answer::hang_up()]).start();
    let error = paced(client()).oneshot(post(server.url("/"))).await.unwrap_err();
    assert_eq!((error.kind(), server.count()), (ErrorKind::UnknownOutcome, 1));
    let mut request = post(server.url("/"));
    request.extensions_mut().insert(PerRequest::new(|request| request.idempotent(true)));
    assert_eq!(paced(client()).oneshot(request).await.unwrap().status(), 200);
    assert_eq!(server.count(), 3);
}

#[tokio::test]
async fn a_body_of_unknown_length_is_sent_once() {
    let server = Server::builder().always(Answer::status(503)).start();
    let frames =
        futures_util::stream::iter([Ok::<_, Infallible>(http_body::Frame::data(Bytes::from("once")))]);
    let request = Request::put(server.url("/")).body(StreamBody::new(frames)).unwrap();
    assert_eq!(paced(client()).oneshot(request).await.unwrap().status(), 503);
    assert_eq!(server.arrivals().iter().map(|arrival| arrival.text()).collect::<Vec<_>>(), ["once"]);
}
