//! What every store promises.

use std::time::Instant;

use futures_util::future::join_all;
use paceline::{Cost, ErrorKind, HoldCause, LimiterBuilder};
use paceline_mock::{Answer, Server};

use super::{AGES, HOUR, Place, drain, eventually, held_for};
use crate::support::ms;

macro_rules! contract {
    ($($promise:ident),* $(,)?) => {$(
        mod $promise {
            #[tokio::test]
            async fn in_memory() {
                super::$promise(&super::Place::memory()).await;
            }

            #[tokio::test]
            async fn in_files() {
                super::$promise(&super::Place::file()).await;
            }

            #[cfg(feature = "redis")]
            #[tokio::test]
            async fn in_redis() {
                super::$promise(&super::Place::redis()).await;
            }
        }
    )*};
}

contract!(
    racing_threads_get_exactly_the_allowance,
    each_client_obeys_its_own_limit_against_everyones_sends,
    spacing_is_shared,
    a_cost_is_taken_whole_or_not_at_all,
    a_hold_binds_later_clients_and_a_shorter_one_does_not_replace_it,
    a_servers_wait_binds_another_client_but_not_another_host,
    a_spent_credential_blocks_only_itself_and_is_released_with_its_host,
    release_keeps_the_count_and_reset_forgets_it,
    the_in_flight_cap_is_shared_and_a_cancelled_request_frees_its_place,
    an_unread_stream_stays_in_flight_until_it_is_dropped,
    a_name_is_kept_whatever_it_holds,
);

async fn racing_threads_get_exactly_the_allowance(place: &Place) {
    let limiters = [(); 4].map(|()| place.limiter("200/day").burst(200).build().unwrap());
    let racers = limiters.iter().cycle().take(32).cloned().map(|limiter| {
        std::thread::spawn(move || {
            let limiter = paceline::blocking::Limiter::from(limiter);
            std::iter::repeat_with(|| limiter.try_acquire().unwrap()).take_while(|taken| *taken).count()
        })
    });
    let racers: Vec<_> = racers.collect();
    assert_eq!(racers.into_iter().map(|racer| racer.join().unwrap()).sum::<usize>(), 200);
    assert_eq!(limiters[0].state().await.unwrap().sent, 200);
}

async fn each_client_obeys_its_own_limit_against_everyones_sends(place: &Place) {
    let [strict, lax] =
        ["3/day", "5/day"].map(|rate| place.limiter(&format!("1000000/s, {rate}")).build().unwrap());
    for limiter in [&lax, &strict, &lax] {
        limiter.acquire().await.unwrap();
    }
    assert_eq!(strict.acquire_timeout(HOUR).await.unwrap_err().kind(), ErrorKind::RateLimited);
    for _ in 0..2 {
        eventually(async || lax.acquire_timeout(HOUR).await.is_ok()).await;
    }
    assert!(lax.acquire_timeout(HOUR).await.unwrap_err().retry_after().unwrap() > 23 * HOUR);
}

async fn spacing_is_shared(place: &Place) {
    let limiters = [(); 3].map(|()| place.limiter("20/s").build().unwrap());
    let started = Instant::now();
    let turns = join_all(limiters.iter().cycle().take(12).map(|limiter| limiter.acquire())).await;
    assert!(turns.iter().all(Result::is_ok), "{turns:?}");
    assert!(started.elapsed() >= ms(550), "{:?}", started.elapsed());
}

async fn a_cost_is_taken_whole_or_not_at_all(place: &Place) {
    let [one, other] = [(); 2].map(|()| place.limiter("1000 tokens/day").build().unwrap());
    let tokens = |amount| Cost::ONE.with("tokens".parse().unwrap(), amount);
    one.acquire_with(&tokens(800), None).await.unwrap();
    assert!(!other.try_acquire_with(&tokens(201)).await.unwrap());
    other.acquire_with(&tokens(200), Some(AGES)).await.unwrap();
    assert!(!one.try_acquire_with(&tokens(1)).await.unwrap());
}

async fn a_hold_binds_later_clients_and_a_shorter_one_does_not_replace_it(place: &Place) {
    place.limiter("off").build().unwrap().hold(HOUR).await.unwrap();
    let later = place.limiter("off").build().unwrap();
    later.hold(ms(1)).await.unwrap();
    assert!(held_for(&later).await > HOUR - AGES);
    let error = later.acquire_timeout(AGES).await.unwrap_err();
    assert!(error.held_until().is_some(), "{error}");
    assert!(error.to_string().contains(&format!("`paceline release {}`", place.name())), "{error}");
}

