//! How a response is read: its verdict, the wait it names and the quota it reports.

mod verdict;

pub use verdict::{Quota, Reading, Reply, Strain, Verdict};
