//! The machine's store, when its files are tampered with.

use std::fs;
use std::path::{Path, PathBuf};

use paceline::{ErrorKind, Limiter};
use paceline_mock::Server;

use super::{AGES, HOUR, Place, drain, eventually, held_for};

fn files(place: &Place) -> Vec<PathBuf> {
    fs::read_dir(place.folder.path().join("budgets")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn resize(path: &Path, length: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

const HARMS: [fn(&Path); 6] = [
    |path| fs::remove_file(path).unwrap(),
    |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    |path| resize(path, 0),
    |path| resize(path, 100),
    |path| resize(path, 5000),
    |path| fs::write(path, vec![0xb7; 40_000]).unwrap(),
];

#[cfg(unix)]
#[tokio::test]
async fn a_file_harmed_while_in_use_is_rebuilt_with_its_sends_and_its_hold() {
    for harm in HARMS {
        let place = Place::file();
        let open = || place.limiter("3/day").burst(3).build().unwrap();
        let user = open();
        assert_eq!(drain(&user).await, 3);
        user.hold(HOUR).await.unwrap();
        harm(&files(&place)[0]);

        eventually(async || held_for(&user).await > HOUR - AGES && held_for(&open()).await > HOUR - AGES)
            .await;
        open().release().await.unwrap();
        assert_eq!((held_for(&user).await.as_secs(), drain(&open()).await), (0, 0));
    }
}

#[tokio::test]
async fn a_file_harmed_while_nobody_uses_it_works_again() {
    for harm in HARMS {
        let place = Place::file();
        let open = || place.limiter("3/day").burst(3).build().unwrap();
        assert!(open().try_acquire().await.unwrap());
        harm(&files(&place)[0]);
        assert!(matches!(drain(&open()).await, 2 | 3));
        assert_eq!((drain(&open()).await, files(&place).len()), (0, 1));
    }
}

#[tokio::test]
async fn state_files_hold_no_credential() {
    let (place, server) = (Place::file(), Server::start());
    let client = place.client().budget("none").split_by_header("x-tenant").build().unwrap();
    let url = server.url("/SECRET?key=SECRET").replace("://", "://user:SECRET@");
    client.get(url).header("x-api-key", "SECRET").header("x-tenant", "SECRET").send().await.unwrap();
    assert_eq!(files(&place).len(), 2);
    for path in files(&place) {
        let everything = format!("{path:?}{}", String::from_utf8_lossy(&fs::read(&path).unwrap()));
        assert!(!everything.to_uppercase().contains("SECRET"));
    }
}

#[test]
fn a_state_dir_that_cannot_be_made_is_named_with_the_way_out() {
    let place = Place::file();
    let file = place.folder.path().join("a-file");
    fs::write(&file, "").unwrap();
    let error = Limiter::builder("a").share("machine").state_dir(file.join("below")).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains("a-file") && error.message().contains("PACELINE_STATE_DIR"), "{error}");
}
