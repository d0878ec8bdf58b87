//! Three replicas in memory. Each waits only on its own channels, so a run follows from its seed.

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use veilmatch_dedup::PartyId;
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, decode, digest, encode};

use super::recovery::{Conclusion, Obstacle, Settings};
use super::*;
use crate::node::error::{Inconsistency, Interruption};

const SETTINGS: Settings = Settings {
    protocol: 1,
    cluster: Bytes([0; 16]),
    parameters: [0; 12],
    shards: 1,
};
const NEVER: u32 = u32::MAX;

thread_local! {
    /// How many more crash points this thread's node gets past.
    static FUSE: Cell<u32> = const { Cell::new(NEVER) };
}

fn crash_point() -> Result<()> {
    let Some(left) = FUSE.get().checked_sub(1) else {
        return Err(Error::storage(std::io::Error::other("crashed")));
    };
    FUSE.set(left);
    Ok(())
}

/// Each step has one entry, whose key names it.
#[derive(Clone, Debug, Default)]
struct Disk {
    steps: Vec<(Position, Vec<u8>)>,
    open: Option<(Position, Vec<Entry>)>,
    is_damaged: bool,
}

impl Disk {
    fn write(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
        crash_point()?;
        change(self);
        crash_point()
    }

    fn names(&self) -> Vec<Vec<u8>> {
        self.steps.iter().map(|(_, name)| name.clone()).collect()
    }
}

impl Journal for Disk {
    fn committed(&self) -> Result<Position> {
        Ok(self
            .steps
            .last()
            .map_or(Position::START, |&(position, _)| position))
    }

    fn prepared(&self) -> Result<Option<(Position, Vec<Entry>)>> {
        Ok(self.open.clone())
    }

    fn prepare(&mut self, position: Position, entries: &[Entry]) -> Result<()> {
        assert!(self.open.is_none(), "a step was prepared on top of another");
        self.write(|disk| disk.open = Some((position, entries.to_vec())))
    }

    fn commit(&mut self) -> Result<()> {
        self.write(|disk| {
            let (position, entries) = disk.open.take().unwrap();
            disk.steps.push((position, entries[0].key.clone()));
        })
    }

    fn abort(&mut self) -> Result<()> {
        self.write(|disk| disk.open = None)
    }
}

#[derive(Default)]
struct Names(Vec<Vec<u8>>);

impl State for Names {
    fn apply(&mut self, entries: &[Entry]) -> Result<()> {
        crash_point()?;
        self.0.push(entries[0].key.clone());
        crash_point()
    }

    fn digest(&self, position: Position) -> Fixed<32> {
        digest("test", &[&encode(&position), &encode(&self.0)])
    }
}

/// A node's channels to and from all three, itself included.
#[derive(Default)]
struct Channels {
    outgoing: Vec<Sender<Vec<u8>>>,
    incoming: Vec<Receiver<Vec<u8>>>,
}

impl Exchange for Channels {
    fn exchange<T: Serialize + DeserializeOwned + Clone>(&self, own: T) -> Result<[T; 3]> {
        for sender in &self.outgoing {
            crash_point()?;
            sender.send(encode(&own)).ok();
        }
        crash_point()?;
        let hear = |node: usize| match self.incoming[node].recv() {
            Ok(message) => decode(&message),
            Err(_) => Err(Interruption::Closed.into()),
        };
        Ok([hear(0)?, hear(1)?, hear(2)?])
    }
}

type Node = Replica<Disk, Names>;

fn node_on(disk: Disk) -> Node {
    Replica::new(disk, Names::default())
}

fn new_cluster() -> [Node; 3] {
    [(); 3].map(|()| node_on(Disk::default()))
}

fn restart(node: &mut Node) {
    *node = node_on(node.store.clone());
}

