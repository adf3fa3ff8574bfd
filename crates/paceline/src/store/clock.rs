//! The clock that a local store's records are measured on.

use std::hint::cold_path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use paceline_core::Moment;
use xxhash_rust::xxh3::xxh3_64;

#[cfg(windows)]
use crate::system::uptime;

/// Eighteen years, so that sends made before a reboot have a place on the new clock.
const ORIGIN: Moment = Moment::from_nanos(1 << 59);

#[derive(Clone)]
pub(crate) enum Clock {
    /// The same in every process on the machine. It counts time suspended, and ignores the wall clock.
    System,
    /// The caller's own, for tests on pretend time.
    Given(Arc<dyn Fn() -> Duration + Send + Sync>),
}

impl Clock {
    #[inline(always)]
    pub(crate) fn now(&self) -> Moment {
        match self {
            Self::System => ORIGIN.plus_nanos(uptime()),
            Self::Given(elapsed) => {
                cold_path();
                ORIGIN + elapsed()
            }
        }
    }
}

#[cfg(unix)]
#[inline]
fn uptime() -> u64 {
    use rustix::time::{ClockId, clock_gettime};

    // On macOS the monotonic clock runs on during sleep. On Linux it does not.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    const CLOCK: ClockId = ClockId::Monotonic;
    static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| {
        namespace_offset(&std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default())
            .unwrap_or(0)
    });

    let time = clock_gettime(CLOCK);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - *NAMESPACE_OFFSET) as u64
}

/// The nanoseconds that a container's time namespace adds to the machine's uptime.
#[cfg(unix)]
fn namespace_offset(offsets: &str) -> Option<i64> {
    let mut numbers = offsets.lines().find_map(|line| line.strip_prefix("boottime"))?.split_whitespace();
    let mut next = || numbers.next()?.parse::<i64>().ok();
    next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
}

/// Tells this boot from any other; zero on a system that does not say.
pub(super) fn boot() -> u64 {
    static BOOT: LazyLock<u64> =
        LazyLock::new(|| std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, |id| xxh3_64(&id)));
    *BOOT
}

/// The wall clock, from the Unix epoch.
pub(super) fn wall() -> Moment {
    Moment::NEVER + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A number that no other process will draw, not even one forked with a copy of the generator.
pub(super) fn unique() -> u64 {
    xxh3_64(bytemuck::bytes_of(&[fastrand::u64(..), std::process::id().into(), uptime()]))
}

#[cfg(all(test, unix))]
mod tests {
    #[test]
    fn a_time_namespace_does_not_move_the_clock() {
        let offsets = "monotonic      172800         0\nboottime         -5  500000000\n";
        assert_eq!(super::namespace_offset(offsets), Some(-4_500_000_000));
    }
}
