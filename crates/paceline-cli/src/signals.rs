//! Ctrl-C, SIGTERM and the file-size limit.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::exit::Exit;

/// The flag is set by a first signal. A second ends the process, which is as safe as any kill.
pub(crate) fn catch_interrupts() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, Exit::Interrupted as i32, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Runs `work`. A signal drops it, so that it cleans up, and then ends the process.
pub(crate) async fn drop_on_signal<T>(work: impl Future<Output = T>) -> io::Result<T> {
    const LOOK_EVERY: Duration = Duration::from_millis(50);
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, caught.clone(), signal as usize)?;
    }
    let mut finished = None;
    {
        let mut work = pin!(work);
        while finished.is_none() && caught.load(Ordering::Relaxed) == 0 {
            finished = tokio::time::timeout(LOOK_EVERY, &mut work).await.ok();
        }
    }
    if let signal @ 1.. = caught.load(Ordering::Relaxed) {
        // A shell stops its loop only if the command died of the signal: an exit status is not enough.
        low_level::emulate_default_handler(signal as i32)?;
    }
    finished.ok_or(io::ErrorKind::Interrupted.into())
}

/// Makes a write past `ulimit -f` fail as on a full disk, instead of killing the process.
pub(crate) fn survive_file_size_limit() -> io::Result<()> {
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    Ok(())
}
