//! One suite for both databases, and then what is particular to each.

#[path = "common/postgres.rs"]
mod postgres;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use veilmatch_kernels::Prg;
use veilmatch_node::store::{Backup, Entry, Position, PostgresSettings, Store};
use veilmatch_node::{Error, Result};

use self::postgres::{Server, certificates, holds};

struct Place<'a> {
    folder: TempDir,
    postgres: Option<(&'a Server, PostgresSettings)>,
}

impl<'a> Place<'a> {
    fn new(server: Option<&'a Server>, database: &str) -> Self {
        let postgres =
            server.map(|server| (server, toml::from_str(&server.database(database)).unwrap()));
        Self {
            folder: tempfile::tempdir().unwrap(),
            postgres,
        }
    }

    fn settings(&self) -> Option<&PostgresSettings> {
        self.postgres.as_ref().map(|(_, settings)| settings)
    }

    fn open_as(&self, owner: &str) -> Result<Store> {
        Store::open(self.folder.path(), self.settings(), owner)
    }

    fn open(&self) -> Store {
        self.open_as("tests").unwrap()
    }

    fn tamper(&self, sqlite: &str, postgres: &str) {
        match &self.postgres {
            Some((server, _)) => drop(server.sql("first", postgres)),
            None => rusqlite::Connection::open(self.folder.path().join("data.sqlite"))
                .unwrap()
                .execute_batch(sqlite)
                .unwrap(),
        }
    }
}

/// A process that one test starts would, for a moment, hold another test's lock on its folder.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn on_both(test: impl Fn(&Place<'_>)) {
    let _alone = alone();
    test(&Place::new(None, "first"));
    if let Some(server) = Server::on_loopback() {
        test(&Place::new(Some(&server), "first"));
    }
}

fn entry(key: &str, value: Option<&str>) -> Entry {
    Entry {
        space: 1,
        key: key.into(),
        value: value.map(|value| value.repeat(9000).as_bytes().into()),
    }
}

fn show(entries: &[Entry]) -> String {
    let shown = entries.iter().map(|entry| {
        format!(
            "{}={}",
            entry.key.escape_ascii(),
            entry
                .value
                .as_ref()
                .map_or(&b""[..], |value| &value[..5])
                .escape_ascii()
        )
    });
    shown.collect::<Vec<_>>().join(" ")
}

fn contents(store: &Store) -> Result<String> {
    let mut entries = Vec::new();
    store.read_spaces(0..256, |entry| {
        entries.push(entry);
        Ok(())
    })?;
    Ok(show(&entries))
}

fn step(count: u8) -> Position {
    (0..count).fold(Position::START, |position, tag| position.next(&[tag]))
}

/// Apples and berries in force, and cocoa prepared.
fn fill(place: &Place<'_>) {
    place
        .open()
        .prepare(
            step(1),
            &[
                entry("a", Some("acorn")),
                entry("b", Some("berry")),
                entry("a", Some("apple")),
            ],
        )
        .unwrap();
    place.open().commit().unwrap();
    place
        .open()
        .prepare(step(2), &[entry("a", None), entry("c", Some("cocoa"))])
        .unwrap();
    place.open().set_secret(b"sealing").unwrap();
}

#[test]
fn a_step_counts_only_once_committed() {
    on_both(|place| {
        fill(place);
        let mut store = place.open();
        let (position, prepared) = store.prepared().unwrap().unwrap();
        assert_eq!(
            (position, show(&prepared).as_str()),
            (step(2), "a= c=cocoa")
        );
        assert_eq!(contents(&store).unwrap(), "a=apple b=berry");
        store.abort().unwrap();
        assert!(store.prepared().unwrap().is_none() && store.commit().is_err());

        store.stage(step(2), &[entry("a", None)]).unwrap();
        store
            .prepare(step(2), &[entry("b", Some("basil"))])
            .unwrap();
        store.commit().unwrap();
        assert_eq!(
            (
                contents(&store).unwrap().as_str(),
                store.committed().unwrap()
            ),
            ("b=basil", step(2))
        );
        assert!(
            ["apple", "berry", "cocoa"]
                .iter()
                .all(|gone| !holds(place.folder.path(), gone.as_bytes()))
        );
        store.reset().unwrap();
        assert!(matches!(store.committed(), Err(Error::Corrupt(_))));
        store
            .prepare(step(7), &[])
            .and_then(|()| store.commit())
            .unwrap();
        assert_eq!(contents(&store).unwrap(), "");
        assert!(
            !holds(place.folder.path(), b"basil")
                && *store.secret().unwrap().unwrap() == *b"sealing"
        );
    });
}

