//! The JSON of every message is pinned, so that devices of one release log in to servers of another.
//! `veilmatch-login` pins the proofs inside them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{from_str, to_string};
use veilmatch_login::{Policy, Scheme};
use veilmatch_node::encoding::Bytes;
use veilmatch_templates::iris::Rules;

use crate::messages::{Challenge, Change, Hello, Order, Response, Verdict};

const NONCE: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

/// Checks that a message is written as this text, and read from it.
#[track_caller]
fn assert_pinned<T: Serialize + DeserializeOwned>(message: T, text: &str) {
    assert_eq!(to_string(&message).unwrap(), text);
    assert_eq!(to_string(&from_str::<T>(text).unwrap()).unwrap(), text);
}

#[test]
fn the_messages_of_a_login_are_unchanged() {
    let hello = Hello {
        account: "a".to_owned(),
        token: None,
        scheme: None,
        model: None,
    };
    assert_pinned(
        hello,
        r#"{"account":"a","token":null,"scheme":null,"model":null}"#,
    );
    let challenge = Challenge {
        nonce: Bytes([1; 32]),
        enrolment: None,
        centre: None,
    };
    assert_pinned(
        challenge,
        &format!(r#"{{"nonce":"{NONCE}","enrolment":null}}"#),
    );
    let message = Bytes([0xfb, 0xff][..].into());
    assert_pinned(Response { message }, r#"{"message":"+/8="}"#);

    let verdict = |token: Option<&str>| Verdict {
        accepted: token.is_some(),
        token: token.map(str::to_owned),
    };
    assert_pinned(verdict(None), r#"{"accepted":false}"#);
    assert_pinned(verdict(Some("t")), r#"{"accepted":true,"token":"t"}"#);
}

#[test]
fn the_messages_of_an_enrolment_are_unchanged() {
    let hello = Hello {
        account: "a".to_owned(),
        token: Some("t".to_owned()),
        scheme: Some(Scheme::Pairing),
        model: Some("m".to_owned()),
    };
    assert_pinned(
        hello,
        r#"{"account":"a","token":"t","scheme":"pairing","model":"m"}"#,
    );
    let policy = Policy::face(64, 0.5).unwrap();
    let challenge = Challenge {
        nonce: Bytes([1; 32]),
        enrolment: Some((Scheme::Ristretto, policy, Bytes(vec![1, 2, 3]))),
        centre: None,
    };
    let enrolment = r#"["ristretto",{"face":{"length":64,"threshold":0.5}},"AQID"]"#;
    assert_pinned(
        challenge,
        &format!(r#"{{"nonce":"{NONCE}","enrolment":{enrolment}}}"#),
    );

    let policy = Policy::Iris {
        layout: "16x256x4".parse().unwrap(),
        rules: Rules::default(),
    };
    let text = concat!(
        r#"["lattice",{"iris":{"layout":"16x256x4","rules":{"threshold":0.345,"rotations":15,"#,
        r#""eyes":"either","sides":"any","min_valid":0.4,"min_overlap":0.125,"mirror":false,"#,
        r#""paired_masks":false}}}]"#,
    );
    assert_pinned((Scheme::Lattice, policy), text);
}

#[test]
fn a_challenge_with_a_centre_is_unchanged() {
    let hash = "ab".repeat(32);
    let policy = format!(r#"{{"face":{{"length":2,"threshold":0.5,"centre_hash":"{hash}"}}}}"#);
    let text = format!(
        r#"{{"nonce":"{NONCE}","enrolment":["pairing",{policy},""],"centre":[0.25,-0.5]}}"#
    );
    let challenge: Challenge = from_str(&text).unwrap();
    assert_eq!(challenge.centre.as_ref().unwrap().entries(), [0.25, -0.5]);
    assert_pinned(challenge, &text);
}

#[test]
fn an_operators_orders_are_unchanged() {
    for (change, name) in [
        (Change::Invite, "invite"),
        (Change::Unlock, "unlock"),
        (Change::Revoke, "revoke"),
        (Change::Delete, "delete"),
    ] {
        let account = "a".to_owned();
        let text = format!(r#"{{"account":"a","change":"{name}"}}"#);
        assert_pinned(Order { account, change }, &text);
    }
}

#[test]
fn unknown_and_missing_fields_and_bad_bytes_are_refused() {
    assert!(from_str::<Hello>(r#"{"account":"a"}"#).is_ok());
    assert!(from_str::<Hello>(r#"{"token":"t"}"#).is_err());
    assert!(from_str::<Hello>(r#"{"account":"a","threshold":0}"#).is_err());
    assert!(from_str::<Hello>(r#"{"account":"a","scheme":"plain"}"#).is_err());
    assert!(from_str::<Challenge>(r#"{"nonce":"AQID"}"#).is_err());
    assert!(from_str::<Response>(r#"{"message":"-_8="}"#).is_err());
    assert!(from_str::<Response>(r#"{"message":"","accepted":true}"#).is_err());
    assert!(from_str::<Verdict>("{}").is_err());
    assert!(from_str::<Order>(r#"{"account":"a","change":"rename"}"#).is_err());
}
