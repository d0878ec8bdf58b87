use proptest::prelude::*;
use veilmatch_dedup::{Parameters, Reveal};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{decode, encode};
use veilmatch_templates::iris::{Rules, Synthesizer};

use super::*;
use crate::cluster::{Cluster, Format, Permission, StationEntry};
use crate::operation::Status;
use crate::packing::{pack_share, unpack_share};
use crate::problem::ProblemKind;
use crate::reply::Reply;
use veilmatch_dedup::PersonShare;

struct Fixture {
    cluster: Cluster,
    parameters: Parameters,
    station: SecretKey,
    nodes: [SecretKey; 3],
    envelope: Envelope,
}

fn fixture() -> Fixture {
    let layout = "2x8x2".parse().unwrap();
    let rules = Rules::default();
    let reveal = Reveal::Bit;
    let parameters = Parameters::new(layout, rules, reveal).unwrap();
    let station = SecretKey::generate();
    let nodes = [(); 3].map(|()| SecretKey::generate());
    let entry = StationEntry::new("north", station.public(), &[Permission::Check]);
    let cluster = Cluster {
        format: Format::First,
        id: Fixed::random(),
        model: None,
        layout,
        reveal,
        requires: Vec::new(),
        rules,
        nodes: Vec::new(),
        stations: vec![entry],
        faces: None,
    };
    let header = Header {
        version: VERSION,
        cluster: cluster.id,
        request: Fixed::random(),
        station: station.public(),
        reply_key: station.sealing_key(),
        operation: Operation::Check,
        id: "p1".into(),
        epoch: 1,
        step: 2,
        expires: 3,
    };
    let shares = PersonShare::split(
        &parameters,
        &Synthesizer::new(layout, 1).person(1),
        &mut Prg::from_os(),
    )
    .unwrap();
    let envelope = Envelope::seal(
        header,
        &station,
        &shares.map(|share| pack_share(&parameters, &share)),
        &nodes.each_ref().map(SecretKey::sealing_key),
    )
    .unwrap();
    Fixture {
        cluster,
        parameters,
        station,
        nodes,
        envelope,
    }
}

impl Fixture {
    fn accepts(&self, part: &Part, node: usize) -> bool {
        part.sender(&self.cluster).is_ok()
            && part
                .open(&self.parameters, node, Some(&self.nodes[node]))
                .is_ok()
    }
}

#[test]
fn changing_any_byte_of_a_part_or_a_reply_gets_it_refused() {
    let fixture = fixture();
    let header = &fixture.envelope.header;
    let [_, part, _] = fixture.envelope.clone().into_parts();
    assert!(fixture.accepts(&part, 1) && !fixture.accepts(&part, 2));
    let flips = |bytes: Vec<u8>| {
        (0..bytes.len()).map(move |at| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat())
    };
    for changed in flips(encode(&part)) {
        assert!(!decode(&changed).is_ok_and(|part| fixture.accepts(&part, 1)));
    }

    let open = |sealed: &[u8], header, node: usize| {
        Reply::open(
            sealed,
            header,
            &fixture.station,
            &fixture.nodes[node].public(),
        )
    };
    let sealed = Reply::new(Status::Unique).seal(header, &fixture.nodes[0], [0, 0]);
    let other_request = Header {
        request: Fixed::random(),
        ..header.clone()
    };
    assert_eq!(open(&sealed, header, 0).unwrap().status, Status::Unique);
    assert!(open(&sealed, header, 1).is_none() && open(&sealed, &other_request, 0).is_none());
    assert!(flips(sealed.0).all(|changed| open(&changed, header, 0).is_none()));
}

