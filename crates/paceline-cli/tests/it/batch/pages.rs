//! `--paginate`.

use paceline_mock::{Answer, Arrival, Server};
use serde_json::json;

use super::{Job, targets};

fn page(arrival: &Arrival) -> u32 {
    arrival.target.split_once("page=").map_or(1, |(_, rest)| rest[..1].parse().unwrap())
}

/// Three pages, each of which names the next in three ways.
fn paged() -> Server {
    Server::builder()
        .handler(|arrival| {
            let next = Some(page(arrival) + 1).filter(|&next| next <= 3);
            let url = next.map(|next| format!("/1?page={next}"));
            let answer = Answer::json(&json!({ "items": [page(arrival)], "next": url, "cursor": next }));
            url.into_iter()
                .fold(answer, |answer, url| answer.header("link", format!("<{url}>; rel=\"next\"")))
        })
        .start()
}

#[test]
fn pages_are_followed_by_link_pointer_or_cursor_with_the_key() {
    for how in
        [&["--paginate"][..], &["--paginate", "/next"], &["--paginate", "/cursor", "--page-param", "page"]]
    {
        let (server, job) = (paged(), Job::new("id\n1\n"));
        let url = server.url("/{id}?k={env.API_KEY}");
        job.run(&[&["--url", &url, "-H", "X-Key: k", "--select", "all=/items"], how].concat()).succeeded();
        assert_eq!(job.field("selected"), [json!({ "all": [1, 2, 3] })]);
        assert_eq!(job.field("later_pages")[0].as_array().unwrap().len(), 2);
        let has_keys = |arrival: &Arrival| {
            arrival.header("x-key") == Some("k") && arrival.target.matches("k=SECRET").count() == 1
        };
        assert!(server.count() == 3 && server.arrivals().iter().all(has_keys), "{:?}", targets(&server));
    }
}

#[test]
fn the_page_limit_is_kept_and_reported() {
    let server = paged();
    let job = Job::numbered(&server, 1);
    job.run(&["--paginate", "--max-pages", "2"]).failed(0, "1 row had more pages than --max-pages");
    assert_eq!((server.count(), &job.field("truncated")[0]), (2, &json!(true)));
}

#[test]
fn a_loop_or_a_missing_page_fails_its_row() {
    let link = |target: &str| Answer::ok().header("link", format!("<{target}>; rel=next"));
    for (second, saying) in [(link("/1"), "page 2 leads back"), (Answer::status(404), "page 2 was not found")]
    {
        let server = Server::builder().script([link("/2"), second]).start();
        Job::numbered(&server, 1).run(&["--paginate"]).failed(1, saying);
        assert_eq!(server.count(), 2);
    }
}

#[test]
fn no_key_is_carried_to_another_origin() {
    let other = Server::start();
    let base = other.url("/next");
    let server = Server::builder()
        .handler(move |arrival| {
            let echoed = arrival.target.strip_prefix("/echoes").unwrap_or_default();
            Answer::ok().header("link", format!("<{base}{echoed}>; rel=next"))
        })
        .start();
    let job = Job::new("name\nplain\nechoes\n");
    let url = server.url("/{name}?k={env.API_KEY}").replace("//", "//me:SECRET@");
    job.run(&["--url", &url, "-H", "X-Custom: SECRET", "--paginate"])
        .failed(1, "would carry a key to another origin");
    assert_eq!(job.field("outcome"), ["ok", "fatal"]);
    let [arrival] = &other.arrivals()[..] else { panic!("{:?}", other.arrivals()) };
    assert_eq!(
        (&*arrival.target, arrival.header("x-custom"), arrival.header("authorization")),
        ("/next", None, None)
    );
}
