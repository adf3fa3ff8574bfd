//! An HTTP client that sends as fast as a rate-limited server allows, and no faster.

pub mod redact;
pub mod settings;

mod decode;
mod net;
