//! What most tests start from.

use std::time::Duration;

use paceline::{Client, ClientBuilder};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A client that shares nothing and retries quickly.
pub(crate) fn private() -> ClientBuilder {
    Client::builder().share("client").proxy("none").backoff(ms(10))
}

pub(crate) fn unpaced() -> ClientBuilder {
    private().rate("off")
}

pub(crate) fn client() -> Client {
    unpaced().build().unwrap()
}
