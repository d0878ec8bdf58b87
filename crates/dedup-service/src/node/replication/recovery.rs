//! Getting in step after a restart or a broken link.
//!
//! It takes two rounds. After the first, a node commits its open step if any node has. After the
//! second, each has all three [`Standing`]s, and so all draw the same [`Conclusion`].

use serde::{Deserialize, Serialize};
use veilmatch_dedup::PartyId;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::Position;
use veilmatch_node::{Error, Result};

use super::{Damage, Exchange, Journal, Replica, State};

/// What nodes must have alike in order to work together.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub protocol: u32,
    pub cluster: Fixed<16>,
    /// The fingerprint of the layout and the rules.
    pub parameters: [u32; 12],
    pub shards: usize,
}

/// The first that a node says on a new link.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub settings: Settings,
    pub committed: Position,
}

/// Where a node is, once it has settled its open step.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub position: Position,
    /// The state's digest, or what is wrong with it.
    pub state: Result<Fixed<32>, Damage>,
    /// The peer whose repair this node's operator has approved.
    pub approves: Option<u16>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Conclusion {
    InStep,
    /// The other two are to rebuild `lost`, at their position.
    Repair {
        lost: PartyId,
        position: Position,
    },
    Blocked(Obstacle),
}

/// What keeps the nodes apart until an operator acts.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error(
        "node {node} runs {theirs}, and this node veilmatch {}; upgrade all three together",
        crate::RELEASE
    )]
    OtherRelease { node: u16, theirs: &'static str },
    #[error("node {node} has other rules or another number of shards, or is of another cluster")]
    OtherSettings { node: u16 },
    #[error("no two nodes have the same data ({}); restore one backup on all three", .0.join("; "))]
    NoTwoAgree([String; 3]),
    #[error(
        "node {node} is at step {step}, ahead of the others at {agreed}; they may have lost data"
    )]
    Ahead { node: u16, step: u64, agreed: u64 },
    #[error("node {node} needs a repair, which both other operators must approve: {fault}")]
    Unapproved { node: u16, fault: Damage },
}

#[derive(Debug, thiserror::Error)]
#[error("its store was changed while it could not be reached")]
struct ChangedUnseen;

impl<J: Journal, S: State> Replica<J, S> {
    /// One attempt to agree with the peers on the state.
    pub fn get_in_step(
        &mut self,
        peers: &impl Exchange,
        settings: Settings,
        approves: Option<PartyId>,
    ) -> Result<Conclusion> {
        if !self.is_damaged() && self.store.committed()? != self.position {
            self.unload();
            return Err(Error::storage(ChangedUnseen));
        }
        let greetings = peers.exchange(Greeting {
            settings,
            committed: self.position,
        })?;
        for (node, theirs) in PartyId::ALL.into_iter().zip(greetings) {
            if theirs.settings.protocol != settings.protocol {
                return Ok(Conclusion::Blocked(Obstacle::OtherRelease {
                    node: node.point(),
                    theirs: match theirs.settings.protocol {
                        1 => "veilmatch 0.1.0",
                        _ => "a later release",
                    },
                }));
            }
            if theirs.settings != settings {
                return Ok(Conclusion::Blocked(Obstacle::OtherSettings {
                    node: node.point(),
                }));
            }
        }
        self.finish_open_step(greetings.map(|greeting| greeting.committed))?;

        let state = match &self.damage {
            Some(damage) => Err(damage.clone()),
            None => Ok(self.state.digest(self.position)),
        };
        let standing = Standing {
            position: self.position,
            state,
            approves: approves.map(PartyId::point),
        };
        let conclusion = conclude(&peers.exchange(standing)?);
        if conclusion == Conclusion::InStep {
            // Only now is it certain that no node committed the open step.
            self.store.abort()?;
        }
        Ok(conclusion)
    }

    /// An open step commits if any node committed it, which none does before all have prepared.
    fn finish_open_step(&mut self, committed: [Position; 3]) -> Result<()> {
        if self.is_damaged() {
            return Ok(());
        }
        let Some((position, entries)) = self.store.prepared()? else {
            return Ok(());
        };
        if committed.contains(&position) {
            self.commit(position, &entries)?;
        }
        Ok(())
    }
}

fn conclude(standings: &[Standing; 3]) -> Conclusion {
    let peers_of = |node: PartyId| node.peers().map(|peer| &standings[peer.index()]);
    let peers_agree = |&node: &PartyId| {
        let [first, second] = peers_of(node);
        first.state.is_ok() && first.state == second.state
    };
    if PartyId::ALL.iter().all(peers_agree) {
        return Conclusion::InStep;
    }
    let Some(lost) = PartyId::ALL.into_iter().find(peers_agree) else {
        return Conclusion::Blocked(Obstacle::NoTwoAgree(
            standings.each_ref().map(Standing::summary),
        ));
    };

    let node = lost.point();
    let odd = &standings[lost.index()];
    let survivors = peers_of(lost);
    let position = survivors[0].position;
    let step = odd.position.step;
    let agreed = position.step;
    if step > agreed {
        // Its data may be the only copy of the newest records, so it is never overwritten.
        return Conclusion::Blocked(Obstacle::Ahead { node, step, agreed });
    }
    if survivors
        .iter()
        .any(|survivor| survivor.approves != Some(node))
    {
        let fault = match &odd.state {
            Err(damage) => damage.clone(),
            Ok(_) => Damage(format!(
                "its data, at step {step}, is not that of the others at {agreed}"
            )),
        };
        return Conclusion::Blocked(Obstacle::Unapproved { node, fault });
    }
    Conclusion::Repair { lost, position }
}

impl Standing {
    fn summary(&self) -> String {
        match &self.state {
            Ok(_) => format!("step {}", self.position.step),
            Err(damage) => damage.to_string(),
        }
    }
}
