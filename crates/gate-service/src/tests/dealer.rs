use veilmatch_node::encoding::{Bytes, Fixed};

use super::*;
use crate::DoorSensor;
use crate::stock::Stock;

#[test]
fn only_a_sensor_may_order_and_only_the_verifier_ask_the_threshold() {
    let (site, _events) = Site::running();
    assert_eq!(
        site.refusal("agent", "dealer", "/v1/order", &site.order(1)),
        "forbidden"
    );
    assert_eq!(
        site.refusal("sensor", "dealer", "/v1/threshold", &()),
        "forbidden"
    );
}

#[test]
fn an_order_names_a_known_agent_and_its_present_references() {
    let (site, _events) = Site::running();
    let order = Order {
        agent: "nobody".to_owned(),
        ..site.order(1)
    };
    assert_eq!(
        site.refusal("sensor", "dealer", "/v1/order", &order),
        "unknown agent"
    );
    let order = site.order(1);
    site.change_references();
    assert_eq!(
        site.refusal("sensor", "dealer", "/v1/order", &order),
        "changed"
    );
}

#[test]
fn nothing_is_dealt_under_another_thresholds_tag() {
    let (site, _events) = Site::running();
    let tag = Fixed::random();
    for role in ["dealer", "agent", "sensor"] {
        site.edit_door(role, |door| door.threshold_tag = tag);
    }
    assert_eq!(
        site.refusal("sensor", "dealer", "/v1/order", &site.order(1)),
        "internal"
    );
}

#[test]
fn material_that_does_not_fit_is_the_dealers_fault() {
    let (site, _events) = Site::running();
    let (id, _) = site.deal(1).remove(0);
    let version = site.edition().version;
    let stock = Stock::open(&site.path("sensor-stock"), &site.key("agent"), &version, 60).unwrap();
    let misfit = Bytes([0; 40][..].into());
    stock.put(&[(id, misfit)], process::now()).unwrap();
    let sensor = DoorSensor::open(&site.settings("sensor"), None).unwrap();
    let outcome = sensor.probe("agent", &[1.0, 0.0]);
    assert!(matches!(outcome, Err(Error::Peer(_))), "{outcome:?}");
}
