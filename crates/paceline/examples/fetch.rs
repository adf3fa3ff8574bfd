//! Fetches the URLs on its command line all at once, and prints each status.
//!
//! Its limit comes from the environment or the settings file, and is shared with every other Paceline program
//! on the machine: `PACELINE_RATE=20/s cargo run -p paceline --example fetch -- URL...`

#[tokio::main]
async fn main() -> Result<(), paceline::Error> {
    let client = paceline::Client::new()?;
    let calls = std::env::args().skip(1).map(|url| client.get(url).send());
    for response in futures_util::future::try_join_all(calls).await? {
        println!("{}", response.status().as_u16());
    }
    Ok(())
}
