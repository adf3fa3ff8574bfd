//! An HTTP client that sends as fast as a rate-limited server allows, and no faster.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), paceline::Error> {
//! # let server = paceline_mock::Server::start();
//! # let url = server.url("/compound");
//! let client = paceline::Client::builder().rate("5/s").build()?;
//! let record: serde_json::Value = client.get(url).query(&[("name", "aspirin")]).send().await?.json()?;
//! # assert_eq!(record["target"], "/compound?name=aspirin");
//! # Ok(()) }
//! ```
//!
//! Every first try, retry and redirect hop is paced at the moment it is written, on a budget that all the
//! machine's processes share. A wait that a server names binds them all. Each request ends in a
//! [`Response`] or one [`Error`], and one that may have been carried out is sent again only if that is safe.
//!
//! [`Limiter`] paces work that is not HTTP, and [`blocking`] has both without `async`.

pub mod blocking;
#[cfg(feature = "metrics")]
pub mod metrics;
pub mod redact;
#[cfg(feature = "reqwest")]
pub mod reqwest;
pub mod settings;
#[cfg(feature = "tower")]
pub mod tower;

#[cfg(any(feature = "reqwest", feature = "tower"))]
mod adapter;
mod address;
mod attempt;
mod body;
mod budgets;
mod builder;
mod call;
mod client;
mod cookies;
mod decode;
mod error;
mod hooks;
mod into_url;
mod lane;
mod limiter;
mod net;
mod per_process;
mod request;
mod response;
mod route;
mod store;
mod system;

#[cfg(any(feature = "reqwest", feature = "tower"))]
pub use adapter::PerRequest;
pub use attempt::{Attempt, Fault, SendError};
pub use body::{Body, Upload, UploadError};
pub use budgets::{BudgetStatus, Budgets};
pub use builder::ClientBuilder;
pub use client::Client;
pub use error::{Error, ErrorKind, GiveUp};
pub use hooks::{BoxError, Classifier, Draft, Sender, SenderBody, Signer, Watcher};
pub use http::{self, HeaderMap, Method, StatusCode};
pub use into_url::IntoUrl;
pub use limiter::{Limiter, LimiterBuilder};
pub use paceline_core::budget::{Cost, HoldCause, State, WindowState};
pub use paceline_core::rate::{Pace, Rate, Unit};
pub use paceline_core::reading::{Reply, Verdict};
pub use request::RequestBuilder;
pub use response::{BodyStream, Response};
#[doc(hidden)]
pub use system::prefer_huge_pages;
pub use url::Url;
