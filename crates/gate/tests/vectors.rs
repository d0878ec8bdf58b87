//! Every message of a seeded run is pinned, so that a change of protocol cannot pass for a change
//! of style. Material is stored as it is sent. A new value needs a new protocol version.

use std::collections::BTreeMap;

use veilmatch_gate::*;
use veilmatch_kernels::Prg;
use veilmatch_templates::embedding::{
    Embeddings, Encoded, MetricKind, MetricSpec, Role, StandardMetric,
};

const REVEALS: [Reveal; 3] = [Reveal::Any, Reveal::Count, Reveal::Matches];
const LENGTH: usize = 5;
const THRESHOLD: f64 = 0.7;

/// For each kind of message, a hash of all that were sent.
#[derive(Default)]
struct Digests(BTreeMap<&'static str, blake3::Hasher>);

impl Digests {
    fn add(&mut self, kind: &'static str, message: &[u8]) {
        let hasher = self.0.entry(kind).or_default();
        hasher.update(&(message.len() as u64).to_le_bytes());
        hasher.update(message);
    }

    fn lines(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|(kind, hasher)| format!("{:.32} {kind}", hasher.finalize().to_hex()))
            .collect()
    }
}

fn vector(row: usize) -> [f64; LENGTH] {
    std::array::from_fn(|column| ((row + 1) * (column + 3) * 37 % 101) as f64 / 50.0 - 1.0)
}

/// A gate, and a probe that is its first reference.
struct Case {
    metric: StandardMetric,
    plan: Plan,
    gallery: Gallery,
    probe: Encoded,
    rng: Prg,
}

impl Case {
    fn new(kind: MetricKind, ring_bits: u32, references: usize, reveal: Reveal) -> Self {
        let spec = MetricSpec {
            bound: Some(1.0),
            finest_threshold: Some(THRESHOLD),
            ..MetricSpec::new(kind, LENGTH)
        };
        let metric = StandardMetric::new(&spec).unwrap();
        let plan = Plan::new(&metric, references, reveal).unwrap();
        let plan = plan.widened(ring_bits);
        let rows: Vec<_> = (0..references).map(vector).collect();
        let rows = Embeddings::from_rows(&rows).unwrap();
        Self {
            plan,
            gallery: Gallery::encode(plan, &metric, &rows).unwrap(),
            probe: plan.encode(&metric, Role::Probe, &vector(0)).unwrap(),
            metric,
            rng: Prg::from_key(&[1; 16]),
        }
    }

    fn small() -> Self {
        Self::new(MetricKind::Cosine, 0, 3, Reveal::Matches)
    }

    /// Each kind of result, on rings of both widths, with one reference and with several chunks.
    fn all() -> impl Iterator<Item = Self> {
        let shapes = [
            (MetricKind::Cosine, 0, 1),
            (MetricKind::Cosine, 32, 2050),
            (MetricKind::Euclidean, 45, 300),
            (MetricKind::Dot, 64, 9),
        ];
        shapes.into_iter().flat_map(|(kind, bits, references)| {
            REVEALS.map(|reveal| Self::new(kind, bits, references, reveal))
        })
    }

    fn mask() -> GalleryMask {
        GalleryMask::new(&[2; 32])
    }

    fn dealer(&self) -> Dealer {
        Dealer::new(self.plan, &self.metric, THRESHOLD, Self::mask()).unwrap()
    }

    fn sensor(&self) -> Sensor {
        Sensor::new(self.gallery.masked(&Self::mask()))
    }

    fn servers(&mut self, digests: &mut Digests) -> [Server; 2] {
        let masked = self.gallery.masked(&Self::mask());
        let [first, second] = self.gallery.split(&mut self.rng);
        digests.add("gallery share", &first.to_bytes());
        digests.add("gallery share", &second.to_bytes());
        [
            Server::new(false, masked.clone(), first).unwrap(),
            Server::new(true, masked, second).unwrap(),
        ]
    }

    fn dealerless_holder(&mut self, hello: &[u8]) -> Result<(dealerless::Holder, Vec<u8>), Error> {
        let gallery = self.gallery.clone();
        dealerless::Holder::new(gallery, &self.metric, THRESHOLD, hello, &mut self.rng)
    }

    /// The material after a round trip through its bytes.
    fn sent(&self, material: Material, digests: &mut Digests) -> Material {
        let bytes = material.into_bytes();
        digests.add("material", &bytes);
        Material::from_bytes(self.plan, &bytes).unwrap()
    }

