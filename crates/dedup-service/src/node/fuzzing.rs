//! The decoders that a fuzzer cannot reach from outside the crate.

use veilmatch_dedup::{Listing, MatchShare, Parameters, Reveal, Shortlist, XorShare};
use veilmatch_node::encoding::{Bytes, decode, encode};
use veilmatch_node::keys::SecretKey;
use veilmatch_templates::Proportion;
use veilmatch_templates::face::FaceSettings;
use veilmatch_templates::iris::Rules;

use crate::SealedReceipt;
use crate::audit::Extract;
use crate::case::{CaseKey, CaseSummary};
use crate::envelope::{Delivery, Envelope, Part};
use crate::node::batch::agreement::Judgement;
use crate::node::batch::proposal::{Proposal, Results};
use crate::node::housekeeping::Bulletin;
use crate::node::maintenance::repair::RepairPiece;
use crate::node::maintenance::resume::RestoreVote;
use crate::node::replication::recovery::Standing;
use crate::node::shards::link::{Head, Order, Report};
use crate::node::state::members::Charter;
use crate::node::state::records::read_record;
use crate::node::state::secrets::Secrets;
use crate::packing::{unpack_record, unpack_share};
use crate::reply::{Contents, NodeStatus, Receipt, Reply};

/// Reads its input as each of a node's and a station's messages and records.
pub fn fuzz_target() -> impl Fn(&[u8]) {
    let rules = Rules {
        rotations: 1,
        ..Rules::default()
    };
    let parameters = Parameters::new("1x4x2".parse().unwrap(), rules, Reveal::Ids).unwrap();
    let faces = FaceSettings::new(2, Proportion::from_thousandths(500));
    let parameters = parameters.with_faces(faces.rules().unwrap());
    let key = SecretKey::from_seed([1; 32][..].into());
    move |input: &[u8]| {
        let mut parts = match decode(input) {
            Ok(Proposal::<Delivery>::Requests { parts, .. }) => {
                parts.into_iter().map(|sent| sent.part).collect()
            }
            _ => Vec::new(),
        };
        parts.extend(
            serde_json::from_slice(input)
                .into_iter()
                .flat_map(Envelope::into_parts),
        );
        for (part, node) in parts.iter().zip((0..3).cycle()) {
            assert_eq!(
                decode::<Part>(&encode(part)).unwrap().digest(),
                part.digest()
            );
            part.open(&parameters, node, Some(&key)).ok();
            assert!(Reply::open(input, &part.header, &key, &part.header.station).is_none());
        }
        let ids = |replies: [Reply; 3]| {
            let [first, second, third] = replies.each_ref().map(Reply::match_share);
            Some(MatchShare::ids([&first?, &second?, &third?]))
        };
        if let Ok(replies) = decode(input) {
            ids(replies);
        }
        Secrets::decode(Some(input));
        read_record(&parameters, input).ok();
        unpack_share(&parameters, input).ok();
        unpack_record(&parameters, input, 0).ok();
        let (seeds, masked) = input.split_at(input.len().min(202));
        crate::envelope::unpack_masked(&parameters, seeds, masked).ok();
        decode::<Secrets>(input).ok();
        if let Ok(extract) = decode::<Extract>(input) {
            extract
                .pages
                .iter()
                .try_fold(extract.head, |head, page| head.with(page));
        }
        if let Ok(contents) = decode(input) {
            Contents::check(&contents).ok();
        }
        let share = XorShare::from_bytes(input);
        Shortlist::open([&share; 3]);
        CaseKey::from_token(&String::from_utf8_lossy(input), &Bytes([1; 16]));
        decode::<Vec<CaseSummary>>(input).ok();
        decode::<Bulletin>(input).ok();
        decode::<Charter>(input).ok();
        serde_json::from_slice::<SealedReceipt>(input).ok();
        decode::<Listing>(input).ok();
        decode::<Head<Order>>(input).ok();
        decode::<Head<Report>>(input).ok();
        decode::<Judgement>(input).ok();
        decode::<RestoreVote>(input).ok();
        decode::<RepairPiece>(input).ok();
        decode::<Results>(input).ok();
        decode::<Standing>(input).ok();
        serde_json::from_slice::<Vec<Receipt>>(input).ok();
        serde_json::from_slice::<NodeStatus>(input).ok();
        serde_json::from_slice::<Bytes>(input).ok();
    }
}
