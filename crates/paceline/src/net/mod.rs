//! Connections.

mod connect;
pub(crate) mod proxy;
mod tls;
