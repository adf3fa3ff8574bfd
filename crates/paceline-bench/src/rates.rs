//! How much of a high stated rate is used, as a server that enforces it sees.

use std::time::Duration;

use paceline_mock::{Answer, Limit, Server};

use crate::measure::{heading, row};

const SECONDS: usize = 5;
const CALLERS: usize = 50;

pub(crate) fn run(rows: &str) {
    heading(&["Stated rate, burst 1", "Use", "Most in any second", "Refused"]);
    for rate in [1000, 10_000].into_iter().filter(|rate| rate.to_string().contains(rows)) {
        let server = Server::builder().limit(Limit::per_second(rate as u64)).always(Answer::ok()).start();
        let state = tempfile::tempdir().expect("a scratch folder");
        let client = paceline::Client::builder()
            .rate(format!("{rate}/s"))
            .state_dir(state.path().to_owned())
            .proxy("none");
        let client = client.build().expect("good settings");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        let caller = |_| {
            let (client, url) = (client.clone(), server.url("/"));
            runtime.spawn(async move {
                for _ in 0..rate * SECONDS / CALLERS {
                    client.get(&url).send().await.expect("a reply");
                }
            })
        };
        (0..CALLERS)
            .map(caller)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| runtime.block_on(task).expect("a finished caller"));
        let used = format!("{:.1}%", 100.0 * SECONDS as f64 / server.span().as_secs_f64());
        let most = server.most_in_any(Duration::from_secs(1));
        row(&[&format!("{rate}/s"), &used, &most.to_string(), &server.refused().to_string()]);
    }
}