    fn finish(&self, steps: [Step; 2], digests: &mut Digests) {
        for step in &steps {
            if let Step::Tally(_, tally) = step {
                digests.add("tally", &tally.to_le_bytes());
            }
        }
        self.open(&Share::from_steps(steps).unwrap(), digests);
    }

    fn open(&self, shares: &[Share; 2], digests: &mut Digests) {
        for share in shares {
            digests.add("share of the result", &share.0);
        }
        let decision = Share::combine(&self.plan, shares.each_ref()).unwrap();
        assert!(decision.matched);
    }
}

#[test]
fn the_messages_of_a_sensor_and_a_holder_are_unchanged() {
    let mut digests = Digests::default();
    for mut case in Case::all() {
        // An agent's mask follows from these bytes, so its stock depends on them.
        digests.add("gallery", &case.gallery.to_bytes());
        let part = case.gallery.masked_part(&Case::mask(), 0).unwrap();
        digests.add("masked gallery", &part);
        let sensor = Sensor::new(Gallery::from_bytes(case.plan, &[part]).unwrap());
        let holder = Holder::new(case.gallery.clone());

        let materials = case.dealer().deal(&mut case.rng);
        let [for_sensor, for_holder] = materials.map(|half| case.sent(half, &mut digests));
        let ready = sensor.prepare(for_sensor).unwrap();
        let (waiting, query) = ready.ask(&case.probe).unwrap();
        digests.add("query", &query);
        let (step, answer) = holder.answer(for_holder, &query).unwrap();
        digests.add("answer", &answer);
        case.finish([waiting.receive(&answer).unwrap(), step], &mut digests);
    }
    let pinned = [
        "3a3bc0801eb638668b68eb09a5a8ea13 answer",
        "cd38b765619fc51c3cfea67ba7189fb0 gallery",
        "bf7ac44ad5b4e18f07bdfec030a7f0e0 masked gallery",
        "d744abaeefc213e33a695894dc722a75 material",
        "01e4b2d2850ba041414a48f8205856d1 query",
        "ecec4ab34adcf061bebcfee6f5009e50 share of the result",
        "438c688e07aa6601fbc00f8899f2595f tally",
    ];
    assert_eq!(digests.lines(), pinned);
}

#[test]
fn the_messages_of_two_servers_are_unchanged() {
    let mut digests = Digests::default();
    for mut case in Case::all() {
        let [first, second] = case.servers(&mut digests);
        let (materials, probe_mask) = case.dealer().deal_to_servers(&mut case.rng);
        let [for_first, for_second] = materials.map(|half| case.sent(half, &mut digests));
        let queries = probe_mask.hide(&case.probe, &mut case.rng).unwrap();
        digests.add("query", &queries[0]);
        digests.add("query", &queries[1]);
        let (first, from_first) = first.begin(for_first, &queries[0]).unwrap();
        let (second, from_second) = second.begin(for_second, &queries[1]).unwrap();
        digests.add("part of the scores", &from_first);
        digests.add("part of the scores", &from_second);
        let steps = [
            first.receive(&from_second).unwrap(),
            second.receive(&from_first).unwrap(),
        ];
        case.finish(steps, &mut digests);
    }
    let pinned = [
        "01d545b8241193ec1c0ccf5644242e3a gallery share",
        "ac810bfc6ab736881e245edcba343af8 material",
        "4b2ded111a46641783e28fc5cda7016f part of the scores",
        "d59621ba03292bc4df3b4b503488eb99 query",
        "a13b5371c0bf22836ff022fce69a8f46 share of the result",
        "cd5af697924b1d6f309397d452174fbc tally",
    ];
    assert_eq!(digests.lines(), pinned);
}

#[test]
fn the_messages_without_a_dealer_are_unchanged() {
    let mut digests = Digests::default();
    for mut case in Case::all() {
        let (greeting, hello) = dealerless::Greeting::new(case.plan, &mut case.rng);
        digests.add("hello", &hello);
        let (mut holder, reply) = case.dealerless_holder(&hello).unwrap();
        digests.add("base transfers", &reply);
        let mut sensor = greeting.finish(&reply).unwrap();
        for kind in ["first query", "second query"] {
            let watch = |message: &[u8]| digests.add(kind, message);
            let shares = dealerless::converse(&mut sensor, &mut holder, &case.probe, watch);
            case.open(&shares.unwrap(), &mut digests);
        }
    }
    let pinned = [
        "f80cfe7f591a5026a8f4003a2e82f5fa base transfers",
        "50841fe413661c78c95d723a3921d3e0 first query",
        "8655921d8ef2fd6a6c191817b8e93bfb hello",
        "b29979a7e4402f703b23aa09311cea17 second query",
        "e70b20bb96e79dfee394f87245bc3f5d share of the result",
    ];
    assert_eq!(digests.lines(), pinned);
}

