use veilmatch_node::encoding::{Bytes, Fixed};

use super::*;
use crate::messages::{Report, SessionId, Subject};
use crate::server::verifier::MAX_WAITING;

fn subject(site: &Site) -> Subject {
    Subject {
        session: SessionId::random(),
        sensor: site.key("sensor"),
        agent: site.key("agent"),
        terms: site.door().terms(),
        references: 2,
    }
}

fn report(site: &Site, from: &str, subject: &Subject, share: Option<&[u8]>) -> Result<()> {
    let report = Report {
        subject: subject.clone(),
        share: share.map(|share| Bytes(share.into())),
    };
    site.call(from, "verifier", "/v1/report", &report)
}

/// A whole session, in which the first reference matches.
fn matching(site: &Site) -> Result<()> {
    let subject = subject(site);
    report(site, "agent", &subject, Some(&[0]))?;
    report(site, "sensor", &subject, Some(&[1]))
}

#[track_caller]
fn assert_aborted(event: Event) {
    assert!(event.aborted && !event.decision.matched, "{event:?}");
}

#[test]
fn a_report_comes_from_a_party_of_this_door_under_its_terms() {
    let (site, events) = Site::running();
    let good = subject(&site);
    for (from, subject, expected) in [
        ("dealer", good.clone(), "forbidden"),
        (
            "agent",
            Subject {
                sensor: site.key("dealer"),
                ..good.clone()
            },
            "forbidden",
        ),
        (
            "sensor",
            Subject {
                agent: site.key("dealer"),
                ..good.clone()
            },
            "forbidden",
        ),
        (
            "sensor",
            Subject {
                terms: Fixed::random(),
                ..good.clone()
            },
            "other terms",
        ),
        (
            "sensor",
            Subject {
                references: 0,
                ..good.clone()
            },
            "malformed",
        ),
    ] {
        assert_eq!(problem(report(&site, from, &subject, None)), expected);
    }
    assert!(events.try_recv().is_err());
    assert_eq!(
        site.refusal("sensor", "verifier", "/v1/terms", &good.terms),
        "forbidden"
    );
}

#[test]
fn one_party_cannot_give_both_shares() {
    let (site, events) = Site::running();
    let subject = subject(&site);
    report(&site, "sensor", &subject, Some(&[0])).unwrap();
    report(&site, "sensor", &subject, Some(&[1])).unwrap();
    assert_aborted(events.try_recv().unwrap());
}

#[test]
fn a_malformed_share_aborts_and_a_late_one_is_refused() {
    let (site, events) = Site::running();
    let malformed = subject(&site);
    report(&site, "agent", &malformed, Some(&[0])).unwrap();
    report(&site, "sensor", &malformed, Some(&[1, 1])).unwrap();
    assert_aborted(events.try_recv().unwrap());

    let given_up = subject(&site);
    report(&site, "sensor", &given_up, None).unwrap();
    assert_aborted(events.try_recv().unwrap());
    for from in ["agent", "sensor", "agent"] {
        assert_eq!(
            problem(report(&site, from, &given_up, Some(&[1]))),
            "aborted"
        );
    }
    assert!(events.try_recv().is_err());
}

#[test]
fn a_silent_session_is_aborted() {
    let (site, events) = Site::running();
    let subject = subject(&site);
    report(&site, "agent", &subject, Some(&[0])).unwrap();
    assert_aborted(events.recv_timeout(Duration::from_secs(60)).unwrap());
    assert_eq!(
        problem(report(&site, "sensor", &subject, Some(&[1]))),
        "aborted"
    );
}

#[test]
fn only_so_many_sessions_may_wait() {
    let (site, _events) = Site::running();
    let sensor = Member::open(&site.settings("sensor")).unwrap();
    let verifier = site.door().verifier;
    let subject = subject(&site);
    let open = || {
        let report = Report {
            subject: Subject {
                session: SessionId::random(),
                ..subject.clone()
            },
            share: None,
        };
        site.runtime
            .block_on(sensor.call::<()>(&verifier, "/v1/report", &report))
    };
    for _ in 0..MAX_WAITING {
        open().unwrap();
    }
    assert!(matches!(open(), Err(Error::Unavailable(_))));
}

#[test]
fn only_the_dealer_retires_a_threshold_and_open_sessions_with_it() {
    let (site, events) = Site::running();
    let tag = Fixed::<32>::random();
    assert_eq!(
        site.refusal("sensor", "verifier", "/v1/threshold", &tag),
        "forbidden"
    );
    let open = subject(&site);
    report(&site, "agent", &open, Some(&[0])).unwrap();
    site.call::<()>("dealer", "verifier", "/v1/threshold", &tag)
        .unwrap();
    // The dealer of the old threshold may still be running.
    site.call::<()>(
        "dealer",
        "verifier",
        "/v1/reminder",
        &site.door().threshold_tag,
    )
    .unwrap();
    assert_eq!(
        site.refusal("sensor", "verifier", "/v1/reminder", &tag),
        "forbidden"
    );
    assert_eq!(
        problem(report(&site, "sensor", &open, Some(&[1]))),
        "retired"
    );
    assert!(events.try_iter().all(|event| event.aborted));
}

#[test]
fn a_sensor_past_its_budget_opens_nothing() {
    let (site, events) = Site::running();
    assert_eq!(site.door().sensors[0].budget(), 2000);
    site.edit_door("verifier", |door| {
        door.sensors[0].verdicts_per_day = Some(1)
    });
    matching(&site).unwrap();
    assert!(events.try_recv().unwrap().decision.matched);
    assert_eq!(problem(matching(&site)), "quota");
    assert_aborted(events.try_recv().unwrap());
}

#[test]
fn shares_that_do_not_combine_are_charged_like_a_verdict() {
    let (site, _events) = Site::running();
    site.edit_door("verifier", |door| {
        door.sensors[0].verdicts_per_day = Some(1)
    });
    let malformed = || {
        let subject = subject(&site);
        report(&site, "agent", &subject, Some(&[0]))?;
        report(&site, "sensor", &subject, Some(&[1, 1]))
    };
    malformed().unwrap();
    assert_eq!(problem(malformed()), "quota");
}

#[test]
fn a_verdict_that_cannot_be_counted_opens_nothing() {
    let (site, events) = Site::running();
    fs::remove_dir_all(site.path("verifier-data")).unwrap();
    assert_eq!(problem(matching(&site)), "internal");
    assert_aborted(events.try_recv().unwrap());
}

#[test]
fn a_result_that_reaches_no_lock_is_a_failure() {
    let (site, events) = Site::running();
    drop(events);
    assert!(matches!(matching(&site), Err(Error::Unavailable(_))));
}
