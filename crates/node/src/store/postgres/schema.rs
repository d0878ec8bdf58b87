//! The tables, and bringing those of an earlier release up to date.
//!
//! Version 1 encrypted values in counter mode, under keys of 16 bytes. Version 2 seals them, under keys
//! of 32. The version is raised first, which keeps the earlier release out, and the values follow a
//! piece at a time. A row's key says which it is, so after a crash the rest is simply done.

use postgres::{Client, GenericClient, Row};
use veilmatch_kernels::Prg;

use super::cipher::SealedValue;
use super::error::PostgresError;
use super::{Access, StoredRow, insert_rows};
use crate::store::tables::pending;
use crate::{Error, Result};

/// Each takes the schema from the version that is its index to the next. The planner's statistics
/// would keep samples of the columns that they are turned off for.
const MIGRATIONS: &[&str] = &[
    "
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
",
    "INSERT INTO veilmatch_facts VALUES ('resealing', '')",
];

/// How many values are in memory, and in one transaction.
const PIECE_ROWS: i64 = 256;

/// A row's space, key and step.
type Place = (i16, Vec<u8>, i64);

/// A writer brings the database up to date, and a reader fails until that is done.
pub(super) fn migrate(client: &mut Client, access: Access) -> Result<()> {
    let mut transaction = client.transaction()?;
    if access == Access::Write {
        transaction.batch_execute(
            "CREATE TABLE IF NOT EXISTS veilmatch_format (version integer NOT NULL)",
        )?;
    }
    let row = transaction.query_one(
        "SELECT coalesce(max(version), 0) FROM veilmatch_format",
        &[],
    )?;
    let version: i32 = row.try_get(0)?;
    let mut migrations = pending(MIGRATIONS, version.cast_unsigned())?.peekable();
    if access == Access::Read && (migrations.peek().is_some() || is_resealing(&mut transaction)?) {
        return Err(Error::storage(PostgresError::NotUpgraded));
    }
    for (migration, reached) in migrations {
        transaction.batch_execute(migration)?;
        transaction.execute(
            "INSERT INTO veilmatch_format VALUES ($1)",
            &[&reached.cast_signed()],
        )?;
    }
    transaction.commit()?;
    if access == Access::Write && is_resealing(client)? {
        reseal(client)?;
    }
    Ok(())
}

fn is_resealing(client: &mut impl GenericClient) -> Result<bool> {
    let select = "SELECT EXISTS (SELECT FROM veilmatch_facts WHERE name = 'resealing')";
    Ok(client.query_one(select, &[])?.try_get(0)?)
}

fn reseal(client: &mut Client) -> Result<()> {
    let mut after: Place = (-1, Vec::new(), 0);
    for piece in 0u64.. {
        let Some(last) = reseal_piece(client, &after)? else {
            break;
        };
        after = last;
        if piece % 100 == 0 {
            tracing::info!(piece, "upgrading the database");
        }
    }
    Ok(client.batch_execute("DELETE FROM veilmatch_facts WHERE name = 'resealing'")?)
}

/// Replaces the next rows of version 1, and gives the last one's place.
fn reseal_piece(client: &mut Client, (space, key, step): &Place) -> Result<Option<Place>> {
    let take = "WITH entries AS (
            DELETE FROM veilmatch_entries WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM veilmatch_entries WHERE (space, key, step) > ($1, $2, $3)
                AND length(cipher_key) = 16 ORDER BY space, key, step LIMIT $4
            )) RETURNING *
        ), contents AS (
            DELETE FROM veilmatch_values WHERE id = ANY (ARRAY(SELECT value_id FROM entries)) RETURNING *
        )
        SELECT space, key, step, checksum, cipher_key, ciphertext
        FROM entries LEFT JOIN contents ON id = value_id ORDER BY space, key, step";
    let mut transaction = client.transaction()?;
    let mut rng = Prg::from_os();
    let mut rows = Vec::new();
    for row in transaction.query(take, &[space, key, step, &PIECE_ROWS])? {
        rows.push(resealed(&row, &mut rng)?);
    }
    insert_rows(&mut transaction, &rows)?;
    transaction.commit()?;
    Ok(rows.pop().map(|last| (last.space, last.key, last.step)))
}

/// The checksum is kept, so a value that was damaged or missing still fails it.
fn resealed(row: &Row, rng: &mut Prg) -> Result<StoredRow> {
    let key: &[u8] = row.try_get(4)?;
    let key = key
        .first_chunk()
        .expect("the query chose keys of this length");
    let ciphertext: Option<&[u8]> = row.try_get(5)?;
    let ciphertext = ciphertext.unwrap_or_default();
    let mut value = Prg::from_key(key).uniform::<u8>(ciphertext.len());
    for (pad, byte) in value.iter_mut().zip(ciphertext) {
        *pad ^= byte;
    }
    Ok(StoredRow {
        space: row.try_get(0)?,
        key: row.try_get(1)?,
        step: row.try_get(2)?,
        checksum: row.try_get(3)?,
        value: Some(SealedValue::new(&value, rng)),
    })
}