#[test]
fn keys_are_ordered_as_bytes_within_their_space() {
    on_both(|place| {
        let mut store = place.open();
        let keys = ["", "a", "a\0", "ab", "b", "é"];
        let elsewhere = [0, 2, 255].map(|space| Entry {
            space,
            ..entry("a", Some("other"))
        });
        store
            .write(&[&keys.map(|key| entry(key, Some("value")))[..], &elsewhere].concat())
            .unwrap();
        assert_eq!(
            show(&store.range(1, b"a"..b"b").unwrap()),
            r"a=value a\x00=value ab=value"
        );
        assert_eq!(
            [1, 3].map(|space| store.last_key(space).unwrap()),
            [Some("é".into()), None]
        );
        assert!(
            store.get(255, b"a").unwrap().unwrap().starts_with(b"other")
                && store.get(1, b"aa").unwrap().is_none()
        );
    });
}

#[test]
fn another_owner_a_second_writer_damage_and_a_newer_format_are_refused() {
    on_both(|place| {
        let refusal = |owner| place.open_as(owner).err().unwrap().to_string();
        fill(place);
        let store = place.open();
        assert!(refusal("tests").contains("in use by another process"));
        place.tamper(
            "UPDATE entries SET value = zeroblob(45000)",
            "UPDATE veilmatch_values SET ciphertext = 'x' || ciphertext",
        );
        assert!(matches!(contents(&store), Err(Error::Corrupt(_))));
        drop(store);
        assert!(refusal("node 2").contains("the data of tests, not of node 2"));
        place.tamper(
            "PRAGMA user_version = 99",
            "INSERT INTO veilmatch_format VALUES (99)",
        );
        assert!(refusal("tests").contains("from a newer release"));
    });
}

#[test]
fn a_backup_restores_what_was_in_force_and_nothing_else_restores() {
    on_both(|place| {
        let elsewhere = tempfile::tempdir().unwrap();
        let [backup, empty] = ["backup", "empty"].map(|name| elsewhere.path().join(name));
        let restore = |file: &Path| {
            Backup::open(place.folder.path(), place.settings(), "tests", file)?.restore(b"another")
        };
        fill(place);
        place.open().back_up(&backup).unwrap();
        assert!(elsewhere.path().read_dir().unwrap().count() == 1 && !holds(&backup, b"sealing"));
        place.open().commit().unwrap();

        std::fs::write(&empty, "").unwrap();
        assert!(
            restore(&empty)
                .unwrap_err()
                .to_string()
                .contains("holds no data")
        );
        assert_eq!(contents(&place.open()).unwrap(), "b=berry c=cocoa");
        restore(&backup).unwrap();
        let store = place.open();
        assert_eq!(*store.secret().unwrap().unwrap(), *b"another");
        assert_eq!(
            (
                contents(&store).unwrap().as_str(),
                store.committed().unwrap()
            ),
            ("a=apple b=berry", step(1))
        );
    });
}

#[test]
fn a_store_moves_to_postgresql_and_back_with_its_open_step_and_secret() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let places = [None, Some(&server), None].map(|server| Place::new(server, "first"));
    fill(&places[0]);
    // What an interrupted move leaves behind.
    places[1]
        .open()
        .stage(step(1), &[entry("b", Some("stale"))])
        .unwrap();
    places
        .windows(2)
        .for_each(|pair| pair[0].open().move_to(&mut pair[1].open()).unwrap());
    assert!(
        places[0]
            .open()
            .move_to(&mut places[1].open())
            .unwrap_err()
            .to_string()
            .contains("holds data already")
    );

    let mut store = places[2].open();
    assert_eq!(contents(&store).unwrap(), "a=apple b=berry");
    store.commit().unwrap();
    assert_eq!(
        (
            contents(&store).unwrap().as_str(),
            store.committed().unwrap()
        ),
        ("b=berry c=cocoa", step(2))
    );
    assert_eq!(*store.secret().unwrap().unwrap(), *b"sealing");
}

