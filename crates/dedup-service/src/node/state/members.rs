//! What each node's cluster file said when it was last looked at, so that every change to one is logged.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, digest, encode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Entry;

use super::PublicState;
use super::audit::NewPage;
use super::space::{MEMBERS, MEMBERS_DIGESTS};
use crate::audit::Event;
use crate::cluster::{Cluster, StationEntry};
use crate::operation::word;

const RULES: &[u8] = b"rules";

/// A station, a node or the rules, as one file has it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Clause {
    /// Empty but for a station.
    station: String,
    organisation: String,
    terms: String,
}

/// What one cluster file says. A station's clause is under its key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Charter(BTreeMap<Vec<u8>, Clause>);

/// One clause at each of the three nodes.
type Copies = [Option<Clause>; 3];

impl Clause {
    fn of_no_station(terms: String) -> Self {
        Self {
            station: String::new(),
            organisation: String::new(),
            terms,
        }
    }

    fn of_station(station: &StationEntry) -> Self {
        let may: Vec<_> = station.may.iter().map(word).collect();
        Self {
            station: station.name.clone(),
            organisation: station.organisation.to_string(),
            terms: format!(
                "key {}, may [{}], answers_per_day {}, matches {}, verifications {}",
                station.key,
                may.join(", "),
                station.answers_per_day,
                station.matches,
                station.verifications
            ),
        }
    }
}

impl Charter {
    pub fn of(cluster: &Cluster) -> Self {
        let mut clauses = BTreeMap::from([(RULES.to_vec(), Clause::of_no_station(rules(cluster)))]);
        for node in &cluster.nodes {
            let name = format!("node {}", node.number);
            let terms = format!("{name} has the key {}", node.key);
            clauses.insert(name.into_bytes(), Clause::of_no_station(terms));
        }
        for station in &cluster.stations {
            // Of two entries with one key, the first counts.
            let clause = clauses.entry(station.key.to_vec());
            clause.or_insert_with(|| Clause::of_station(station));
        }
        Self(clauses)
    }

    pub fn digest(&self) -> Fixed<32> {
        digest("veilmatch dedup charter 1", &[&encode(self)])
    }
}

/// The settings that bear on a verdict, as JSON. A centre is long, so its hash stands for it.
fn rules(cluster: &Cluster) -> String {
    let mut rules = serde_json::json!({
        "model": cluster.model,
        "layout": cluster.layout,
        "reveal": cluster.reveal,
        "requires": cluster.requires,
        "rules": cluster.rules,
        "faces": cluster.faces,
    });
    if let Some(centre) = rules
        .pointer_mut("/faces/centre")
        .filter(|centre| !centre.is_null())
    {
        let hash = digest("veilmatch dedup centre 1", &[centre.to_string().as_bytes()]);
        *centre = hash.hex()[..16].into();
    }
    rules.to_string()
}

impl PublicState {
    /// The digests of the three charters that were last logged.
    pub fn charter_digests(&self) -> Result<Option<[Fixed<32>; 3]>> {
        self.get(MEMBERS_DIGESTS, &[])
    }

    /// Whether the nodes that know a station give it one name and one organisation.
    pub fn agree_on_station(&self, key: &PublicKey) -> Result<bool> {
        let copies: Copies = self.get(MEMBERS, key)?.unwrap_or_default();
        let known = copies.iter().flatten();
        let names: BTreeSet<_> = known
            .map(|clause| (&clause.station, &clause.organisation))
            .collect();
        Ok(names.len() <= 1)
    }

    /// Logs how the charters differ from the last ones, and returns the entries that store them.
    pub fn adopt(
        &self,
        charters: &[Charter; 3],
        time: u64,
        log: &mut NewPage,
    ) -> Result<Vec<Entry>> {
        let stored = self.in_space(MEMBERS).map(|(key, _)| key);
        let stated = charters.iter().flat_map(|charter| charter.0.keys());
        let keys: BTreeSet<&[u8]> = stored.chain(stated.map(Vec::as_slice)).collect();

        let digests = charters.each_ref().map(Charter::digest);
        let mut entries = vec![Entry::set(MEMBERS_DIGESTS, &[], &digests)];
        for key in keys {
            let old: Copies = self.get(MEMBERS, key)?.unwrap_or_default();
            let new = charters
                .each_ref()
                .map(|charter| charter.0.get(key).cloned());
            if old == new {
                continue;
            }
            let operation = if key == RULES { "rules" } else { "members" };
            for change in changes(&old, &new) {
                let operation = operation.to_owned();
                log.add(Event {
                    time,
                    operation,
                    ..change
                });
            }
            entries.push(if new == Copies::default() {
                Entry::removal(MEMBERS, key)
            } else {
                Entry::set(MEMBERS, key, &new)
            });
        }
        Ok(entries)
    }
}

/// One event for each change, however many nodes made it.
fn changes(old: &Copies, new: &Copies) -> Vec<Event> {
    let change_at = |node: usize| (&old[node], &new[node]);
    let mut events = Vec::new();
    for node in 0..3 {
        let alike: Vec<usize> = (0..3)
            .filter(|&other| change_at(other) == change_at(node))
            .collect();
        if alike[0] != node || old[node] == new[node] {
            continue;
        }
        let (outcome, clause) = match change_at(node) {
            (None, Some(clause)) => ("added", clause),
            (Some(_), Some(clause)) => ("changed", clause),
            (Some(clause), None) => ("removed", clause),
            (None, None) => continue,
        };
        let nodes: Vec<_> = alike.iter().map(|node| (node + 1).to_string()).collect();
        events.push(Event {
            station: clause.station.clone(),
            organisation: clause.organisation.clone(),
            outcome: outcome.to_owned(),
            detail: format!("at node {}: {}", nodes.join(", "), clause.terms),
            ..Event::default()
        });
    }
    events
}
