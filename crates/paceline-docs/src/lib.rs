//! The Rust blocks of `README.md` and `docs/`, as doctests. `build.rs` gathers them.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/examples.rs"));