#[test]
fn postgresql_keeps_nothing_of_a_deleted_entry_after_a_purge_and_a_checkpoint() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let place = Place::new(Some(&server), "first");
    server.sql("first", "ALTER ROLE veilmatch SET log_statement = 'all'");
    let mut store = place.open();
    let day = 24 * 3600;
    store.tidy(day).unwrap();
    store
        .write(&[
            entry("apple's key", Some("apple")),
            entry("b", Some("berry")),
        ])
        .unwrap();
    store.set_secret(b"the old secret").unwrap();
    let hex = server.sql(
        "first",
        "SELECT encode(cipher_key, 'hex') FROM veilmatch_entries ORDER BY key LIMIT 1",
    );
    let cipher_key = u128::from_str_radix(&hex[..32], 16).unwrap().to_be_bytes();
    server.sql("first", "ANALYZE");
    server.sql(
        "postgres",
        "BEGIN; CREATE TABLE elsewhere (); PREPARE TRANSACTION 'open'",
    );
    store.write(&[entry("apple's key", None)]).unwrap();
    store.set_secret(b"the new secret").unwrap();

    let remains = || {
        // The server does these by itself, within archive_timeout and checkpoint_timeout.
        ["VACUUM", "SELECT pg_switch_wal()", "CHECKPOINT"]
            .iter()
            .for_each(|statement| drop(server.sql("first", statement)));
        [
            &cipher_key[..],
            b"apple's key",
            b"the old secret",
            b"appleapple",
        ]
        .map(|bytes| holds(&server.path("data"), bytes))
    };
    store.tidy(2 * day - 100).unwrap();
    assert!(
        remains().contains(&true),
        "a plain vacuum was enough, so this test shows nothing"
    );
    store.tidy(2 * day).unwrap();
    assert!(
        remains().contains(&true),
        "the open transaction held nothing back, so this test shows nothing"
    );
    server.sql("postgres", "ROLLBACK PREPARED 'open'");
    store.tidy(2 * day + 60).unwrap();
    assert_eq!(
        (remains(), contents(&store).unwrap().as_str()),
        ([false; 4], "b=berry")
    );
    assert!(
        holds(&server.path("log"), b"veilmatch_entries")
            && !holds(&server.path("log"), hex.as_bytes())
    );
}

#[test]
fn a_postgresql_that_crashes_is_reached_again_and_one_that_is_unsafe_is_refused() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let place = Place::new(Some(&server), "first");
    fill(&place);
    let mut store = place.open();
    server.crash();
    assert!(matches!(store.commit(), Err(Error::Storage(_))));
    server.resume();
    store.commit().unwrap();
    let mut reader = Store::open_to_read(place.settings().unwrap(), "tests").unwrap();
    assert_eq!(contents(&reader).unwrap(), "b=berry c=cocoa");
    assert!(reader.write(&[entry("b", None)]).is_err());
    drop(store);

    for (setting, complaint) in [
        ("fsync = off", "fsync"),
        ("wal_recycle = on", "indefinitely"),
        ("archive_timeout = 0", "indefinitely"),
        ("ssl = off", "TLS"),
    ] {
        server.crash();
        std::fs::write(server.path("data/postgresql.auto.conf"), setting).unwrap();
        server.resume();
        assert!(
            place
                .open_as("tests")
                .err()
                .unwrap()
                .to_string()
                .contains(complaint),
            "{setting}"
        );
    }
    server.crash();
    std::fs::write(server.path("data/postgresql.auto.conf"), "").unwrap();
    server.resume();
    std::fs::write(server.path("ca.pem"), &certificates("127.0.0.1")[0]).unwrap();
    let refusal = place.open_as("tests").err().unwrap();
    assert!(
        matches!(&refusal, Error::Storage(cause) if cause.to_string().contains("certificate")),
        "{refusal}"
    );
    server.crash();
    assert!(matches!(place.open_as("tests"), Err(Error::Unavailable(_))));
}

