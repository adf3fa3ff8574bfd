//! Looks up many names at a server's full quota, and shows what the server saw.

use std::time::Duration;

use futures_util::StreamExt;
use paceline::{Client, ErrorKind};
use paceline_mock::{Answer, Limit, Server};

#[tokio::main]
async fn main() -> Result<(), paceline::Error> {
    let server = Server::builder()
        .limit(Limit::per_second(20))
        .script([Answer::status(502), Answer::status(404)])
        .start();

    let client = Client::builder().rate("20/s").build()?;
    let lookups =
        (0..40).map(|n| client.get(server.url("/compound")).query(&[("name", format!("name {n}"))]).send());
    let mut results = futures_util::stream::iter(lookups).buffered(100);
    while let Some(result) = results.next().await {
        match result {
            Ok(response) => println!("{}", response.json::<serde_json::Value>()?["target"]),
            Err(error) if error.kind() == ErrorKind::NotFound => println!("no such compound"),
            Err(error) => return Err(error),
        }
    }

    let most = server.most_in_any(Duration::from_secs(1));
    println!("the server saw at most {most} in a second, and refused {}", server.refused());
    Ok(())
}
