//! Real processes on one budget: racing, killed, stopped and forked.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use paceline::settings::Config;
use paceline::{ClientBuilder, Cost, LimiterBuilder};
use paceline_mock::{Answer, Server};
use rustix::process::Signal;

use super::worker::{Worker, if_worker, limiter, log_turn, most_within};
use super::{AGES, Place, eventually};
use crate::support::ms;

fn shared_places() -> Vec<Place> {
    vec![
        Place::file(),
        #[cfg(feature = "redis")]
        Place::redis(),
    ]
}

const HAMMERED: &str = "100/100ms, 500/s";

/// Asks so often that a signal is likely to find the lock held.
fn hammer(config: Config) {
    let limiter = LimiterBuilder::from_config("shared", config).rate(HAMMERED).build().unwrap();
    loop {
        (0..200).for_each(|_| log_turn(|| limiter.acquire_now(&Cost::ONE).unwrap()));
        thread::sleep(ms(1));
    }
}

/// Checks the windows, and that the record counted every turn and at most `unreported` more.
fn check_hammering(place: &Place, workers: Vec<Worker>, unreported: u64) {
    place.await_turns(&workers);
    let unreported = unreported + workers.len() as u64;
    drop(workers);
    let turns = place.turns();
    assert!(most_within(&turns, ms(100)) <= 100 && most_within(&turns, ms(1000)) <= 500);
    let (logged, counted) = (turns.len() as u64, limiter(place.config(), HAMMERED).state().unwrap().sent);
    assert!((logged..=logged + unreported).contains(&counted), "{logged} logged, {counted} counted");
}

#[test]
fn a_thousand_kills_lose_no_send_and_leave_nobody_stuck() {
    if_worker(hammer);
    let (place, mut chance) = (Place::file(), fastrand::Rng::with_seed(1));
    let mut workers: Vec<_> = (0..8).map(|_| place.worker()).collect();
    place.await_turns(&workers);
    for _ in 0..1000 {
        thread::sleep(Duration::from_micros(chance.u64(0..10_000)));
        let victim = &mut workers[chance.usize(..8)];
        assert!(victim.is_running());
        *victim = place.worker();
    }
    check_hammering(&place, workers, 1000);
}

#[test]
fn a_stopped_process_blocks_nobody_and_carries_on_later() {
    if_worker(hammer);
    let place = Place::file();
    let workers: Vec<_> = (0..3).map(|_| place.worker()).collect();
    for round in 0..60 {
        let victim = &workers[round % 3];
        victim.signal(Signal::STOP);
        place.await_turns(workers.iter().filter(|worker| worker.id() != victim.id()));
        victim.signal(Signal::CONT);
    }
    check_hammering(&place, workers, 0);
}

#[test]
fn truncating_the_file_again_and_again_kills_nobody() {
    if_worker(hammer);
    let place = Place::file();
    let workers: Vec<_> = (0..3).map(|_| place.worker()).collect();
    for round in 0..40 {
        place.await_turns(&workers);
        for entry in fs::read_dir(place.folder.path().join("budgets")).unwrap().flatten() {
            let _ =
                fs::File::options().write(true).open(entry.path()).map(|file| file.set_len(round % 2 * 999));
        }
    }
    place.await_turns(&workers);
}

#[test]
fn sixteen_processes_that_make_one_store_together_share_one_allowance() {
    if_worker(|config| {
        let limiter = LimiterBuilder::from_config("shared", config).rate("40/day").burst(40).build().unwrap();
        let limiter = paceline::blocking::Limiter::from(limiter);
        (0..5).for_each(|_| log_turn(|| limiter.try_acquire().unwrap()));
    });
    for place in shared_places() {
        let workers: Vec<_> = (0..16).map(|_| place.worker()).collect();
        workers.into_iter().for_each(Worker::finish);
        assert_eq!(place.turns().len(), 40, "{}", place.share);
    }
}

#[test]
fn eight_processes_keep_two_windows() {
    if_worker(|config| {
        let limiter = limiter(config, "2/100ms, 12/s");
        (0..4).for_each(|_| log_turn(|| limiter.acquire().is_ok()));
    });
    for place in shared_places() {
        let workers: Vec<_> = (0..8).map(|_| place.worker()).collect();
        workers.into_iter().for_each(Worker::finish);
        // A waiter asked long before its turn, so only the last turn's time says when that was.
        let turns = place.turns();
        let first = turns.iter().map(|turn| turn.asked).min().unwrap();
        let mut times: Vec<_> = turns.iter().map(|turn| turn.granted - first).collect();
        times.sort();
        assert_eq!(times.len(), 32);
        let earliest = |index: usize| ms(1000) * (index as u32 / 12) + ms(100) * (index as u32 % 12 / 2);
        assert!(times.iter().enumerate().all(|(index, time)| *time >= earliest(index)), "{times:?}");
    }
}

