//! Rate-limited servers to test against: a real one on loopback, and models of it on pretend time.
//!
//! ```
//! use paceline_mock::{Answer, Dialect, Limit, Server};
//!
//! let server = Server::builder()
//!     .limit(Limit::per_second(20))
//!     .dialect(Dialect::RetryAfter)
//!     .script([Answer::status(503), Answer::text("hello")])
//!     .start();
//! assert!(server.url("/item/1").starts_with("http://127.0.0.1:"));
//! // ... run a client, then judge it by what the server saw:
//! assert_eq!(server.refused(), 0);
//! assert!(server.most_in_any(std::time::Duration::from_secs(1)) <= 20);
//! ```

pub mod sim;

mod dialect;
mod gate;
mod limit;
mod nginx;
mod redis;
mod server;

pub use dialect::Dialect;
pub use gate::{Gate, Ruling};
pub use limit::{Limit, Standing};
pub use nginx::Nginx;
pub use redis::Redis;
pub use server::{Answer, Arrival, Server, ServerBuilder, most_in_any};
