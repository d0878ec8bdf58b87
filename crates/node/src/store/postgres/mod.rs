//! A store's tables in PostgreSQL.
//!
//! PostgreSQL does not overwrite a deleted row, and only rewriting a table is sure to get rid of
//! it. The values are far too large to rewrite, so each is encrypted under a key of its own, which
//! is in the small table of entries. A *purge* rewrites that.

mod connect;
mod purge;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use postgres::binary_copy::BinaryCopyInWriter;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, Transaction};
use veilmatch_kernels::{Backend, Prg, Secret};

pub(super) use self::connect::Access;
pub use self::connect::PostgresSettings;
use self::purge::Purge;
use super::tables::{Selection, Tables, Visitor, Write, pending};
use super::{COMMITTED, ERASED, Entry, PREPARED};
use crate::encoding::{decode, digest, encode};
use crate::progress::Progress;
use crate::{Error, Result};

/// Each takes the schema from the version that is its index to the next. The planner's statistics
/// would keep samples of the columns that they are turned off for.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE veilmatch_facts (name text PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE veilmatch_entries (
        space smallint, key bytea, step bigint, checksum bytea NOT NULL, cipher_key bytea, value_id bytea,
        PRIMARY KEY (space, key, step)
    );
    CREATE INDEX ON veilmatch_entries (step);
    CREATE TABLE veilmatch_values (id bytea PRIMARY KEY, ciphertext bytea NOT NULL);
    ALTER TABLE veilmatch_facts ALTER value SET STATISTICS 0;
    ALTER TABLE veilmatch_entries
        ALTER key SET STATISTICS 0, ALTER checksum SET STATISTICS 0, ALTER cipher_key SET STATISTICS 0;
    ALTER TABLE veilmatch_values ALTER ciphertext SET STATISTICS 0, ALTER ciphertext SET STORAGE EXTERNAL;
"];

const SECRET: &str = "secret";
const PURGED: &str = "purged";
/// Seconds between looks at whether a purge is due, or can now be done.
const PURGE_POLL: u64 = 60;

pub(super) struct Postgres {
    settings: PostgresSettings,
    access: Access,
    /// None after a failure, so that the next use connects afresh.
    client: RefCell<Option<Client>>,
    /// A purge that is being held up.
    purge: Option<Purge>,
    /// When it was last looked into whether one is due.
    looked: u64,
}

impl Postgres {
    pub fn open(settings: &PostgresSettings, access: Access) -> Result<Self> {
        let mut client = settings.connect(access)?;
        let mut transaction = client.transaction()?;
        if access == Access::Write {
            transaction
                .batch_execute("CREATE TABLE IF NOT EXISTS veilmatch_format (version integer NOT NULL)")?;
        }
        let version: i32 = transaction
            .query_one("SELECT coalesce(max(version), 0) FROM veilmatch_format", &[])?
            .try_get(0)?;
        for (migration, reached) in pending(MIGRATIONS, version.cast_unsigned())? {
            transaction.batch_execute(migration)?;
            transaction.execute("INSERT INTO veilmatch_format VALUES ($1)", &[&reached.cast_signed()])?;
        }
        transaction.commit()?;
        Ok(Self { settings: settings.clone(), access, client: Some(client).into(), purge: None, looked: 0 })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let mut client = match self.client.take() {
            Some(client) => client,
            // To whoever is using the store, a server that has gone is a failure of storage.
            None => self.settings.connect(self.access).map_err(|error| match error {
                Error::Unavailable(cause) => Error::Storage(cause),
                other => other,
            })?,
        };
        let outcome = work(&mut client)?;
        self.client.replace(Some(client));
        Ok(outcome)
    }
}

/// AES-128 in counter mode. The entry's checksum covers the plain value.
fn encipher(key: &[u8; 16], text: &[u8]) -> Secret<u8> {
    let mut pad = Prg::from_key(key).uniform::<u8>(text.len());
    Backend::best().update(&mut pad, text, |pad, byte| pad ^ byte);
    pad
}

