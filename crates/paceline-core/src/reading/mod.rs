//! How a response is read: its verdict, the wait it names and the quota it reports.

mod body;
mod evidence;
mod explanation;
mod fields;
mod hints;
mod ietf;
mod pattern;
mod place;
mod quota_headers;
mod quota_rule;
mod reader;
mod rule;
mod time;
mod verdict;

pub use explanation::{Cause, Explanation, WaitSource};
pub use reader::Reader;
pub use rule::Rule;
pub use verdict::{Quota, Reading, Reply, Strain, Verdict};