async fn a_servers_wait_binds_another_client_but_not_another_host(place: &Place) {
    let (server, other_host) =
        (Server::builder().script([Answer::retry_after(3000)]).start(), Server::start());
    let [first, second] = [(); 2].map(|()| place.client().budget("none").rate("off").build().unwrap());
    assert_eq!(first.get(server.url("/")).send().await.unwrap_err().kind(), ErrorKind::RateLimited);
    eventually(async || second.state(server.url("/")).await.unwrap().hold.is_some()).await;
    assert!(second.get(server.url("/")).send().await.unwrap_err().held_until().is_some());
    second.get(other_host.url("/")).send().await.unwrap();
    assert_eq!(server.count(), 1);
    place.budgets().release(Some(&server.url("/"))).await.unwrap();
    first.get(server.url("/")).send().await.unwrap();
}

async fn a_spent_credential_blocks_only_itself_and_is_released_with_its_host(place: &Place) {
    let server = Server::builder().script([Answer::retry_after(3000), Answer::retry_after(3000)]).start();
    let client = place.client().rate("off").split_by_path("/search").build().unwrap();
    let get = async |path, key| client.get(server.url(path)).header("x-api-key", key).send().await;
    let (budgets, name) = (place.budgets(), place.name());
    assert!(get("/", "SECRET").await.is_err() && get("/search", "SECRET").await.is_err());
    get("/", "another").await.unwrap();
    let held = async || {
        let all = budgets.list(Some(&name)).await.unwrap();
        assert!(!format!("{all:?}").contains("SECRET"));
        let is_held =
            |budget: &&paceline::BudgetStatus| matches!(budget.state.hold, Some((_, HoldCause::Server)));
        all.iter().filter(is_held).map(|budget| budget.name.to_string()).collect::<Vec<_>>()
    };
    eventually(async || held().await == [name.clone(), format!("{name}/search")]).await;

    budgets.release(Some(&name)).await.unwrap();
    assert!(get("/", "SECRET").await.is_ok() && get("/search", "SECRET").await.is_ok());
    budgets.hold(&name, HOUR).await.unwrap();
    eventually(async || get("/search", "another").await.is_err()).await;
    assert!(get("/", "new").await.unwrap_err().held_until().is_some());
}

async fn release_keeps_the_count_and_reset_forgets_it(place: &Place) {
    let limiter = place.limiter("3/day").burst(3).build().unwrap();
    let (budgets, name) = (place.budgets(), place.name());
    let neighbour = LimiterBuilder::from_config(format!("{name}x"), place.config()).build().unwrap();
    neighbour.hold(HOUR).await.unwrap();
    assert!(limiter.try_acquire().await.unwrap() && limiter.try_acquire().await.unwrap());
    budgets.hold(&name, HOUR).await.unwrap();
    assert_eq!(drain(&limiter).await, 0);
    budgets.release(Some(&name)).await.unwrap();
    assert_eq!(drain(&limiter).await, 1);
    budgets.reset(Some(&name)).await.unwrap();
    assert_eq!(drain(&limiter).await, 3);
    assert!(held_for(&neighbour).await > HOUR - AGES);
}

async fn the_in_flight_cap_is_shared_and_a_cancelled_request_frees_its_place(place: &Place) {
    let server = Server::builder().script([Answer::stall()]).latency(ms(20)).start();
    let clients = [(); 3].map(|()| place.client().rate("off").concurrency(2).build().unwrap());
    let (stalled, url) = (clients[0].clone(), server.url("/"));
    let stalled = tokio::spawn(async move { stalled.get(url).timeout(HOUR).send().await });
    server.arrived(1).await;
    let replies =
        join_all(clients.iter().cycle().take(15).map(|client| client.get(server.url("/")).send())).await;
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    assert_eq!(server.most_open(), 2);
    stalled.abort();
    eventually(async || clients[1].state(server.url("/")).await.unwrap().in_flight == 0).await;
}

async fn an_unread_stream_stays_in_flight_until_it_is_dropped(place: &Place) {
    let server = Server::builder().always(Answer::text("0123456789").stall_midway()).start();
    let [reader, other] = [(); 2].map(|()| place.client().rate("off").build().unwrap());
    let in_flight = async || other.state(server.url("/")).await.unwrap().in_flight;
    let unread = reader.get(server.url("/")).stream().await.unwrap();
    // Longer than a lease, and with the runtime stopped, as a blocking caller's is.
    std::thread::sleep(ms(4100));
    eventually(async || in_flight().await == 1).await;
    drop(unread);
    eventually(async || in_flight().await == 0).await;
}

async fn a_name_is_kept_whatever_it_holds(place: &Place) {
    let name = format!("../{{a}}:}}:*[é]\\ {}", place.name());
    LimiterBuilder::from_config(&name, place.config()).build().unwrap().hold(HOUR).await.unwrap();
    let all = place.budgets().list(None).await.unwrap();
    assert!(all.iter().any(|budget| *budget.name == name && budget.state.hold.is_some()), "{all:?}");
}