/// Checks that `read` takes a message, and refuses it empty, a byte short or a byte long.
#[track_caller]
fn assert_only_whole<T>(message: &[u8], mut read: impl FnMut(&[u8]) -> Result<T, Error>) {
    assert!(read(message).is_ok());
    let short = &message[..message.len() - 1];
    let long = [message, &[0]].concat();
    for wrong in [&[], short, &long] {
        let outcome = read(wrong).map(drop);
        assert!(matches!(outcome, Err(Error::Malformed(_))), "{outcome:?}");
    }
}

#[test]
fn a_dealt_message_of_another_length_or_for_another_party_is_refused() {
    let case = Case::small();
    let deal = || case.dealer().deal(&mut Prg::from_key(&[3; 16]));
    let holder = Holder::new(case.gallery.clone());
    let ask = || {
        let [for_sensor, _] = deal();
        let ready = case.sensor().prepare(for_sensor).unwrap();
        ready.ask(&case.probe).unwrap()
    };
    let answer = |query: &[u8]| {
        let [_, for_holder] = deal();
        holder.answer(for_holder, query)
    };

    let gallery = case.gallery.to_bytes();
    assert_only_whole(&gallery, |bytes| Gallery::from_bytes(case.plan, &[bytes]));
    let [mut material, _] = deal().map(Material::into_bytes);
    assert_only_whole(&material, |bytes| Material::from_bytes(case.plan, bytes));
    let (_, query) = ask();
    assert_only_whole(&query, answer);
    let (_, scores) = answer(&query).unwrap();
    assert_only_whole(&scores, |bytes| ask().0.receive(bytes));

    let [for_sensor, for_holder] = deal();
    assert!(case.sensor().prepare(for_holder).is_err());
    assert!(holder.answer(for_sensor, &query).is_err());
    // The first byte is the party.
    material[0] = 2;
    assert!(Material::from_bytes(case.plan, &material).is_err());
}

#[test]
fn a_servers_query_of_another_length_is_refused() {
    let mut case = Case::small();
    let [server, _] = case.servers(&mut Digests::default());
    let deal = || case.dealer().deal_to_servers(&mut Prg::from_key(&[3; 16]));
    let (_, probe_mask) = deal();
    let [query, _] = probe_mask.hide(&case.probe, &mut Prg::from_os()).unwrap();
    assert_only_whole(&query, |bytes| {
        let ([material, _], _) = deal();
        server.begin(material, bytes)
    });
}

#[test]
fn a_share_of_another_length_and_an_impossible_count_are_refused() {
    let combine = |reveal, first: &[u8], second: &[u8]| {
        let plan = Case::new(MetricKind::Cosine, 0, 9, reveal).plan;
        Share::combine(&plan, [&Share(first.into()), &Share(second.into())])
    };
    for (reveal, bytes) in REVEALS.into_iter().zip([1, 4, 2]) {
        let zero = vec![0; bytes];
        assert_only_whole(&zero, |share| combine(reveal, share, &zero));
        assert_only_whole(&zero, |share| combine(reveal, &zero, share));
    }
    assert!(combine(Reveal::Count, &[4, 0, 0, 0], &[5, 0, 0, 0]).is_ok());
    assert!(combine(Reveal::Count, &[5, 0, 0, 0], &[5, 0, 0, 0]).is_err());
}

#[test]
fn a_transfer_of_another_length_or_off_the_curve_is_refused() {
    let greet = || dealerless::Greeting::new(Case::small().plan, &mut Prg::from_key(&[3; 16]));
    let holder = |hello: &[u8]| Case::small().dealerless_holder(hello);
    let (_, hello) = greet();
    assert_only_whole(&hello, holder);
    assert!(holder(&[0xff; 32]).is_err());
    let (_, reply) = holder(&hello).unwrap();
    assert_only_whole(&reply, |bytes| greet().0.finish(bytes));
    assert!(greet().0.finish(&vec![0xff; reply.len()]).is_err());

    let ask = || {
        let mut sensor = greet().0.finish(&reply).unwrap();
        let choices = sensor.ask(&Case::small().probe).unwrap();
        (sensor, choices)
    };
    let transfer = |choices: &[u8]| holder(&hello).unwrap().0.receive(choices);
    let (_, choices) = ask();
    assert_only_whole(&choices, transfer);
    let (references, _) = transfer(&choices).unwrap();
    assert_only_whole(&references.unwrap(), |bytes| ask().0.receive(bytes));
}
