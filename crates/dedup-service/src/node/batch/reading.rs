//! Requests that only read: a page of the open cases, or a run of the audit log.

use veilmatch_kernels::Secret;
use veilmatch_node::Result;
use veilmatch_node::encoding::{Bytes, encode};

use super::BatchContext;
use crate::audit::Extract;
use crate::case::{CaseKey, CaseSummary};
use crate::node::LEADER;
use crate::node::state::audit::run_from;
use crate::node::state::cases::stored_shortlist;
use crate::organisation::Organisation;
use crate::reply::Contents;

/// About how much of its shares a node puts in one reply, so that a slow link carries it in seconds.
const PAGE_BYTES: usize = 128 << 10;

impl BatchContext<'_> {
    /// Some of an organisation's cases after one, oldest first.
    pub(super) fn read_cases(&self, owner: &Organisation, after: CaseKey) -> Result<Contents> {
        let mut summaries = Vec::new();
        let mut own = Vec::new();
        let mut previous = Vec::new();
        let mut bytes = 0;
        for case in self.replica.state.public.cases_from(after) {
            let case = case?;
            if case.key == after || !owner.owns(&case.id) {
                continue;
            }
            let shortlist = stored_shortlist(&self.replica.store, case.key)?;
            own.push(Bytes(Secret::from(shortlist.own.view())));
            previous.push(Bytes(Secret::from(shortlist.previous.view())));
            summaries.push(CaseSummary {
                key: case.key,
                id: case.id,
                station: case.station_name,
                opened: case.opened,
            });
            bytes += size_of_val(&shortlist.own[..]);
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(Contents::new(
            encode(&summaries),
            self.shared.me == LEADER,
            own,
            &previous,
        ))
    }

    pub(super) fn read_audit(&self, line: u64) -> Result<Contents> {
        let extract = Extract {
            head: self.replica.state.public.audit_head()?,
            pages: run_from(&self.replica.store, line)?,
        };
        Ok(Contents::new(
            encode(&extract),
            self.shared.me == LEADER,
            Vec::new(),
            &[],
        ))
    }
}
