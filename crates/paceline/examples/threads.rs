//! Four threads share one limit through the blocking client, and all sit out a wait that one is told of.

use paceline::blocking::Client;
use paceline_mock::{Answer, Server};

fn main() -> Result<(), paceline::Error> {
    let server = Server::builder().script([Answer::ok(), Answer::retry_after(1)]).start();

    let client = Client::builder().rate("10/s").build()?;
    let work = || (0..3).try_for_each(|_| client.get(server.url("/")).send().map(drop));
    std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|thread| thread.join().expect("no panic"))
    })?;

    println!("gaps between arrivals: {:.0?}", server.gaps());
    Ok(())
}