/// Rows go by COPY, since the server may write a statement's parameters to its text log.
fn copy_to<'a>(
    transaction: &'a mut Transaction<'_>,
    table: &str,
    types: &[Type],
) -> Result<BinaryCopyInWriter<'a>> {
    Ok(BinaryCopyInWriter::new(transaction.copy_in(&format!("COPY {table} FROM STDIN BINARY"))?, types))
}

fn insert(transaction: &mut Transaction<'_>, step: u64, entries: &[Entry]) -> Result<u64> {
    let latest: BTreeMap<_, _> = entries.iter().map(|entry| ((entry.space, &entry.key), entry)).collect();
    let cipher_keys = Prg::from_os().uniform::<[u8; 16]>(latest.len());
    let rows = || {
        latest
            .values()
            .zip(cipher_keys.iter())
            .map(|(entry, key)| (entry, key, digest("veilmatch stored value 1", &[key])))
    };

    let mut values = copy_to(transaction, "veilmatch_values", &[Type::BYTEA, Type::BYTEA])?;
    for (entry, key, id) in rows() {
        entry.value.iter().try_for_each(|value| values.write(&[&&id[..16], &&*encipher(key, value)]))?;
    }
    values.finish()?;
    let types = [Type::INT2, Type::BYTEA, Type::INT8, Type::BYTEA, Type::BYTEA, Type::BYTEA];
    let mut places = copy_to(transaction, "veilmatch_entries", &types)?;
    for (entry, key, id) in rows() {
        let [key, id] = [&key[..], &id[..16]].map(|bytes| entry.value.as_ref().map(|_| bytes));
        places.write(&[
            &i16::from(entry.space),
            &entry.key,
            &step.cast_signed(),
            &&entry.checksum(step)[..],
            &key,
            &id,
        ])?;
    }
    Ok(places.finish()?)
}

/// Deletes the entries whose places `chosen` selects for a step, with their values.
fn delete(transaction: &mut Transaction<'_>, chosen: &str, step: u64) -> Result<u64> {
    let statement = format!(
        "WITH gone AS (DELETE FROM veilmatch_entries WHERE ctid = ANY (ARRAY({chosen})) RETURNING value_id)
         DELETE FROM veilmatch_values WHERE id = ANY (ARRAY(SELECT value_id FROM gone))"
    );
    Ok(transaction.execute_typed(&statement, &[(&step.cast_signed(), Type::INT8)])?)
}

fn set_fact(transaction: &mut Transaction<'_>, name: &str, value: Option<&[u8]>) -> Result<u64> {
    let removed =
        transaction.execute_typed("DELETE FROM veilmatch_facts WHERE name = $1", &[(&name, Type::TEXT)])?;
    let Some(value) = value else { return Ok(removed) };
    let mut facts = copy_to(transaction, "veilmatch_facts", &[Type::TEXT, Type::BYTEA])?;
    facts.write(&[&name, &value])?;
    Ok(facts.finish()?)
}

impl Tables for Postgres {
    fn fact(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.with(|client| {
            let row = client.query_typed_opt(
                "SELECT value FROM veilmatch_facts WHERE name = $1",
                &[(&name, Type::TEXT)],
            )?;
            Ok(row.map(|row| row.try_get(0)).transpose()?)
        })
    }

    fn read(&self, selection: Selection<'_>, visit: &mut Visitor<'_>) -> Result<()> {
        let (filter, parameters): (_, Vec<Box<dyn ToSql + Sync>>) = match selection {
            Selection::Spaces(step, spaces) => (
                "step <= $1 AND space >= $2 AND space < $3 ORDER BY space, key",
                vec![
                    Box::new(step.cast_signed()),
                    Box::new(spaces.start.cast_signed()),
                    Box::new(spaces.end.cast_signed()),
                ],
            ),
            Selection::Keys(step, space, keys) => (
                "step <= $1 AND space = $2 AND key >= $3 AND key < $4 ORDER BY key",
                vec![
                    Box::new(step.cast_signed()),
                    Box::new(i16::from(space)),
                    Box::new(keys.start),
                    Box::new(keys.end),
                ],
            ),
            Selection::After(step) => ("step > $1", vec![Box::new(step.cast_signed())]),
        };
        let select = format!(
            "SELECT space, key, step, checksum, cipher_key, (SELECT ciphertext FROM veilmatch_values WHERE id = value_id)
             FROM veilmatch_entries WHERE {filter}"
        );
        self.with(|client| {
            let mut rows = client.query_raw(&select, parameters.iter().map(|parameter| &**parameter))?;
            while let Some(row) = rows.next()? {
                // Anything amiss here fails the checksum.
                let cipher_key = row.try_get::<_, Option<&[u8]>>(4)?.and_then(<[u8]>::first_chunk);
                let value =
                    cipher_key.zip(row.try_get(5)?).map(|(key, ciphertext)| encipher(key, ciphertext));
                let entry = Entry { space: row.try_get::<_, i16>(0)? as u8, key: row.try_get(1)?, value };
                visit(entry, row.try_get::<_, i64>(2)?.cast_unsigned(), row.try_get(3)?)?;
            }
            Ok(())
        })
    }

    fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>> {
        self.with(|client| {
            let select = "SELECT key FROM veilmatch_entries WHERE space = $1 ORDER BY key DESC LIMIT 1";
            Ok(client.query_opt(select, &[&i16::from(space)])?.map(|row| row.try_get(0)).transpose()?)
        })
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<()> {
        // OFFSET keeps this a look-up for each new row, whatever the planner believes of the table.
        let superseded = "SELECT old.ctid FROM veilmatch_entries AS new, LATERAL (
                SELECT ctid FROM veilmatch_entries WHERE (space, key) = (new.space, new.key)
                AND (step < $1 OR value_id IS NULL) OFFSET 0
            ) AS old WHERE new.step = $1";
        self.with(|client| {
            let mut transaction = client.transaction()?;
            for write in writes {
                match write {
                    Write::Insert(step, entries) => insert(&mut transaction, *step, entries),
                    Write::Supersede(step) => delete(&mut transaction, superseded, *step),
                    Write::DropAfter(step) => {
                        delete(&mut transaction, "SELECT ctid FROM veilmatch_entries WHERE step > $1", *step)
                    }
                    Write::Fact(name, value) => set_fact(&mut transaction, name, value.as_deref()),
                }?;
            }
            Ok(transaction.commit()?)
        })
    }

    fn reset(&mut self) -> Result<()> {
        let erase = format!(
            "TRUNCATE veilmatch_entries, veilmatch_values;
             DELETE FROM veilmatch_facts WHERE name IN ('{COMMITTED}', '{PREPARED}', '{ERASED}');
             INSERT INTO veilmatch_facts VALUES ('{ERASED}', '')"
        );
        self.with(|client| Ok(client.batch_execute(&erase)?))
    }

    fn secret(&self) -> Result<Option<Secret<u8>>> {
        Ok(self.fact(SECRET)?.map(Secret::from))
    }

    fn set_secret(&mut self, secret: &[u8]) -> Result<()> {
        self.with(|client| {
            let mut transaction = client.transaction()?;
            set_fact(&mut transaction, SECRET, Some(secret))?;
            Ok(transaction.commit()?)
        })
    }

    fn tidy(&mut self, now: u64, progress: &Progress) -> Result<()> {
        if self.looked.abs_diff(now) < PURGE_POLL {
            return Ok(());
        }
        self.looked = now;
        let purged: u64 = self.fact(PURGED)?.map(|bytes| decode(&bytes)).transpose()?.unwrap_or(0);
        if purged.abs_diff(now) < 3600 * u64::from(self.settings.purge_hours.get()) {
            return Ok(());
        }
        let purge = match self.purge.take() {
            Some(held_up) => held_up,
            None => self.with(|client| Purge::new(client, now))?,
        };
        match self.with(|client| purge.attempt(client, &self.settings, progress))? {
            None => self.write(&[Write::Fact(PURGED, Some(encode(&purge.due)))]),
            Some(obstacle) => {
                tracing::warn!(
                    obstacle,
                    seconds = now.abs_diff(purge.due),
                    "the purge of deleted data is overdue"
                );
                self.purge = Some(purge);
                Ok(())
            }
        }
    }

    fn file(&self) -> Option<&Path> {
        None
    }
}
