use super::*;
use crate::DoorSensor;
use crate::door::Service;
use crate::messages::MAX_STOCK;
use crate::server::agent::Agent;
use crate::server::dealer::Dealer;

#[track_caller]
fn assert_bad_input<T>(outcome: Result<T>, expected: &str) {
    match outcome {
        Err(Error::Input(cause)) => assert!(cause.to_string().contains(expected), "{cause}"),
        other => panic!("not bad input: {:?}", other.err()),
    }
}

fn role(site: &Site, name: &str) -> std::sync::Arc<Member> {
    Member::open(&site.settings(name)).unwrap().into()
}

#[test]
fn no_two_roles_share_a_key_and_no_two_agents_a_name() {
    let site = Site::new();
    site.edit_door("sensor", |door| door.verifier.key = door.dealer.key);
    assert_bad_input(role(&site, "sensor").door(), "two roles have one key");
    site.edit_door("agent", |door| {
        let address = door.agents[0].address.clone();
        door.agents.push(Service {
            name: "agent".to_owned(),
            address,
            key: PublicKey::random(),
        });
    });
    assert_bad_input(role(&site, "agent").door(), "two agents have one name");
}

#[test]
fn a_role_needs_its_key_in_the_door_file_and_its_settings() {
    let site = Site::new();
    assert_bad_input(
        serve(&site.settings("sensor"), |_| Ok(())),
        "no dealer, verifier or agent",
    );
    assert_bad_input(
        DoorSensor::open(&site.settings("agent"), None),
        "no sensor with the key",
    );
    site.edit_settings("sensor", |settings| settings.stock = None);
    assert_bad_input(
        DoorSensor::open(&site.settings("sensor"), None),
        "needs `stock`",
    );
    site.edit_settings("dealer", |settings| settings.threshold = Some(1.5));
    assert_bad_input(
        site.runtime.block_on(Dealer::start(&role(&site, "dealer"))),
        "from -1 to 1",
    );
}

#[test]
fn references_and_probes_come_from_the_doors_model() {
    let site = Site::new();
    for name in ["agent", "sensor"] {
        site.edit_door(name, |door| door.model = Some("first".to_owned()));
    }
    site.edit_settings("agent", |settings| {
        settings.model = Some("second".to_owned())
    });
    assert_bad_input(Agent::start(&role(&site, "agent")), "first");
    let sensor = DoorSensor::open(&site.settings("sensor"), Some("second")).unwrap();
    assert_bad_input(sensor.probe("agent", &[1.0, 0.0]), "first");
}

#[test]
fn a_sensor_stocks_only_so_much() {
    let site = Site::new();
    let sensor = DoorSensor::open(&site.settings("sensor"), None).unwrap();
    assert_bad_input(sensor.stock_up("agent", MAX_STOCK + 1), "at most");
}
