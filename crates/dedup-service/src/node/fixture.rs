//! One node's state in memory, for the tests of what it makes of a request.

use veilmatch_dedup::{Catalogue, Gallery, Listing, Parameters, PartyId, Record, Reveal, Workers};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::SecretKey;
use veilmatch_templates::iris::{Layout, Rules};

use super::batch::validation::Validator;
use super::state::{
    Calendar, Deletion, FirstAnswer, MarkerKey, PublicState, change_entry, id_hash,
};
use crate::cluster::{Biometric, Cluster, Format, Permission, StationEntry};
use crate::envelope::{Delivery, Envelope, Header, VERSION};
use crate::operation::{Operation, Status};

pub const NOW: u64 = 1_000_000;
pub const STEP: u64 = 50;

/// A node at which "kept" was stored at step 30, and "gone" was deleted at step 40.
pub struct Node {
    pub station: SecretKey,
    pub cluster: Cluster,
    pub state: PublicState,
    pub catalogue: Catalogue,
    pub marker_key: MarkerKey,
}

pub fn calendar() -> Calendar {
    Calendar {
        step: STEP,
        restored_at: 20,
        epoch: 3,
        previous_epoch_until: NOW,
        ..Calendar::default()
    }
}

impl Node {
    pub fn new(may: &[Permission]) -> Self {
        let station = SecretKey::generate();
        let cluster = Cluster {
            format: Format::First,
            id: Fixed::random(),
            model: None,
            layout: Layout::IRIS_MPC,
            reveal: Reveal::Ids,
            requires: vec![Biometric::Left, Biometric::Right],
            rules: Rules::default(),
            nodes: Vec::new(),
            stations: vec![StationEntry::new("north", station.public(), may)],
            faces: None,
        };
        let parameters = Parameters::new(cluster.layout, cluster.rules, cluster.reveal).unwrap();
        let mut catalogue = Gallery::new(PartyId::ALL[0], parameters, Workers::default()).catalogue;
        catalogue.set(
            0,
            Some(Listing::of(
                "kept",
                &Record {
                    eyes: [None, None],
                    sharing: 0,
                    face: None,
                },
            )),
        );
        let marker_key = MarkerKey::generate();
        let mut state = PublicState::default();
        state.apply(&calendar().entry());
        state.apply(&change_entry(0, Some(30)));
        state.apply(
            &Deletion {
                step: 40,
                id_hash: id_hash("gone"),
                order: None,
            }
            .entry(&marker_key),
        );
        Self {
            station,
            cluster,
            state,
            catalogue,
            marker_key,
        }
    }

    pub fn permissive() -> Self {
        Self::new(&[Permission::Enrol, Permission::Check, Permission::Administer])
    }

    pub fn header(&self, operation: Operation, id: &str) -> Header {
        Header {
            version: VERSION,
            cluster: self.cluster.id,
            request: Fixed::random(),
            station: self.station.public(),
            reply_key: self.station.sealing_key(),
            operation,
            id: id.to_owned(),
            epoch: 3,
            step: STEP,
            expires: NOW,
        }
    }

    pub fn deliver(&self, header: Header) -> Delivery {
        let [part, ..] = Envelope::order(header, &self.station).into_parts();
        Delivery::new(part, Some(self.station.public()))
    }

    pub fn validator(&self) -> Validator<'_> {
        let Self {
            cluster,
            state,
            catalogue,
            marker_key,
            ..
        } = self;
        Validator {
            cluster,
            parameters: cluster.parameters("cluster.toml".as_ref()).unwrap(),
            state,
            catalogue,
            marker_key,
            time: NOW,
        }
    }

    pub fn answer(&mut self, header: &Header, status: Status, time: u64) -> FirstAnswer {
        let part = self.deliver(header.clone()).part;
        let envelope = Some(self.marker_key.mark_envelope(&part));
        let first = FirstAnswer {
            status,
            reason: None,
            step: 25,
            time,
            envelope,
        };
        self.state.apply(&first.entry(header));
        first
    }

    pub fn spend(&mut self, answers_today: u64, searches: u64) {
        let mut usage = self.state.usage(&self.station.public(), NOW).unwrap();
        usage.answers_today = answers_today;
        usage.searches = searches;
        self.state.apply(&usage.entry(&self.station.public()));
    }
}
