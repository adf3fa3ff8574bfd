//! A shared value that can be replaced, and seldom is.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};

/// Until the first replacement, reading it writes to no shared memory, which even an `ArcSwap` has to.
pub(super) struct Current<T> {
    first: Arc<T>,
    later: OnceLock<ArcSwap<T>>,
}

/// The value as it was when read.
pub(crate) enum Seen<'a, T> {
    First(&'a Arc<T>),
    Later(Guard<Arc<T>>),
}

impl<T> Current<T> {
    pub(super) fn new(first: T) -> Self {
        Self { first: Arc::new(first), later: OnceLock::new() }
    }

    #[inline]
    pub(super) fn get(&self) -> Seen<'_, T> {
        let Some(later) = self.later.get() else { return Seen::First(&self.first) };
        std::hint::cold_path();
        Seen::Later(later.load())
    }

    pub(super) fn replace(&self, value: T) {
        self.later.get_or_init(|| ArcSwap::new(self.first.clone())).store(Arc::new(value));
    }
}

impl<T> Deref for Seen<'_, T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        match self {
            Self::First(first) => first,
            Self::Later(later) => later,
        }
    }
}
