//! The decoders that a fuzzer cannot reach from outside the crate.

use veilmatch_dedup::{Listing, MatchShare, Parameters, Reveal};
use veilmatch_node::encoding::{Bytes, decode, encode};
use veilmatch_node::keys::SecretKey;
use veilmatch_templates::iris::Rules;

use super::engine::{Proposal, Results};
use super::repair::Parcel;
use super::tether::{Order, Report};
use crate::envelope::{Delivery, Envelope, Part};
use crate::eyes::unpack_eyes;
use crate::records::read_record;
use crate::reply::{NodeStatus, Receipt, Reply};
use crate::secrets::Secrets;

/// Reads its input as each of a node's and a station's messages and records.
pub fn fuzz_target() -> impl Fn(&[u8]) {
    let rules = Rules { rotations: 1, ..Rules::default() };
    let parameters = Parameters::new("1x4x2".parse().unwrap(), rules, Reveal::Ids).unwrap();
    let key = SecretKey::from_seed([1; 32][..].into());
    move |input: &[u8]| {
        let mut parts = match decode(input) {
            Ok(Proposal::<Delivery>::Requests { parts, .. }) => {
                parts.into_iter().map(|sent| sent.part).collect()
            }
            _ => Vec::new(),
        };
        parts.extend(serde_json::from_slice(input).into_iter().flat_map(Envelope::into_parts));
        for (part, node) in parts.iter().zip((0..3).cycle()) {
            assert_eq!(decode::<Part>(&encode(part)).unwrap().digest(), part.digest());
            part.open(&parameters, node, Some(&key)).ok();
            assert!(Reply::open(input, &part.header, &key, &part.header.station).is_none());
        }
        let ids = |replies: [Reply; 3]| {
            let [first, second, third] = replies.each_ref().map(Reply::match_share);
            Some(MatchShare::ids([&first?, &second?, &third?]))
        };
        decode(input).ok().and_then(ids);
        drop((Secrets::decode(Some(input)), decode::<Secrets>(input)));
        drop((read_record(&parameters, input), unpack_eyes(&parameters, input), decode::<Listing>(input)));
        drop((
            decode::<(Order, Vec<usize>)>(input),
            decode::<Report>(input),
            decode::<Parcel>(input),
            decode::<Results>(input),
        ));
        drop((
            serde_json::from_slice::<Vec<Receipt>>(input),
            serde_json::from_slice::<NodeStatus>(input),
            serde_json::from_slice::<Bytes>(input),
        ));
    }
}