#[test]
fn a_postgresql_that_is_recovering_is_only_unavailable() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let place = Place::new(Some(&server), "first");
    server.sql("postgres", "CHECKPOINT");
    server.crash();
    std::fs::write(server.path("data/standby.signal"), "").unwrap();
    server.resume();
    assert!(
        matches!(place.open_as("tests"), Err(Error::Unavailable(cause)) if cause.to_string().contains("recovering"))
    );
    server.sql("postgres", "SELECT pg_promote()");
    place.open();
}

#[test]
fn a_providers_url_opens_and_its_idle_timeout_does_not_free_the_writers_lock() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let mut place = Place::new(Some(&server), "first");
    let settings = &mut place.postgres.as_mut().unwrap().1;
    settings.url += "?sslmode=verify-full&sslrootcert=system";
    server.sql(
        "first",
        "ALTER ROLE veilmatch SET idle_session_timeout = '500ms'",
    );
    let mut store = place.open();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(
        place
            .open_as("tests")
            .err()
            .unwrap()
            .to_string()
            .contains("in use by another process")
    );
    store.write(&[entry("a", Some("apple"))]).unwrap();
}

/// Gives a store whose values are all `value` the form that version 1 had.
fn downgrade(server: &Server, value: &[u8]) {
    let pad = Prg::from_key(&[0x11; 16]).uniform::<u8>(value.len());
    let ciphertext: String = value
        .iter()
        .zip(&*pad)
        .map(|(byte, pad)| format!("{:02x}", byte ^ pad))
        .collect();
    let statements = format!(
        "UPDATE veilmatch_entries SET cipher_key = decode(repeat('11', 16), 'hex') WHERE value_id IS NOT NULL;
         UPDATE veilmatch_values SET ciphertext = decode('{ciphertext}', 'hex');
         DELETE FROM veilmatch_format WHERE version = 2"
    );
    server.sql("first", &statements);
}

#[test]
fn an_upgrade_of_postgresql_outlives_a_crash_and_hides_no_damage() {
    let _alone = alone();
    let Some(server) = Server::on_loopback() else {
        return;
    };
    let place = Place::new(Some(&server), "first");
    let apple = |space, key: &str| Entry {
        space,
        key: key.into(),
        value: Some(b"apple"[..].into()),
    };
    let entries: Vec<_> = (0..600)
        .map(|number| apple(1, &format!("{number:03}")))
        .collect();
    let mut store = place.open();
    store
        .write(&[&entries[..], &[apple(2, "damaged")]].concat())
        .unwrap();
    store
        .prepare(step(2), &[entry("000", None), apple(1, "001")])
        .unwrap();
    drop(store);
    downgrade(&server, b"apple");
    server.sql(
        "first",
        "UPDATE veilmatch_values SET ciphertext = 'lemon' FROM veilmatch_entries WHERE id = value_id AND space = 2;
         CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); RETURN NEW; END';
         CREATE TRIGGER die BEFORE INSERT ON veilmatch_entries FOR EACH ROW WHEN (NEW.key = '300')
            EXECUTE FUNCTION die()",
    );
    let read = || Store::open_to_read(place.settings().unwrap(), "tests");
    let resealed = || {
        server.sql(
            "first",
            "SELECT count(*) FROM veilmatch_entries WHERE length(cipher_key) = 32",
        )
    };
    assert!(read().is_err());
    assert!(place.open_as("tests").is_err());
    server.crash();
    server.resume();
    assert_eq!(resealed(), "256");
    assert!(read().err().unwrap().to_string().contains("upgrade"));

    server.sql("first", "DROP FUNCTION die CASCADE");
    let store = place.open();
    assert_eq!(resealed(), "602");
    assert_eq!(
        server.sql("first", "SELECT count(*) FROM veilmatch_values"),
        "602"
    );
    assert_eq!(
        show(&read().unwrap().range(1, b"0"..b"9").unwrap()),
        show(&entries)
    );
    assert_eq!(
        show(&store.prepared().unwrap().unwrap().1),
        "000= 001=apple"
    );
    assert!(matches!(store.get(2, b"damaged"), Err(Error::Corrupt(_))));
}
