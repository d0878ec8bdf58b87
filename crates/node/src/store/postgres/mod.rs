//! A store's tables in PostgreSQL.
//!
//! PostgreSQL does not overwrite a deleted row, and only rewriting a table is sure to get rid of
//! it. The values are far too large to rewrite, so each is encrypted under a key of its own, which
//! is in the small table of entries. A *purge* rewrites that.

mod cipher;
mod connect;
mod error;
mod purge;
mod schema;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use postgres::binary_copy::BinaryCopyInWriter;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, Transaction};
use veilmatch_kernels::{Prg, Secret};

use self::cipher::SealedValue;
use self::purge::Purge;
use super::error::Damage;
use super::settings::{Access, PostgresSettings};
use super::tables::{Selection, Tables, Visitor, Write};
use super::{COMMITTED, ERASED, Entry, PREPARED};
use crate::encoding::{decode, encode};
use crate::progress::Progress;
use crate::{Error, Result};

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
        schema::migrate(&mut client, access)?;
        Ok(Self {
            settings: settings.clone(),
            access,
            client: Some(client).into(),
            purge: None,
            looked: 0,
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let mut client = match self.client.take() {
            Some(client) => client,
            // To whoever is using the store, a server that has gone is a failure of storage.
            None => self
                .settings
                .connect(self.access)
                .map_err(|error| match error {
                    outage @ Error::Unavailable(_) => Error::storage(outage),
                    other => other,
                })?,
        };
        let outcome = work(&mut client)?;
        self.client.replace(Some(client));
        Ok(outcome)
    }
}

/// An entry as the tables hold it.
struct StoredRow {
    space: i16,
    key: Vec<u8>,
    step: i64,
    /// Of the plain value.
    checksum: Vec<u8>,
    value: Option<SealedValue>,
}

/// Rows go by COPY, since the server may write a statement's parameters to its text log.
fn copy_to<'a>(
    transaction: &'a mut Transaction<'_>,
    table: &str,
    types: &[Type],
) -> Result<BinaryCopyInWriter<'a>> {
    Ok(BinaryCopyInWriter::new(
        transaction.copy_in(&format!("COPY {table} FROM STDIN BINARY"))?,
        types,
    ))
}

fn insert(transaction: &mut Transaction<'_>, step: u64, entries: &[Entry]) -> Result<u64> {
    let latest: BTreeMap<_, _> = entries
        .iter()
        .map(|entry| ((entry.space, &entry.key), entry))
        .collect();
    let mut rng = Prg::from_os();
    let mut rows = Vec::new();
    for entry in latest.values() {
        rows.push(StoredRow {
            space: entry.space.into(),
            key: entry.key.clone(),
            step: step.cast_signed(),
            checksum: entry.checksum(step).to_vec(),
            value: entry
                .value
                .as_ref()
                .map(|value| SealedValue::new(value, &mut rng)),
        });
    }
    insert_rows(transaction, &rows)
}

fn insert_rows(transaction: &mut Transaction<'_>, rows: &[StoredRow]) -> Result<u64> {
    let mut values = copy_to(transaction, "veilmatch_values", &[Type::BYTEA, Type::BYTEA])?;
    for value in rows.iter().filter_map(|row| row.value.as_ref()) {
        values.write(&[&value.id(), &value.ciphertext])?;
    }
    values.finish()?;
    let types = [
        Type::INT2,
        Type::BYTEA,
        Type::INT8,
        Type::BYTEA,
        Type::BYTEA,
        Type::BYTEA,
    ];
    let mut places = copy_to(transaction, "veilmatch_entries", &types)?;
    for row in rows {
        let cipher_key = row.value.as_ref().map(|value| &value.key[..]);
        let value_id = row.value.as_ref().map(SealedValue::id);
        places.write(&[
            &row.space,
            &row.key,
            &row.step,
            &row.checksum,
            &cipher_key,
            &value_id,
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
    let removed = transaction.execute_typed(
        "DELETE FROM veilmatch_facts WHERE name = $1",
        &[(&name, Type::TEXT)],
    )?;
    let Some(value) = value else {
        return Ok(removed);
    };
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
            let mut rows =
                client.query_raw(&select, parameters.iter().map(|parameter| &**parameter))?;
            while let Some(row) = rows.next()? {
                let cipher_key: Option<&[u8]> = row.try_get(4)?;
                let ciphertext: Option<&[u8]> = row.try_get(5)?;
                let value = match cipher_key {
                    Some(key) => Some(
                        cipher::open(key, ciphertext.unwrap_or_default())
                            .ok_or(Damage::Checksum)?,
                    ),
                    None => None,
                };
                let entry = Entry {
                    space: row.try_get::<_, i16>(0)? as u8,
                    key: row.try_get(1)?,
                    value,
                };
                visit(
                    entry,
                    row.try_get::<_, i64>(2)?.cast_unsigned(),
                    row.try_get(3)?,
                )?;
            }
            Ok(())
        })
    }

    fn last_key(&self, space: u8) -> Result<Option<Vec<u8>>> {
        self.with(|client| {
            let select =
                "SELECT key FROM veilmatch_entries WHERE space = $1 ORDER BY key DESC LIMIT 1";
            Ok(client
                .query_opt(select, &[&i16::from(space)])?
                .map(|row| row.try_get(0))
                .transpose()?)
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
                    Write::DropAfter(step) => delete(
                        &mut transaction,
                        "SELECT ctid FROM veilmatch_entries WHERE step > $1",
                        *step,
                    ),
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
        let purged: u64 = match self.fact(PURGED)? {
            Some(bytes) => decode(&bytes)?,
            None => 0,
        };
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
