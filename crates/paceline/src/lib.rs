//! An HTTP client that sends as fast as a rate-limited server allows, and no faster.
