//! Memory levels off under churn, and grows in proportion to a queue.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use paceline::{Client, ClientBuilder, SendError, Sender, SenderBody, Upload};
use tokio::time::{Instant, sleep};

use crate::pretend::{URL, secs, start};

thread_local!(static IN_USE: Cell<isize> = const { Cell::new(0) });

/// Counts for each thread, so that tests which run side by side do not see each other.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator as it came.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        IN_USE.set(IN_USE.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.set(IN_USE.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Answers 200, and keeps no record that would grow.
struct Forgetful;

impl Sender for Forgetful {
    fn send(&self, _: http::Request<Upload>) -> BoxFuture<'_, Result<http::Response<SenderBody>, SendError>> {
        Box::pin(async { Ok(http::Response::default()) })
    }
}

fn builder(rate: &str) -> ClientBuilder {
    let started = Instant::now();
    Client::builder().clock(move || started.elapsed()).sender(Arc::new(Forgetful)).rate(rate)
}

#[tokio::test(start_paused = true)]
async fn waiters_that_come_and_go_leave_nothing_and_the_excess_is_refused() {
    let (client, mut in_use) = (builder("100/s").max_queue(1000).build().unwrap(), Vec::with_capacity(50));
    for _ in 0..50 {
        let mut refused = 0;
        let calls = start(&client, 1100);
        sleep(secs(0.2)).await;
        calls.iter().for_each(|call| call.abort());
        for call in calls {
            refused +=
                usize::from(matches!(call.await, Ok(Err(error)) if error.message().contains("max_queue")));
        }
        assert!((99..=100).contains(&refused), "{refused}");
        in_use.push(IN_USE.get());
    }
    assert!(in_use[49] - in_use[9] < 10_000, "{in_use:?}");
}

#[tokio::test(start_paused = true)]
async fn one_off_hosts_and_credentials_level_off() {
    let (client, before) = (builder("off").build().unwrap(), IN_USE.get());
    let mut peaks = [0; 2];
    for number in 0..24_000 {
        client.get(format!("http://{number}.invalid/")).send().await.unwrap();
        client.get(URL).bearer_auth(number).send().await.unwrap();
        sleep(secs(0.1)).await;
        peaks[number / 12_000] = peaks[number / 12_000].max(IN_USE.get() - before);
    }
    assert!(peaks[1] < peaks[0] * 11 / 10, "{peaks:?}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_costs_the_same_in_a_queue_ten_times_as_long() {
    let mut each = Vec::new();
    for waiters in [2000, 20_000] {
        let (client, before) = (builder("1/min").build().unwrap(), IN_USE.get());
        let _calls = start(&client, waiters);
        sleep(secs(1.0)).await;
        each.push((IN_USE.get() - before) / waiters as isize);
    }
    assert!(each[1] < each[0] * 11 / 10 && each[1] < 3000, "{each:?}");
}