/// Runs all three until each has finished or failed. Node `n` fails at its crash point `fuses[n]`.
fn run<T: Send>(
    nodes: &mut [Node; 3],
    fuses: [u32; 3],
    work: impl Fn(usize, &mut Node, &Channels) -> Result<T> + Sync,
) -> [Result<T>; 3] {
    let mut channels: [Channels; 3] = Default::default();
    for from in 0..3 {
        for to in 0..3 {
            let (sender, receiver) = mpsc::channel();
            channels[from].outgoing.push(sender);
            channels[to].incoming.push(receiver);
        }
    }
    let work = &work;
    let mut members = nodes.iter_mut().zip(channels).enumerate();
    thread::scope(|scope| {
        let threads = fuses.map(|fuse| {
            let (index, (node, channels)) = members.next().unwrap();
            scope.spawn(move || {
                FUSE.set(fuse);
                work(index, node, &channels)
            })
        });
        threads.map(|thread| thread.join().unwrap())
    })
}

fn recover(node: &mut Node, peers: &Channels, approves: Option<PartyId>) -> Result<Conclusion> {
    if !node.is_loaded() {
        node.load(|disk, state| {
            if disk.is_damaged {
                return Err(Inconsistency::OtherRecords.into());
            }
            state.0 = disk.names();
            Ok(())
        })?;
    }
    node.get_in_step(peers, SETTINGS, approves)
}

fn step(node: &mut Node, peers: &Channels, name: &[u8]) -> Result<()> {
    node.take_step(peers, name, &[Entry::removal(0, name)])
}

/// Recovers and takes a step. Says which nodes finished.
fn attempt(nodes: &mut [Node; 3], fuses: [u32; 3], name: &[u8]) -> [bool; 3] {
    let outcomes = run(nodes, fuses, |_, node, peers| {
        assert_eq!(
            recover(node, peers, None)?,
            Conclusion::InStep,
            "a crash alone never needs an operator"
        );
        step(node, peers, name)
    });
    outcomes.map(|outcome| outcome.is_ok())
}

/// Makes an attempt with each of these fuses, and checks what the nodes then recover to.
fn survive(attempts: &[[u32; 3]], mut restarts: impl FnMut() -> bool) {
    let mut nodes = new_cluster();
    let mut in_force = Vec::new();
    for (number, &fuses) in attempts.iter().enumerate() {
        let name = vec![number as u8];
        let finished = attempt(&mut nodes, fuses, &name);
        let is_committed = nodes.iter().any(|node| node.store.names().contains(&name));
        assert!(is_committed || finished == [false; 3], "{attempts:?}");
        if is_committed {
            in_force.push(name);
        }
        for node in &mut nodes {
            // One that does not restart has only seen a call fail.
            if restarts() {
                restart(node);
            }
        }
    }
    assert_eq!(
        attempt(&mut nodes, [NEVER; 3], b"last"),
        [true; 3],
        "{attempts:?}"
    );
    in_force.push(b"last".to_vec());
    for node in &nodes {
        assert_eq!(node.store.names(), in_force, "{attempts:?}");
        assert_eq!(node.state.0, in_force, "{attempts:?}");
        assert_eq!(node.position(), nodes[0].store.committed().unwrap());
    }
}

/// The crash points of an attempt that has an open step to finish.
const POINTS: u32 = 24;

fn only(node: usize, point: u32) -> [u32; 3] {
    let mut fuses = [NEVER; 3];
    fuses[node] = point;
    fuses
}

#[test]
fn the_crash_points_cover_the_longest_attempt() {
    let finishes_with = |points| {
        let mut nodes = with_step_open_at_node_1();
        attempt(&mut nodes, only(0, points), b"next")[0]
    };
    assert!(finishes_with(POINTS));
    assert!(!finishes_with(POINTS - 1));
}

#[test]
fn a_crash_at_any_point_of_a_step_and_another_at_any_point_of_its_recovery_lose_nothing() {
    let crashes = || (0..3).flat_map(|node| (0..=POINTS).map(move |point| only(node, point)));
    for first in crashes() {
        survive(&[first], || false);
        for second in crashes() {
            survive(&[first, second], || true);
        }
    }
}

#[test]
fn seeded_runs_of_crashes_at_all_three_nodes_lose_nothing() {
    for seed in 0..100 {
        let mut rng = Prg::from_key(&[seed; 16]);
        let draws = rng.uniform::<[u32; 3]>(20);
        let attempts: Vec<_> = draws
            .iter()
            .map(|draw| draw.map(|word| word % (3 * POINTS)))
            .collect();
        survive(&attempts, || rng.uniform::<u8>(1)[0] < 128);
    }
}

