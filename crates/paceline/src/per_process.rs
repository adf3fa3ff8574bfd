//! Process-wide state that a forked child starts afresh.

use once_cell::race::OnceBox;

/// A lazily made value for each process. A child's copy of its parent's value may have been forked in the
/// middle of a change, with locks held by threads that no longer exist, so it is neither used nor dropped.
pub(crate) struct PerProcess<T> {
    first: OnceBox<Generation<T>>,
}

struct Generation<T> {
    process: u32,
    value: T,
    next: OnceBox<Self>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self { first: OnceBox::new() }
    }

    /// This process's value, if it has made one.
    pub(crate) fn get(&self) -> Option<&T> {
        let newest = std::iter::successors(self.first.get(), |generation| generation.next.get()).last()?;
        (newest.process == std::process::id()).then_some(&newest.value)
    }

    /// This costs a system call: keep what it returns rather than asking on every request.
    pub(crate) fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        let process = std::process::id();
        let mut slot = &self.first;
        loop {
            let generation =
                slot.get_or_init(|| Box::new(Generation { process, value: make(), next: OnceBox::new() }));
            // Only the newest generation counts, since an ancestor's process id can come round again.
            if generation.process == process && generation.next.get().is_none() {
                return &generation.value;
            }
            slot = &generation.next;
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_none() || self.first.get().is_some_and(|first| first.next.get().is_some()) {
            std::mem::forget(std::mem::take(&mut self.first));
        }
    }
}