#[test]
fn a_share_that_the_station_did_not_sign_is_refused_though_it_opens() {
    let fixture = fixture();
    let [genuine, ..] = fixture.envelope.clone().into_parts();
    let share = genuine
        .open(&fixture.parameters, 0, Some(&fixture.nodes[0]))
        .unwrap();
    // Anyone can seal to a node.
    let packed = pack_share(&fixture.parameters, &share);
    let resealed = keys::seal(
        &fixture.nodes[0].sealing_key(),
        &genuine.header.digest(),
        &packed,
    );
    let without_share = encode(&genuine.about("p1"));
    let (_empty_share, signed) = without_share.split_last().unwrap();
    let forged: Part = decode(&[signed, &encode(&resealed.unwrap())].concat()).unwrap();

    assert!(forged.sender(&fixture.cluster).is_ok());
    let refusal = forged.open(&fixture.parameters, 0, Some(&fixture.nodes[0]));
    assert!(refusal.is_err_and(|problem| problem.is_of(ProblemKind::Altered)));
}

#[test]
fn masked_bits_open_only_as_they_were_signed_and_only_at_their_nodes() {
    let fixture = fixture();
    let parameters = &fixture.parameters;
    let person = Synthesizer::new(parameters.layout(), 1).person(1);
    let shares = PersonShare::mask(parameters, &person, &mut Prg::from_os()).unwrap();
    let keys = fixture.nodes.each_ref().map(|node| node.hybrid().public());
    let header = fixture.envelope.header.clone();
    let envelope =
        Envelope::seal_masked(header, &fixture.station, parameters, &shares, &keys).unwrap();
    assert!(serde_json::to_string(&envelope).unwrap().len() <= Envelope::largest(parameters));
    for (node, part) in envelope.clone().into_parts().iter().enumerate() {
        assert!(fixture.accepts(part, node));
        let opened = part
            .open(parameters, node, Some(&fixture.nodes[node]))
            .unwrap();
        assert_eq!(
            *masked::pack_seeds(parameters, &opened),
            *masked::pack_seeds(parameters, &shares[node])
        );
        assert_eq!(
            masked::masked_bits(&opened),
            masked::masked_bits(&shares[node])
        );
        assert!(
            part.open(parameters, node, Some(&fixture.nodes[(node + 1) % 3]))
                .is_err()
        );
    }
    let changes: [fn(&mut Envelope); 3] = [
        |envelope| envelope.masked.as_mut().unwrap().0[0] ^= 1,
        |envelope| envelope.masked = None,
        |envelope| envelope.header.version = VERSION,
    ];
    for change in changes {
        let mut changed = envelope.clone();
        change(&mut changed);
        assert!(!fixture.accepts(&changed.into_parts()[0], 0));
    }
}

#[test]
fn sealed_shares_cannot_be_signed_into_another_request() {
    let fixture = fixture();
    let mut stolen = fixture.envelope.clone();
    stolen.header.id = "p2".into();
    stolen.signature = fixture.station.sign(&signed_digest(
        &stolen.header,
        &stolen.shares.each_ref().map(hash_share),
    ));
    let [part, ..] = stolen.into_parts();
    assert!(part.sender(&fixture.cluster).is_ok() && !fixture.accepts(&part, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_envelope_is_refused_unless_it_means_the_same(at in any::<prop::sample::Index>(), cut in 0..5usize, noise in r#"[A-Za-z0-9=\[\]{}",:-]{0,5}"#) {
        let fixture = fixture();
        let mut text = serde_json::to_string(&fixture.envelope).unwrap();
        prop_assert!(text.len() <= Envelope::largest(&fixture.parameters));
        let original = text.clone();
        let at = at.index(text.len() - cut);
        text.replace_range(at..at + cut, &noise);
        if let Ok(envelope) = serde_json::from_str::<Envelope>(&text) {
            let same = serde_json::to_string(&envelope).unwrap() == original;
            prop_assert_eq!(envelope.into_parts().iter().enumerate().all(|(node, part)| fixture.accepts(part, node)), same);
        }
    }

    #[test]
    fn eyes_unpack_only_from_what_packs_back(present in 0..5u8, len in prop_oneof![Just(128), Just(256), 0..400usize]) {
        let bytes = [vec![present, 0], vec![7; len]].concat();
        let eyes = unpack_share(&fixture().parameters, &bytes).ok();
        prop_assert_eq!(eyes.is_some(), matches!((present, len), (1 | 2, 128) | (3, 256)));
        prop_assert!(eyes.is_none_or(|eyes| *pack_share(&fixture().parameters, &eyes) == bytes));
    }
}