#[test]
fn a_process_with_one_waiter_is_not_starved_by_those_with_many() {
    if_worker(|config| {
        let limiter = limiter(config, "50/s");
        let waiters = (0..env::var("WORKER_ARGUMENT").unwrap().parse().unwrap()).map(|_: u32| {
            let limiter = limiter.clone();
            thread::spawn(move || {
                loop {
                    log_turn(|| limiter.acquire().is_ok())
                }
            })
        });
        waiters.collect::<Vec<_>>().into_iter().for_each(|waiter| waiter.join().unwrap());
    });
    for place in shared_places() {
        let workers = ["1", "33", "33", "33"].map(|waiters| place.worker_given(waiters));
        place.await_turns(&workers);
        let start = place.turns().len();
        while place.turns().len() < start + 120 {
            place.await_turns(&workers[1..2]);
        }
        let turns = place.turns();
        let shares =
            workers.map(|it| turns[start..start + 120].iter().filter(|turn| turn.worker == it.id()).count());
        assert!(shares.iter().all(|share| *share >= 15), "{shares:?} in {}", place.share);
    }
}

fn get_once(config: Config) {
    let client = ClientBuilder::from_config(config).rate("off").concurrency(1).build().unwrap();
    let client = paceline::blocking::Client::from(client);
    assert!(client.get(env::var("WORKER_ARGUMENT").unwrap()).send().is_err());
    // As a program that exits without dropping anything.
    std::mem::forget(client);
}

#[tokio::test]
async fn a_hold_outlives_the_process_that_saw_it() {
    if_worker(|config| thread::spawn(|| get_once(config)).join().unwrap());
    for place in shared_places() {
        let server = Server::builder().always(Answer::retry_after(3000)).start();
        (0..3).for_each(|_| place.worker_given(&server.url("/")).finish());
        assert_eq!(server.count(), 1, "{}", place.share);
        assert_eq!(place.budgets().list(None).await.unwrap()[0].state.in_flight, 0);
    }
}

#[tokio::test]
async fn the_place_in_flight_of_a_killed_process_comes_back() {
    if_worker(|config| thread::spawn(|| get_once(config)).join().unwrap());
    for place in shared_places() {
        let server = Server::builder().script([Answer::stall()]).start();
        let holder = place.worker_given(&server.url("/"));
        server.arrived(1).await;
        let client = place.client().budget("none").rate("off").concurrency(1).build().unwrap();
        eventually(async || client.state(server.url("/")).await.unwrap().in_flight == 1).await;
        assert!(client.get(server.url("/")).max_wait(ms(200)).send().await.is_err());
        drop(holder);
        client.get(server.url("/")).max_wait(AGES).send().await.unwrap();
        assert_eq!(server.count(), 2);
    }
}

#[cfg(target_os = "linux")]
#[test]
#[allow(unsafe_code)]
fn a_limiter_made_before_a_fork_shares_one_budget_after_it() {
    if_worker(|config| {
        let limiter = LimiterBuilder::from_config("shared", config).rate("30/day").burst(30).build().unwrap();
        let limiter = paceline::blocking::Limiter::from(limiter);
        let take = || (0..12).for_each(|_| log_turn(|| limiter.try_acquire().unwrap()));
        take();
        // Lets the library's threads come to rest, as the C library requires of a fork.
        thread::sleep(ms(300));
        // SAFETY: each child takes its turns and exits, and the parent only waits for them.
        unsafe {
            let children = [(); 2].map(|()| match libc::fork() {
                0 => {
                    take();
                    libc::_exit(0)
                }
                child => child,
            });
            take();
            for child in children {
                let mut status = 1;
                libc::waitpid(child, &mut status, 0);
                assert_eq!(status, 0);
            }
        }
    });
    for place in shared_places() {
        place.worker().finish();
        assert_eq!(place.turns().len(), 30, "{}", place.share);
    }
}

#[test]
fn no_window_is_ever_over_while_eight_processes_snatch_at_two() {
    if_worker(|config| {
        let limiter = limiter(config, "2/100ms, 30/3s");
        loop {
            // A turn that is not waited for is timed closely from both sides.
            log_turn(|| limiter.try_acquire().unwrap());
            thread::sleep(ms(5));
        }
    });
    for place in shared_places() {
        let (_workers, started) = ([(); 8].map(|()| place.worker()), Instant::now());
        while place.turns().len() < 40 {
            assert!(started.elapsed() < AGES, "the workers are stuck");
            thread::sleep(ms(50));
        }
        let most = [100, 3000].map(|window| most_within(&place.turns(), ms(window)));
        assert!(most[0] <= 2 && most[1] <= 30, "{most:?} in {}", place.share);
    }
}
