//! Tests of the library, through its public interface.

mod adapting;
mod costs;
mod decoding;
mod events;
mod holds;
mod limits;
mod memory;
mod pacing;
mod pretend;
mod redirects;
mod requests;
mod retries;
mod settings;
mod sharing;
mod sockets;
mod support;
mod uploads;
mod variants;
mod waiting;
mod wire;
#[cfg(feature = "metrics")]
mod with_metrics;
#[cfg(feature = "reqwest")]
mod with_reqwest;
#[cfg(feature = "tower")]
mod with_tower;
