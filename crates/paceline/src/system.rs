//! The library's only unsafe code: what it needs of the operating system that has no safe interface.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

/// The first `WORDS` words of a file, shared with every process that maps it. If the file is cut short,
/// they become private zeroes rather than a fatal signal.
pub(crate) struct Mapping<const WORDS: usize>(MmapRaw);

impl<const WORDS: usize> Mapping<WORDS> {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        #[cfg(unix)]
        truncation::watch();
        MmapOptions::new().len(WORDS * 8).map_raw(file).map(Self)
    }

    /// `work` must not reach into another mapping.
    #[inline(always)]
    pub(crate) fn access<T>(&self, work: impl FnOnce(&[AtomicU64; WORDS]) -> T) -> T {
        #[cfg(unix)]
        let _in_use = truncation::InUse::new(self.0.as_mut_ptr(), WORDS * 8);
        // SAFETY: the mapping is page-aligned, this long, and outlives the borrow. Every bit pattern is a
        // valid atomic, and atomics allow for writes by others.
        work(unsafe { &*self.0.as_ptr().cast() })
    }
}

#[cfg(unix)]
mod truncation {
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::{Ordering, compiler_fence};
    use std::{mem, ptr};

    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

    static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

    thread_local! {
        static IN_USE: Cell<(*mut u8, usize)> = const { Cell::new((ptr::null_mut(), 0)) };
    }

    /// While this lives, a bus error on this thread is put down to one mapping. The fault's own address is
    /// not used: a later handler, such as Python's `faulthandler`, raises the signal again without it.
    pub(super) struct InUse(());

    impl InUse {
        #[inline]
        pub(super) fn new(start: *mut u8, length: usize) -> Self {
            IN_USE.set((start, length));
            compiler_fence(Ordering::SeqCst);
            Self(())
        }
    }

    impl Drop for InUse {
        #[inline]
        fn drop(&mut self) {
            compiler_fence(Ordering::SeqCst);
            IN_USE.set((ptr::null_mut(), 0));
        }
    }

    pub(super) fn watch() {
        // SAFETY: zeroes are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
        PREVIOUS.get_or_init(|| unsafe {
            let (mut ours, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
            ours.sa_sigaction = on_bus_error as Handler as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &ours, &mut previous);
            previous
        });
    }

    extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        let (start, length) = IN_USE.get();
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
        // SAFETY: the range is a live mapping of ours, which is only ever used through atomics.
        if length > 0 && unsafe { libc::mmap(start.cast(), length, access, flags, -1, 0) } != libc::MAP_FAILED
        {
            return;
        }
        let previous = PREVIOUS.get().filter(|it| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction));
        // SAFETY: a handler is called with the signature that its flags declare.
        unsafe {
            match previous.map(|it| (it.sa_sigaction, it.sa_flags & libc::SA_SIGINFO)) {
                Some((handler, 0)) => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
                Some((handler, _)) => mem::transmute::<usize, Handler>(handler)(signal, info, context),
                None => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
            }
        }
    }
}

/// Nanoseconds since the machine started, time asleep included.
#[cfg(windows)]
pub(crate) fn uptime() -> u64 {
    let mut ticks = 0;
    // SAFETY: the pointer is to a live `u64`.
    unsafe { windows_sys::Win32::System::WindowsProgramming::QueryInterruptTimePrecise(&mut ticks) };
    ticks * 100
}

/// Has `work` run when the process exits normally.
#[cfg(feature = "redis")]
pub(crate) fn at_exit(work: extern "C" fn()) {
    // SAFETY: registering has no preconditions, and a panic cannot unwind out of an `extern "C"` function.
    unsafe { libc::atexit(work) };
}

/// Asks for `room` in huge pages, on Linux. Faults on small ones are most of a large body's cost.
#[inline]
pub fn prefer_huge_pages(room: &mut [MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = room.as_ptr().align_offset(HUGE_PAGE);
    if let Some(_aligned) = room.get_mut(skipped..).filter(|aligned| aligned.len() >= HUGE_PAGE) {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and this advice changes neither its contents nor who may use it.
        unsafe {
            libc::madvise(
                _aligned.as_mut_ptr().cast(),
                _aligned.len() / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}
