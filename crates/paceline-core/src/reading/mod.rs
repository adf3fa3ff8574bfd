//! How a response is read: its verdict, the wait it names and the quota it reports.

mod reader;
mod verdict;

pub use reader::{Reader, Rule};
pub use verdict::{Quota, Reading, Reply, Strain, Verdict};
