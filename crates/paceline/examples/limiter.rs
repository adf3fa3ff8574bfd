//! Paces work that is not HTTP. Run two copies at once, and they share the ten a second.

#[tokio::main]
async fn main() -> Result<(), paceline::Error> {
    let limiter = paceline::Limiter::builder("limiter-example").rate("10/s").burst(5).build()?;
    for job in 1..=15 {
        let waited = limiter.acquire().await?;
        println!("job {job} waited {waited:.0?}");
    }
    Ok(())
}
