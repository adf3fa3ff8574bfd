//! What the library reports through the `metrics` crate.

use metrics_exporter_prometheus::PrometheusBuilder;
use paceline_mock::{Answer, Server};

use crate::support::unpaced;

#[tokio::test]
async fn attempts_are_counted_under_a_bounded_set_of_labels() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let server = Server::builder().script([Answer::status(500)]).start();
    let watcher = paceline::metrics::watcher();

    let client = unpaced().budget("api").split_by_header("x-tenant").watch(watcher.clone()).build().unwrap();
    for tenant in ["a", "b", "c"] {
        client.get(server.url("/?key=SECRET")).header("x-tenant", tenant).send().await.unwrap();
    }
    let paths: Vec<_> = (0..510).map(|number| format!("/{number}/")).collect();
    let builder =
        paths.iter().fold(unpaced().budget("many"), |builder, path| builder.split_by_path(path.as_str()));
    let client = builder.watch(watcher).build().unwrap();
    for path in &paths {
        client.get(server.url(path)).send().await.unwrap();
    }

    let page = recorder.handle().render();
    for line in [
        r#"paceline_attempts_total{budget="api",verdict="ok"} 3"#,
        r#"paceline_attempts_total{budget="api",verdict="retry"} 1"#,
        r#"paceline_latency_seconds_count{budget="api"} 4"#,
        r#"paceline_attempts_total{budget="other",verdict="ok"} 11"#,
    ] {
        assert!(page.lines().any(|shown| shown == line), "{line}");
    }
    assert!(page.matches("paceline_queue_seconds_count{").count() == 501 && !page.contains("SECRET"));
}
