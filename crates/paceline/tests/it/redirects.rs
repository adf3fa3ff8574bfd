//! Each hop is paced on its own host, and secrets stay with their origin.

use paceline::{Body, Draft, ErrorKind, Method};
use paceline_mock::{Answer, Server};

use crate::pretend::{OTHER_URL, Pretend, Say, URL, get_all};
use crate::support::client;

fn redirect(status: u16, to: &str) -> Say {
    Say::status(status).header("location", to)
}

#[tokio::test(start_paused = true)]
async fn every_hop_spends_budget() {
    let server =
        Pretend::new(|seen| if seen.path() == "/moved" { Say::ok() } else { redirect(302, "/moved") });
    get_all(&server.client("5/s"), 20).await;
    assert_eq!((server.count(), server.most_in_any(1.0)), (40, 5));
    assert!(7.8 / server.last() > 0.97);
}

#[tokio::test(start_paused = true)]
async fn a_hop_to_another_host_spends_and_holds_that_host() {
    let server = Pretend::script([redirect(301, OTHER_URL), Say::wait("3000")]);
    let client = server.client("5/s");
    assert_eq!(client.get(URL).send().await.unwrap_err().url(), Some(OTHER_URL));
    let (first, second) = (client.state(URL).await.unwrap(), client.state(OTHER_URL).await.unwrap());
    assert_eq!((first.sent, first.hold.is_some(), second.sent, second.hold.is_some()), (1, false, 1, true));
}

#[tokio::test(start_paused = true)]
async fn only_harmless_headers_follow_to_another_origin_and_none_come_back() {
    let server = Pretend::script([redirect(302, "/same"), redirect(302, OTHER_URL), redirect(302, URL)]);
    let signer = |draft: &mut Draft| {
        draft.headers.insert("x-signature", "s".parse()?);
        Ok(())
    };
    let client = server.builder().rate("off").header("x-odd-name", "secret").signer(signer).build().unwrap();
    let request =
        client.get(URL).bearer_auth("secret").header("cookie", "a=secret").header("accept-language", "de");
    assert_eq!(request.send().await.unwrap().url().as_str(), URL);
    for (seen, trusted) in server.seen().iter().zip([true, true, false, false]) {
        for name in ["x-odd-name", "authorization", "cookie", "x-signature"] {
            assert_eq!(seen.head.headers.contains_key(name), trusted, "{name} on hop {}", seen.index);
        }
        assert_eq!(seen.head.headers["accept-language"], "de");
    }
}

#[tokio::test(start_paused = true)]
async fn the_method_changes_as_the_status_says() {
    for (status, first, second) in [
        (302, Method::POST, Method::GET),
        (302, Method::PUT, Method::PUT),
        (303, Method::PUT, Method::GET),
        (307, Method::POST, Method::POST),
    ] {
        let server = Pretend::script([redirect(status, "/next")]);
        server.client("off").request(first, URL).json(&1).send().await.unwrap();
        let head = &server.seen()[1].head;
        assert_eq!(
            (&head.method, head.headers.contains_key("content-type")),
            (&second, second != Method::GET)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_that_cannot_be_followed_is_an_error() {
    let stream = || Body::stream(futures_util::stream::iter([Ok::<_, std::io::Error>("once")]));
    for (to, body, arrivals) in
        [("/again", Body::default(), 11), ("file:///etc/passwd", Body::default(), 1), ("/again", stream(), 1)]
    {
        let server = Pretend::always(redirect(307, to));
        let error = server.client("off").put(URL).body(body).send().await.unwrap_err();
        assert_eq!(
            (error.kind(), error.status().unwrap().as_u16(), server.count()),
            (ErrorKind::Fatal, 307, arrivals)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_can_be_returned_or_delayed() {
    let server = Pretend::script(vec![redirect(302, "/next").header("retry-after", "3"); 2]);
    let client = server.client("off");
    assert_eq!(client.get(URL).max_redirects(0).send().await.unwrap().status(), 302);
    client.get(URL).send().await.unwrap();
    assert_eq!(server.gaps(), [0.0, 3.0]);
}

#[tokio::test]
async fn a_location_keeps_its_bytes_and_the_fragment() {
    let script = [Answer::redirect(302, b"/caf\xe9?q=\xe9"), Answer::redirect(302, "/café")];
    let server = Server::builder().script(script).start();
    let response = client().get(server.url("/#part")).send().await.unwrap();
    let targets: Vec<_> = server.arrivals().into_iter().map(|arrival| arrival.target).collect();
    assert_eq!(targets, ["/", "/caf%E9?q=%E9", "/caf%C3%A9"]);
    assert_eq!(response.url().fragment(), Some("part"));
}

#[tokio::test(start_paused = true)]
async fn a_body_does_not_follow_from_https_to_http() {
    for (status, body, arrivals) in [(307, "password", 1), (307, "", 2), (303, "password", 2)] {
        let server = Pretend::script([redirect(status, URL)]);
        let sent = server.client("off").post(URL.replace("http:", "https:")).body(body).send().await;
        assert_eq!((sent.is_ok(), server.count()), (arrivals == 2, arrivals));
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_whose_result_cannot_be_fetched_is_not_reported_as_refused() {
    for (method, status, next, kind) in [
        (Method::POST, 303, Say::wait("3000"), ErrorKind::UnknownOutcome),
        (Method::POST, 302, Say::status(503), ErrorKind::UnknownOutcome),
        (Method::POST, 307, Say::wait("3000"), ErrorKind::RateLimited),
        (Method::GET, 303, Say::wait("3000"), ErrorKind::RateLimited),
    ] {
        let server =
            Pretend::new(move |seen| if seen.index == 0 { redirect(status, "/next") } else { next.clone() });
        assert_eq!(server.client("off").request(method, URL).send().await.unwrap_err().kind(), kind);
    }
}
