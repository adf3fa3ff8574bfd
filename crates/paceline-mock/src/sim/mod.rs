//! Clients and a server on pretend time. The clients make their decisions with the real
//! [`Budget`](paceline_core::budget::Budget), and the same seed gives the same run.
//!
//! ```
//! use paceline_mock::Limit;
//! use paceline_mock::sim::{Scenario, Strategy};
//!
//! let outcome = Scenario::new(Limit::bucket(25.0, 5)).lasting(60.0).run(Strategy::Paceline);
//! assert!(outcome.used() > 0.9 && outcome.refused_share() < 0.02);
//! ```

mod events;
mod grid;
mod outcome;
mod paced;
mod peers;
mod scenario;
mod service;

pub use grid::{Case, grid};
pub use outcome::{Fate, Outcome};
pub use scenario::{Scenario, Strategy};
