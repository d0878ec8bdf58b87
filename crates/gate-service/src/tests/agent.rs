use veilmatch_gate::{Gallery, Material, Sensor};
use veilmatch_node::encoding::{Bytes, Fixed, Hidden};
use veilmatch_templates::embedding::{Metric, Role};

use super::*;
use crate::messages::{MAX_STOCK, Move, SessionId};
use crate::server::dealer::Delivery;
use crate::stock::Stock;

fn other(edition: Edition) -> Edition {
    Edition {
        version: Fixed::random(),
        ..edition
    }
}

fn blank_delivery(site: &Site, edition: Edition, count: usize) -> Delivery {
    let materials = (0..count)
        .map(|_| (SessionId::random(), Bytes(b"no material"[..].into())))
        .collect();
    Delivery {
        sensor: site.key("sensor"),
        edition,
        materials,
    }
}

/// The agent's own, with no term.
fn stock(site: &Site) -> Stock {
    Stock::open(
        &site.path("agent-stock"),
        &site.key("sensor"),
        &site.edition().version,
        u64::MAX,
    )
    .unwrap()
}

fn play(site: &Site, id: SessionId, next: Move) -> Result<()> {
    site.call("sensor", "agent", "/v1/move", &(id, next))
}

/// A session that is claimed, and its honest query.
fn claimed(site: &Site) -> (SessionId, Move) {
    let door = site.door();
    let edition = site.edition();
    let plan = door.plan(edition.references).unwrap();
    let (id, material) = site.deal(1).remove(0);
    let part: Hidden = site
        .call("sensor", "agent", "/v1/gallery", &(edition, 0usize))
        .unwrap();
    let sensor = Sensor::new(Gallery::from_bytes(plan, &[part]).unwrap());
    let ready = sensor
        .prepare(Material::from_bytes(plan, &material).unwrap())
        .unwrap();
    let probe = door
        .metric()
        .unwrap()
        .encode(Role::Probe, &[1.0, 0.0])
        .unwrap();
    play(site, id, Move::Claim(edition)).unwrap();
    (id, Move::Query(Bytes(ready.ask(&probe).unwrap().1)))
}

#[test]
fn only_a_sensor_may_read_or_play() {
    let (site, _events) = Site::running();
    let edition = site.edition();
    assert_eq!(
        site.refusal("dealer", "agent", "/v1/edition", &site.door().terms()),
        "forbidden"
    );
    assert_eq!(
        site.refusal("dealer", "agent", "/v1/gallery", &(edition, 0usize)),
        "forbidden"
    );
    assert_eq!(
        site.refusal(
            "dealer",
            "agent",
            "/v1/move",
            &(SessionId::random(), Move::Abort)
        ),
        "forbidden"
    );
}

#[test]
fn only_the_dealer_may_take_the_mask_or_deliver() {
    let (site, _events) = Site::running();
    let delivery = blank_delivery(&site, site.edition(), 1);
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/mask", &site.door().terms()),
        "forbidden"
    );
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/delivery", &delivery),
        "forbidden"
    );
}

#[test]
fn a_strangers_body_is_not_even_read() {
    let (site, _events) = Site::running();
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/edition", &()),
        "malformed"
    );
    site.edit_door("agent", |door| door.sensors.clear());
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/edition", &()),
        "forbidden"
    );
}

#[test]
fn other_terms_and_editions_are_refused() {
    let (site, _events) = Site::running();
    let terms = Fixed::<32>::random();
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/edition", &terms),
        "other terms"
    );
    assert_eq!(
        site.refusal("dealer", "agent", "/v1/mask", &terms),
        "other terms"
    );

    let stale = other(site.edition());
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/gallery", &(stale, 0usize)),
        "changed"
    );
    assert_eq!(
        site.refusal(
            "dealer",
            "agent",
            "/v1/delivery",
            &blank_delivery(&site, stale, 1)
        ),
        "changed"
    );
    assert_eq!(
        problem(play(&site, SessionId::random(), Move::Claim(stale))),
        "changed"
    );
    assert_eq!(
        site.refusal("sensor", "agent", "/v1/gallery", &(site.edition(), 1usize)),
        "malformed"
    );
}

#[test]
fn a_piece_is_claimed_once_and_must_be_material() {
    let (site, _events) = Site::running();
    let (id, query) = claimed(&site);
    play(&site, id, query).unwrap();
    assert_eq!(
        problem(play(&site, id, Move::Claim(site.edition()))),
        "spent"
    );

    let delivery = blank_delivery(&site, site.edition(), 1);
    site.call::<()>("dealer", "agent", "/v1/delivery", &delivery)
        .unwrap();
    assert_eq!(
        problem(play(
            &site,
            delivery.materials[0].0,
            Move::Claim(site.edition())
        )),
        "malformed"
    );
}

#[test]
fn a_move_that_is_out_of_turn_or_malformed_ends_its_session() {
    let (site, _events) = Site::running();
    for (wrong, expected) in [
        (Move::Tally(0), "no session"),
        (Move::Claim(site.edition()), "no session"),
        (Move::Query(Bytes(b"?"[..].into())), "malformed"),
    ] {
        let (id, query) = claimed(&site);
        assert_eq!(problem(play(&site, id, wrong)), expected);
        assert_eq!(problem(play(&site, id, query)), "no session");
    }
}

#[test]
fn a_session_ends_when_the_references_change() {
    let (site, _events) = Site::running();
    let (id, query) = claimed(&site);
    site.change_references();
    assert_eq!(problem(play(&site, id, query)), "no session");
}

#[test]
fn a_delivery_clears_away_any_surplus() {
    let (site, _events) = Site::running();
    for count in [MAX_STOCK + 3, 1] {
        site.call::<()>(
            "dealer",
            "agent",
            "/v1/delivery",
            &blank_delivery(&site, site.edition(), count),
        )
        .unwrap();
    }
    assert_eq!(stock(&site).ids().len(), MAX_STOCK + 1);
}

#[test]
fn the_agent_keeps_stock_for_thirty_days_or_as_its_door_file_says() {
    let (site, _events) = Site::running();
    let stock = stock(&site);
    let aged = |hours: u64| {
        let (id, _) = site.deal(1).remove(0);
        let material = stock.take(&id).unwrap().unwrap();
        stock
            .put(&[(id, Bytes(material))], process::now() - hours * 3600)
            .unwrap();
        id
    };
    let claim = |id| play(&site, id, Move::Claim(site.edition()));
    claim(aged(30 * 24 - 1)).unwrap();
    assert_eq!(problem(claim(aged(30 * 24 + 1))), "spent");
    site.edit_door("agent", |door| door.stock_days = 2.try_into().ok());
    assert_eq!(problem(claim(aged(2 * 24 + 1))), "spent");

    aged(2 * 24 + 1);
    let (fresh, _) = site.deal(1).remove(0);
    assert_eq!(stock.ids(), [fresh]);
}
