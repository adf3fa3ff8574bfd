//! A quota that a service reports in a form of its own.

use std::time::Duration;

use super::Quota;
use super::evidence::Evidence;
use super::fields::number;
use super::place::Place;
use super::quota_headers::policy_id;
use super::time::seconds;
use crate::rate::Unit;

/// Where each figure of one quota is found.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct QuotaRule {
    #[serde(default)]
    name: String,
    #[serde(default, deserialize_with = "unit")]
    unit: Unit,
    remaining: Option<Place>,
    used: Option<Place>,
    limit: Option<Place>,
    reset: Option<Place>,
    window: Option<Place>,
    #[serde(default)]
    refills: bool,
    refill_per_second: Option<Place>,
    needed: Option<Place>,
}

fn unit<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Unit, D::Error> {
    <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

impl QuotaRule {
    pub(super) fn has_a_count(&self) -> bool {
        self.remaining.is_some() || (self.used.is_some() && self.limit.is_some())
    }

    /// The quota, and the time until it has refilled enough for this request if it is short.
    pub(super) fn read(&self, evidence: &Evidence<'_>) -> Option<(Quota, Option<Duration>)> {
        // In `12/40`, the first number is the count and the second the limit.
        let count =
            |place: &Option<Place>| place.as_ref()?.read(evidence, |text| number(text.split('/').next()?));
        let limit = || self.limit.as_ref()?.read(evidence, |text| number(text.rsplit('/').next()?));

        let remaining = count(&self.remaining).or_else(|| Some((limit()? - count(&self.used)?).max(0.0)))?;
        let (limit, needed) = (limit(), count(&self.needed));
        let refill = count(&self.refill_per_second).filter(|rate| *rate > 0.0);
        let reset = self.reset.as_ref().and_then(|place| place.countdown(evidence));
        let window = self.window.as_ref().and_then(|place| place.length(evidence));
        // Half a request buys nothing, but half a dollar does.
        let whole =
            |amount: f64| if self.unit == Unit::REQUESTS { amount as u64 } else { amount.ceil() as u64 };
        let quota = Quota {
            policy: policy_id(&[&self.name]),
            unit: self.unit,
            remaining: whole(remaining),
            limit: limit.map(whole),
            window: window.or_else(|| Some(seconds(limit? / refill?))),
            reset: reset.map(|reset| reset.left),
            rounding: reset.map_or(Duration::ZERO, |reset| reset.rounding),
            refills: self.refills || refill.is_some(),
            cost: needed.map(whole),
        };
        let missing = needed.map(|needed| needed - remaining).filter(|missing| *missing > 0.0);
        Some((quota, missing.zip(refill).map(|(missing, refill)| seconds(missing / refill))))
    }
}
