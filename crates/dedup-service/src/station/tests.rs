use veilmatch_dedup::Reveal;
use veilmatch_templates::iris::{Layout, Rules};

use super::*;
use crate::problem::PeerFault;
use crate::reply::{Earlier, Receipt, Reply};

/// A station, and the keys of its nodes.
fn station() -> (Station, [SecretKey; 3]) {
    let key = SecretKey::generate();
    let node_keys = [(); 3].map(|()| SecretKey::generate());
    let entry = |index: usize| NodeEntry {
        number: index as u16 + 1,
        address: String::new(),
        shards: Vec::new(),
        key: node_keys[index].public(),
    };
    let station = Station {
        cluster: Fixed::random(),
        parameters: Parameters::new(Layout::IRIS_MPC, Rules::default(), Reveal::Bit).unwrap(),
        model: None,
        nodes: std::array::from_fn(entry),
        pool: Pool::new(Endpoint::new(&key)),
        key,
        memory: PathBuf::new(),
        patience: Duration::ZERO,
        runtime: client_runtime().unwrap(),
        faces: None,
        organisations: Vec::new(),
        pace: Pace::default(),
    };
    (station, node_keys)
}

/// What a station makes of these replies, each signed by the node of the index beside it.
fn answer(replies: [(usize, Reply); 3]) -> Result<Status, PeerFault> {
    let (station, node_keys) = station();
    let sealing = Sealing {
        cluster: station.cluster,
        epoch: 0,
        step: 0,
        keys: super::sealing::NodeKeys::Hybrid(
            node_keys.each_ref().map(|key| key.hybrid().public()),
        ),
    };
    let envelope = station.order(Operation::Check, "a", &sealing, 0);
    let header = envelope.header;
    let sealed = replies.map(|(signer, reply)| reply.seal(&header, &node_keys[signer], [0, 0]));
    match station.agreed_answer(&header, &Receipt::Replies(sealed), false) {
        Ok(answer) => Ok(answer.status),
        Err(Error::Peer(fault)) => Err(*fault.downcast_ref().unwrap()),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn an_answer_needs_the_same_reply_from_each_of_the_three_nodes() {
    let honest = || [0, 1, 2].map(|node| (node, Reply::new(Status::Unique)));
    assert_eq!(answer(honest()), Ok(Status::Unique));
    for node in 0..3 {
        for other in [
            Reply::new(Status::Duplicate),
            Reply::because(Status::Unique, "why"),
            Reply {
                earlier: Some(Earlier::Stands),
                ..Reply::new(Status::Unique)
            },
        ] {
            let mut replies = honest();
            replies[node] = (node, other);
            assert_eq!(answer(replies), Err(PeerFault::RepliesDisagree));
        }
        let mut replies = honest();
        replies[node] = ((node + 1) % 3, Reply::new(Status::Unique));
        assert_eq!(answer(replies), Err(PeerFault::UnsignedReply));
    }
}