fn after_steps(count: u8) -> [Node; 3] {
    let mut nodes = new_cluster();
    for name in 0..count {
        assert_eq!(attempt(&mut nodes, [NEVER; 3], &[name]), [true; 3]);
    }
    nodes
}

fn with_step_open_at_node_1() -> [Node; 3] {
    let mut nodes = after_steps(1);
    let (position, name) = nodes[0].store.steps.pop().unwrap();
    nodes[0].store.open = Some((position, vec![Entry::removal(0, &name)]));
    restart(&mut nodes[0]);
    nodes
}

/// What all three conclude, which must be the same.
fn conclusion(nodes: &mut [Node; 3], approvals: [Option<PartyId>; 3]) -> Conclusion {
    nodes.iter_mut().for_each(restart);
    let conclusions = run(nodes, [NEVER; 3], |index, node, peers| {
        recover(node, peers, approvals[index])
    });
    let [first, second, third] = conclusions.map(Result::unwrap);
    assert_eq!(first, second);
    assert_eq!(first, third);
    first
}

#[test]
fn a_lost_or_damaged_node_is_repaired_only_with_both_approvals() {
    let lost = PartyId::ALL[2];
    for disk in [
        Disk::default(),
        Disk {
            is_damaged: true,
            ..after_steps(2)[2].store.clone()
        },
    ] {
        let mut nodes = after_steps(2);
        let position = nodes[0].position();
        nodes[2].store = disk;
        for approvals in [
            [None; 3],
            [Some(lost), None, Some(lost)],
            [Some(PartyId::ALL[1]), Some(lost), None],
        ] {
            let blocked = conclusion(&mut nodes, approvals);
            assert!(matches!(
                blocked,
                Conclusion::Blocked(Obstacle::Unapproved { node: 3, .. })
            ));
        }
        let approved = conclusion(&mut nodes, [Some(lost), Some(lost), None]);
        assert_eq!(approved, Conclusion::Repair { lost, position });
    }
}

#[test]
fn a_node_that_is_ahead_is_never_overwritten() {
    let mut nodes = after_steps(1);
    nodes[1].store = after_steps(2)[1].store.clone();
    let ahead = Obstacle::Ahead {
        node: 2,
        step: 2,
        agreed: 1,
    };
    assert_eq!(
        conclusion(&mut nodes, [Some(PartyId::ALL[1]); 3]),
        Conclusion::Blocked(ahead)
    );
}

#[test]
fn an_open_step_is_kept_while_those_that_may_have_committed_it_are_lost() {
    let mut nodes = with_step_open_at_node_1();
    for node in &mut nodes[1..] {
        node.store = Disk {
            is_damaged: true,
            ..Disk::default()
        };
    }
    assert!(matches!(
        conclusion(&mut nodes, [None; 3]),
        Conclusion::Blocked(Obstacle::NoTwoAgree(_))
    ));
    assert!(nodes[0].store.open.is_some());
}

#[test]
fn nodes_that_prepared_different_steps_commit_nothing() {
    let mut nodes = after_steps(1);
    let outcomes = run(&mut nodes, [NEVER; 3], |index, node, peers| {
        step(node, peers, &[u8::from(index == 2)])
    });
    assert!(
        outcomes
            .iter()
            .all(|outcome| matches!(outcome, Err(Error::Peer(_))))
    );
    assert_eq!(conclusion(&mut nodes, [None; 3]), Conclusion::InStep);
    assert!(
        nodes
            .iter()
            .all(|node| node.store.steps.len() == 1 && node.store.open.is_none())
    );
}

#[test]
fn other_settings_block_and_a_store_that_changed_unseen_is_loaded_again() {
    let mut nodes = after_steps(1);
    let [first, ..] = run(&mut nodes, [NEVER; 3], |index, node, peers| {
        node.get_in_step(
            peers,
            Settings {
                shards: 1 + index / 2,
                ..SETTINGS
            },
            None,
        )
    });
    assert_eq!(
        first.unwrap(),
        Conclusion::Blocked(Obstacle::OtherSettings { node: 3 })
    );

    nodes[0].store = Disk::default();
    assert!(
        nodes[0]
            .get_in_step(&Channels::default(), SETTINGS, None)
            .is_err()
    );
    assert!(!nodes[0].is_loaded());
}
