//! Waiting for a lock that is nearly always held for nanoseconds.

use std::time::{Duration, Instant};

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Passes some time before the next try at a lock that has been waited for this long.
pub(super) fn pause(waited: Duration) {
    // A running holder is done well within this. Any other needs our processor.
    if waited < Duration::from_micros(5) {
        std::hint::spin_loop();
    } else {
        std::thread::sleep(waited.min(Duration::from_millis(1)));
    }
}

/// A mutex whose waiters wake themselves, as they must at a file's lock. Unlocking is then a plain store.
pub(super) struct BriefLock<T>(SpinMutex<T>);

impl<T> BriefLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        let since = Instant::now();
        loop {
            pause(since.elapsed());
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
    }
}
