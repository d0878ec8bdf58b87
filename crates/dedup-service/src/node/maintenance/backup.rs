//! Backups, which all three nodes write or none does.
//!
//! A node's file has a hidden name until the step that records the backup is committed.

use std::path::PathBuf;

use veilmatch_node::files::{self, UNFINISHED};
use veilmatch_node::store::Store;
use veilmatch_node::{Problem, Result};

use crate::node::Shared;
use crate::node::peers::Peers;
use crate::node::replication::Exchange;
use crate::node::state::Calendar;
use crate::node::state::replica::NodeReplica;
use crate::operation::Status;
use crate::problem::ProblemKind;
use crate::reply::Reply;

fn folder(shared: &Shared) -> PathBuf {
    shared.data.join("backups")
}

/// Writes this node's file and, if the others wrote theirs, notes its name in the calendar.
pub(crate) fn write(
    shared: &Shared,
    peers: &Peers,
    replica: &NodeReplica,
    calendar: &mut Calendar,
) -> Result<Reply> {
    let folder = folder(shared);
    let step = replica.state.public.calendar()?.step;
    let name = format!("epoch-{}-step-{step}.sqlite", calendar.epoch);
    let write = || {
        files::create_folder(&folder)?;
        replica
            .store
            .back_up(&folder.join(format!("{UNFINISHED}{name}")))
    };
    let outcome = write();
    if let Err(error) = &outcome {
        tracing::error!(cause = %error, "the backup failed");
    }
    let written = peers.exchange(outcome.is_ok());
    if !matches!(written, Ok([true, true, true])) {
        // The folder may be what failed.
        files::remove_unfinished(&folder).ok();
    }
    if let Some(index) = written?.iter().position(|is_written| !is_written) {
        let reason = format!(
            "node {} could not write its backup, so none is kept; its log says why",
            index + 1
        );
        return Ok(Reply::because(Status::Refused, reason));
    }
    calendar.backup = Some(name.clone());
    Ok(Reply::because(Status::Done, name))
}

/// Names the file of the backup that was last committed, and removes that of any that was not.
pub(crate) fn settle(shared: &Shared, replica: &NodeReplica) -> Result<()> {
    let folder = folder(shared);
    if !folder.is_dir() {
        return Ok(());
    }
    if let Some(name) = replica.state.public.calendar()?.backup {
        let hidden = folder.join(format!("{UNFINISHED}{name}"));
        if hidden.exists() {
            std::fs::rename(&hidden, folder.join(name))
                .map_err(|error| files::storage_error(&hidden, error))?;
        }
    }
    files::remove_unfinished(&folder)
}

/// A copy left on the host would keep the very shares that a refresh is meant to retire.
pub(crate) fn old_shares(shared: &Shared) -> Option<Problem> {
    let detail = if folder(shared)
        .read_dir()
        .is_ok_and(|mut backups| backups.next().is_some())
    {
        "backups of the old shares are still in the node's data folder; move them offline or erase them first"
    } else if shared.uses_postgres && Store::is_in(&shared.data) {
        "the store that the node was moved from is still in its data folder; erase it first"
    } else {
        return None;
    };
    Some(Problem::of(ProblemKind::OldBackups, detail))
}
