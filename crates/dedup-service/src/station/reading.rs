//! Reading something that all three nodes hold, at one step.

use veilmatch_node::encoding::{Hidden, decode_message};
use veilmatch_node::{Error, Result};

use super::sending::Source;
use super::{ONLINE_LIFETIME, Station};
use crate::operation::Operation;
use crate::organisation::Organisation;
use crate::problem::PeerFault;
use crate::reply::{Contents, Receipt};

pub(super) struct Reading {
    /// What the three nodes have alike.
    pub common: Vec<u8>,
    /// Each node's shares.
    pub shares: [Vec<Hidden>; 3],
    /// This station's organisation.
    pub reader: Organisation,
}

impl Station {
    pub(super) fn read(&self, operation: Operation, from: &str) -> Result<Reading> {
        let seal =
            |(): &(), sealing: &_| Ok(Ok(self.order(operation, from, sealing, ONLINE_LIFETIME)));
        let Some(Ok(delivered)) = self.deliver(&[()], Source::Station, &seal)?.pop() else {
            unreachable!("an order is always sealed");
        };
        let sealed = match delivered.sealed.receipt {
            Receipt::Problem(problem) => return Err(Error::Refused(problem)),
            Receipt::Replies(sealed) => sealed,
        };
        let replies = self.open_agreeing_replies(&delivered.sealed.header, &sealed)?;
        let reader = replies[0].organisation.clone();
        let [first, second, third] = replies.map(|reply| {
            decode_message::<Contents>(&reply.contents.ok_or(PeerFault::RepliesDisagree)?)
        });
        let contents = [first?, second?, third?];
        Contents::check(&contents)?;
        let [first, second, third] = contents;
        Ok(Reading {
            common: first.common.0,
            shares: [first.shares, second.shares, third.shares],
            reader,
        })
    }
}
