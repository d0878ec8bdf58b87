//! The dedup service's operations and access rules, with real processes.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use common::cluster::{Cluster, named, statuses};
use common::process::{free_ports, scrape};
use serde_json::{Value, json};
use veilmatch::node::client::{Connection, Method};
use veilmatch::node::keys::SecretKey;
use veilmatch::node::tls::Endpoint;
use veilmatch::node::{Error, process};

/// Calls a node as a stranger would.
fn call(
    cluster: &Cluster,
    node: usize,
    method: Method,
    path: &str,
    body: &str,
) -> Result<String, Error> {
    process::client_runtime()?.block_on(async {
        let address = format!("127.0.0.1:{}", usize::from(cluster.base_port) + node - 1);
        let mut connection = Connection::open(
            &Endpoint::new(&SecretKey::generate()),
            &address,
            cluster.key_of(node).parse().unwrap(),
        )
        .await?;
        Ok(String::from_utf8(connection.call(method, path, body.into()).await?.into()).unwrap())
    })
}

#[test]
fn the_service_answers_as_run_does_and_sending_again_is_safe() {
    let cluster = Cluster::started(&["--reveal", "ids", "--mirror"]);
    let mut people: Vec<_> = cluster.people.enrolments(300, 60).collect();
    people.extend([
        people[3].clone(),
        named(&people[0].id, cluster.people.person(900)),
        named("mirrored", people[0].mirrored()),
    ]);
    cluster.write_people("all.jsonl", &people);
    let expected = cluster.json(&[
        "dedup",
        "run",
        "all.jsonl",
        "--layout",
        "8x128x2",
        "--mirror",
    ]);
    assert!(statuses(&expected).ends_with("rejected duplicate"));
    for _ in 0..2 {
        assert_eq!(
            cluster.json(&["dedup", "enroll", "--config", "client.toml", "all.jsonl"]),
            expected
        );
        assert_eq!(cluster.status()["enrolled"], 240);
    }
}

#[test]
fn every_operation_works_and_survives_a_graceful_restart() {
    let mut cluster = Cluster::started(&[]);
    let [a, b, c] =
        [("a", 1), ("b", 2), ("c", 3)].map(|(id, number)| named(id, cluster.people.person(number)));
    let [a_again, b_again] = [1, 2].map(|number| cluster.people.again(number, 10 + number));
    assert_eq!(
        cluster.ask("import", &[a.clone(), b.clone(), a.clone()]),
        "enrolled enrolled enrolled"
    );
    assert_eq!(
        cluster.ask("check", &[a_again.clone(), c.clone(), c.clone()]),
        "duplicate unique unique"
    );
    assert_eq!(
        cluster.json(&["dedup", "check", "--config", "client.toml", "people.jsonl"])[0],
        json!({"id": a_again.id, "status": "duplicate"})
    );
    assert_eq!(
        cluster.ask(
            "verify",
            &[named("a", a_again.clone()), named("b", a_again), c.clone()]
        ),
        "verified mismatch rejected"
    );
    assert_eq!(
        cluster.ask("replace", &[named("a", b_again), named("a", c.clone())]),
        "duplicate replaced"
    );
    assert_eq!(
        statuses(&cluster.json(&[
            "dedup",
            "delete",
            "--config",
            "client.toml",
            "b",
            "b",
            "nobody"
        ])),
        "deleted absent absent"
    );

    assert!(
        cluster
            .nodes
            .iter_mut()
            .all(|node| node.take().unwrap().terminate())
    );
    assert!(
        cluster
            .refusal()
            .contains("gave up after 1 seconds: node 1: cannot reach")
    );
    cluster.start_all();
    assert_eq!(cluster.ask("check", &[a, b, c]), "unique unique duplicate");
    for private in [
        "node1.key",
        "client.key",
        "node2-data/data.sqlite",
        "node2-data/data.sqlite-journal",
        "node3-data/secret",
    ] {
        assert_eq!(
            fs::metadata(cluster.path(private))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{private}"
        );
    }
    assert!(
        fs::read_to_string(cluster.path("node2.log"))
            .unwrap()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
}

#[test]
fn operators_set_up_apart_and_rotate_a_key() {
    let mut cluster = Cluster::unconfigured("8x128x2");
    cluster.ok(&["dedup", "init", ".", "--cluster", "--layout", "8x128x2"]);
    for node in 1..=3 {
        let address = format!("127.0.0.1:{}", cluster.base_port + node - 1);
        let entry = cluster.ok(&[
            "dedup",
            "init",
            ".",
            "--node",
            &node.to_string(),
            "--address",
            &address,
        ]);
        cluster.edit(&format!("node{node}.toml"), |text| {
            text.replace("0.0.0.0", "127.0.0.1")
        });
        cluster.edit("cluster.toml", |text| text + &entry);
    }
    let entry = cluster.ok(&["dedup", "init", ".", "--station", "north"]);
    cluster.edit("cluster.toml", |text| text + &entry);
    assert!(
        cluster
            .fails(2, &["dedup", "init", ".", "--station", "south"])
            .contains("exists already")
    );
    let defaults = "may = [\"enrol\", \"verify\"]\nanswers_per_day = 10000\nmatches = 250\nverifications = 100\n";
    assert!(entry.ends_with(defaults), "{entry}");
    cluster.start_all();
    assert_eq!(
        cluster.ask("enroll", &[cluster.people.person(1)]),
        "enrolled"
    );

    let old = cluster.key_of(2);
    let new = cluster.ok(&["keygen", "next.key"]);
    cluster.edit("cluster.toml", |text| text.replace(&old, new.trim()));
    cluster.wait_for_problem("its key is not the one on file");
    fs::rename(cluster.path("next.key"), cluster.path("node2.key")).unwrap();
    cluster.start(2);
    assert_eq!(
        cluster.ask("enroll", &[cluster.people.again(1, 2)]),
        "duplicate"
    );
}

#[test]
fn one_person_sent_through_two_stations_at_once_is_enrolled_once() {
    let cluster = Cluster::started(&[]);
    for (round, station) in ["north", "south"].into_iter().enumerate() {
        cluster.add_station(station, "enrol");
        let capture = |number| {
            named(
                &format!("{station}-{number}"),
                cluster.people.again(number, 1000 * round + number),
            )
        };
        // The second eye's noise is the same in both, so that the captures surely match.
        let people: Vec<_> = (0..200)
            .map(|number| {
                let mut person = capture(number);
                person.eyes[1] = cluster.people.person(number).eyes[1].take();
                person
            })
            .collect();
        cluster.write_people(&format!("{station}.jsonl"), &people);
    }
    let enrol = |station| {
        cluster
            .command(&[
                "dedup",
                "enroll",
                "--config",
                &format!("{station}/client.toml"),
                &format!("{station}.jsonl"),
                "--json",
            ])
            .stdout(Stdio::piped())
            .spawn()
    };
    let [north, south] = ["north", "south"]
        .map(enrol)
        .map(|child| String::from_utf8(child.unwrap().wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(
        north
            .lines()
            .zip(south.lines())
            .filter(|(north, south)| north.contains("enrolled") != south.contains("enrolled"))
            .count(),
        200
    );
    assert_eq!(cluster.status()["enrolled"], 200);
}

#[test]
fn each_node_itself_refuses_unknown_revoked_and_underprivileged_stations() {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    let entry = cluster.add_station("north", "check");
    fs::copy(cluster.path("cluster.toml"), cluster.path("third.toml")).unwrap();
    cluster.edit("node3.toml", |text| {
        text.replace("cluster.toml", "third.toml")
    });
    cluster.start_all();
    cluster.write_people("one.jsonl", &[cluster.people.person(1)]);
    let north = |command| {
        [
            "dedup",
            command,
            "--config",
            "north/client.toml",
            "one.jsonl",
        ]
    };
    assert_eq!(statuses(&cluster.json(&north("check"))), "unique");
    for command in ["enroll", "import", "replace", "delete"] {
        assert!(
            cluster
                .fails(1, &north(command))
                .contains("lacks the permission"),
            "{command}"
        );
    }
    cluster.ok(&[
        &north("seal")[..],
        &["--operation", "check", "-o", "sealed.jsonl"],
    ]
    .concat());

    // Only the third operator revokes it, and another station carries its envelope.
    cluster.edit("third.toml", |text| text.replace(&entry, ""));
    assert!(
        cluster
            .fails(1, &north("check"))
            .contains("node 3: the station is unknown or has been revoked")
    );
    let (status, output, _) =
        cluster.run(&["dedup", "submit", "--config", "client.toml", "sealed.jsonl"]);
    assert!(
        status == Some(1) && output.contains("node 3: the station is unknown"),
        "{output}"
    );

    cluster.edit("third.toml", |text| text + "[[station]\n");
    assert!(
        cluster
            .refusal()
            .contains("node 3: the node's cluster file is unreadable")
    );
}

#[test]
fn quotas_count_every_answer_but_an_enrolment_and_are_durable_and_operators_lift_them() {
    let mut cluster = Cluster::started(&[]);
    cluster.set_quota("answers_per_day", 7);
    cluster.set_quota("matches", 4);
    let originals: Vec<_> = (1..=9)
        .map(|number| cluster.people.person(number))
        .collect();
    let strangers: Vec<_> = (31..=34)
        .map(|number| cluster.people.person(number))
        .collect();
    let repeats: Vec<_> = (1..=3)
        .map(|number| cluster.people.again(number, 20 + number))
        .collect();
    assert_eq!(
        cluster.ask("enroll", &[&originals[..], &originals[..]].concat()),
        ["enrolled"; 18].join(" ")
    );
    assert_eq!(cluster.ask("replace", &originals[8..]), "replaced");
    assert_eq!(cluster.ask("check", &strangers[..1]), "unique");
    assert_eq!(
        cluster.ask("enroll", &repeats),
        "duplicate duplicate refused"
    );

    cluster.start_all();
    assert_eq!(cluster.ask("check", &strangers[..1]), "refused");
    cluster.set_quota("matches", 50);
    assert_eq!(
        cluster.ask("check", &strangers),
        "unique unique unique refused"
    );
}

#[test]
fn verifications_have_a_budget_for_each_station_and_id_and_no_lifetime_count() {
    let mut cluster = Cluster::started(&[]);
    cluster.add_station("desk", "verify");
    cluster.set_quota("matches", 1);
    cluster.set_quota("verifications", 2);
    let [a, b] = [1, 2].map(|number| cluster.people.person(number));
    cluster.ask("enroll", &[a.clone(), b.clone()]);
    let impostor = named(&a.id, b.clone());
    assert_eq!(
        cluster.ask("verify", &[a.clone(), impostor, a.clone()]),
        "verified mismatch refused"
    );

    cluster.start_all();
    assert_eq!(
        cluster.ask("verify", &[a.clone(), b.clone(), b.clone()]),
        "refused verified verified"
    );
    assert_eq!(cluster.ask("check", &[a]), "duplicate");
    let desk = |command| {
        [
            "dedup",
            command,
            "--config",
            "desk/client.toml",
            "people.jsonl",
        ]
    };
    assert_eq!(statuses(&cluster.json(&desk("verify"))), "verified");
    assert!(
        cluster
            .fails(1, &desk("check"))
            .contains("lacks the permission \"check\"")
    );
}

#[test]
fn one_eye_at_a_time_does_not_enrol_twice() {
    let cluster = Cluster::started(&[]);
    // As in a file from before there was such a setting.
    cluster.edit("cluster.toml", |text| {
        assert!(text.contains("requires = [\"left\", \"right\"]\n"));
        text.replace("requires = [\"left\", \"right\"]\n", "")
    });
    cluster.add_station("north", "enrol");
    let one_eye = |id, missing: usize| {
        let mut person = named(id, cluster.people.person(1));
        person.eyes[missing] = None;
        person
    };
    cluster.write_people(
        "some.jsonl",
        &[
            one_eye("left", 1),
            one_eye("right", 0),
            cluster.people.person(2),
        ],
    );
    let answers = cluster.answers(&[
        "dedup",
        "enroll",
        "--config",
        "north/client.toml",
        "some.jsonl",
    ]);
    assert_eq!(statuses(&answers), "refused refused enrolled");
    assert_eq!(
        answers[0]["reason"],
        "the person has no right eye, and station north lacks the permission \"exception\""
    );
    assert_eq!(cluster.ask("enroll", &[one_eye("left", 1)]), "enrolled");
}

#[test]
fn a_courier_learns_no_verdict_and_no_count() {
    let cluster = Cluster::started(&["--reveal", "ids"]);
    cluster.add_station("courier", "nothing");
    cluster.ask(
        "import",
        &(0..300)
            .map(|number| cluster.people.person(number))
            .collect::<Vec<_>>(),
    );
    let status = || {
        cluster
            .json(&["dedup", "status", "--config", "courier/client.toml"])
            .remove(0)
    };
    let step = || status()["step"].as_u64().unwrap();

    let taken_id = named(&cluster.people.person(0).id, cluster.people.person(401));
    let seen = [
        cluster.people.person(400),
        cluster.people.again(1, 500),
        taken_id,
    ]
    .map(|person| {
        cluster.write_people("one.jsonl", &[person]);
        fs::remove_file(cluster.path("sealed")).ok();
        cluster.line("dedup seal --config client.toml one.jsonl -o sealed");
        let before = step();
        let body = format!("[{}]", fs::read_to_string(cluster.path("sealed")).unwrap());
        let receipts = call(&cluster, 1, Method::POST, "/v1/requests", &body).unwrap();
        [receipts.len() as u64, step() - before]
    });
    assert_eq!(seen, [seen[0]; 3]);
    assert_eq!(cluster.status()["enrolled"], 301);

    let before = step();
    cluster.line("dedup refresh --config client.toml");
    assert_eq!(
        status(),
        json!({"ready": true, "epoch": 1, "step": before + 1, "refreshing": false, "problems": []})
    );
}

#[test]
#[ignore = "needs the open-iris templates in ../shared/data"]
fn a_cluster_finds_the_seven_duplicates_among_real_templates() {
    let mut cluster = Cluster::configured("16x256x4", &[]);
    cluster.start_all();
    let files = fs::read_dir(common::shared_data("iris")).unwrap();
    let mut files: Vec<_> = files
        .map(|file| file.unwrap().path().display().to_string())
        .collect();
    files.retain(|file| file.contains("openiris_"));
    let mut arguments = vec!["dedup", "enroll", "--config", "client.toml"];
    arguments.extend(files.iter().map(String::as_str));
    assert_eq!(
        statuses(&cluster.json(&arguments)),
        format!("enrolled{}", " duplicate".repeat(7))
    );
}

#[test]
fn sealed_files_are_sent_once_and_never_bring_back_a_deleted_person() {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    cluster.write_people(
        "two.jsonl",
        &[
            named("a", cluster.people.person(1)),
            named("b", cluster.people.person(2)),
        ],
    );
    let seal = |file| {
        [
            "dedup",
            "seal",
            "--config",
            "client.toml",
            "two.jsonl",
            "-o",
            file,
        ]
    };
    assert!(
        cluster
            .fails(2, &seal("never"))
            .contains("once while online")
    );
    cluster.start_all();
    (1..=3).for_each(|node| cluster.kill(node));
    ["first", "withheld", "late"]
        .into_iter()
        .for_each(|file| drop(cluster.ok(&seal(file))));
    cluster.start_all();
    let submit = |cluster: &Cluster, file| {
        cluster
            .run(&["dedup", "submit", "--config", "client.toml", file])
            .1
    };

    cluster.write(
        "altered",
        fs::read_to_string(cluster.path("first"))
            .unwrap()
            .replace("\"id\":\"a\"", "\"id\":\"z\""),
    );
    assert!(
        submit(&cluster, "altered")
            .contains("z   refused    the envelope is not as its station signed it\nb   enrolled")
    );
    assert!(submit(&cluster, "first").contains(
        "a   enrolled\nb   enrolled   this envelope was handled before, and ended as enrolled"
    ));
    cluster.ok(&["dedup", "delete", "--config", "client.toml", "a"]);
    cluster.start_all();
    assert!(submit(&cluster, "first").ends_with("1 enrolled, 1 refused\n"));
    assert!(submit(&cluster, "withheld").contains("a   refused    this id was deleted"));
    cluster.ok(&["dedup", "refresh", "--config", "client.toml", "--drop-keys"]);
    assert!(
        submit(&cluster, "late")
            .contains("b   refused    the envelope was sealed before a refresh")
    );
    assert_eq!(cluster.status()["enrolled"], 1);
    assert_eq!(
        cluster.ask("enroll --anew", &[named("a", cluster.people.person(1))]),
        "enrolled"
    );
}

#[test]
fn the_api_describes_itself_and_refuses_bad_bodies() {
    let cluster = Cluster::started(&[]);
    cluster.ask("enroll", &[cluster.people.person(1)]);
    let get = |path| call(&cluster, 2, Method::GET, path, "").unwrap();
    assert_eq!([get("/healthz"), get("/readyz")], ["ok\n", "ready\n"]);
    let document: Value = serde_json::from_str(&get("/openapi.json")).unwrap();
    assert!(
        document["paths"]["/v1/requests"]["post"].is_object()
            && document["components"]["schemas"]["Header"].is_object()
    );

    cluster.ok(&[
        "dedup",
        "seal",
        "--config",
        "client.toml",
        "people.jsonl",
        "-o",
        "sealed",
    ]);
    let envelope = fs::read_to_string(cluster.path("sealed")).unwrap();
    let list = |count| format!("[{}]", vec![&envelope[..]; count].join(","));
    for (node, path, body, expected) in [
        (1, "/v1/requests", list(1)[..1000].to_owned(), "malformed"),
        (1, "/v1/requests", "[".repeat(100_000), "malformed"),
        (1, "/v1/requests", list(129), "too-large"),
        (
            1,
            "/v1/requests",
            list(1).replace("\"enrol\"", "\"import\""),
            "altered",
        ),
        (2, "/v1/requests", "[]".to_owned(), "wrong-node"),
        (1, "/v1/status", String::new(), "method-not-allowed"),
        (1, "/v2", String::new(), "not-found"),
    ] {
        assert!(
            matches!(call(&cluster, node, Method::POST, path, &body), Err(Error::Refused(problem)) if problem.is(expected)),
            "{expected}"
        );
    }
    assert!(
        matches!(call(&cluster, 1, Method::GET, "/v1/status", ""), Err(Error::Refused(problem)) if problem.status == 401)
    );
    // The node answers an oversized body at once, and may hang up before the caller has finished.
    assert!(
        call(
            &cluster,
            1,
            Method::POST,
            "/v1/requests",
            &(list(1) + &" ".repeat(10 << 20))
        )
        .is_err()
    );
    let twice = call(&cluster, 1, Method::POST, "/v1/requests", &list(2)).unwrap();
    assert!(twice.matches("replies").count() == 2 && !twice.contains("enrolled"));
    assert!(
        cluster
            .run(&["dedup", "submit", "--config", "client.toml", "sealed"])
            .1
            .contains("handled before")
    );
}

#[test]
fn metrics_are_only_on_their_own_listener_and_only_for_monitors() {
    let mut cluster = Cluster::configured("8x128x2", &[]);
    let ports = free_ports();
    let settings = [
        "monitors = [\"127.0.0.1/32\"]".to_owned(),
        format!("metrics = \"127.0.0.1:{ports}\""),
        format!(
            "metrics = \"127.0.0.1:{}\"\nmonitors = [\"127.0.0.2/32\"]",
            ports + 1
        ),
    ];
    for (node, setting) in (1..).zip(settings) {
        cluster.edit(&format!("node{node}.toml"), |text| {
            format!("{text}{setting}\n")
        });
    }
    cluster.start_all();
    cluster.ask("enroll", &[cluster.people.person(1)]);

    for node in 1..=3 {
        let answer = call(&cluster, node, Method::GET, "/metrics", "");
        assert!(matches!(answer, Err(Error::Refused(problem)) if problem.status == 404));
    }
    let enrolments = "veilmatch_dedup_requests_total{operation=\"enrol\",status=\"enrolled\"} 1";
    assert!(scrape(ports).contains(enrolments));
    assert_eq!(scrape(ports + 1), "");
}

#[test]
fn nodes_keep_no_template_and_nothing_of_what_is_deleted_or_refreshed() {
    let cluster = Cluster::started(&[]);
    let people = [
        named("to-be-erased", cluster.people.person(1)),
        named("to-be-kept", cluster.people.person(2)),
    ];
    cluster.ask("enroll", &people);
    for (_, eye) in people.iter().flat_map(|person| person.present_eyes()) {
        let text = serde_json::to_value(eye).unwrap();
        let first_columns: Vec<u8> = (0..64)
            .flat_map(|bit| match eye.bit(bit / 16, bit % 16) {
                (true, _) => 4480u16.to_le_bytes(),
                (false, valid) => u16::from(valid).to_le_bytes(),
            })
            .collect();
        let [code, mask] = eye.to_packed();
        for form in [
            &code[..32],
            &mask[192..],
            &text["iris_codes"].as_str().unwrap().as_bytes()[..32],
            &first_columns,
        ] {
            assert!(!cluster.holds(form));
        }
    }
    // The same templates again give wholly different records, so no form of them is in there.
    cluster.ask("import", &[named("to-be-twin", people[1].clone())]);
    let before = [1, 2, 3].map(|node| cluster.records(node));
    assert!(before.iter().all(|records| {
        records[1]
            .chunks(2)
            .zip(records[2].chunks(2))
            .filter(|(a, b)| a == b)
            .count()
            < 300
    }));

    let held = |record: usize| {
        before.each_ref().map(|records| {
            records[record]
                .as_chunks::<1024>()
                .0
                .iter()
                .any(|piece| cluster.holds(&piece[..24]))
        })
    };
    assert_eq!((held(0), cluster.holds(b"to-be-erased")), ([true; 3], true));
    cluster.line("dedup delete --config client.toml to-be-erased");
    assert_eq!(held(0), [false; 3]);
    cluster.line("dedup forget --config client.toml to-be-erased");
    assert_eq!(
        (held(0), cluster.holds(b"to-be-erased"), held(1)),
        ([false; 3], false, [true; 3])
    );
    // The seed follows the format's name, a count, its epoch and its length.
    let sealing_key = fs::read(cluster.path("node1-data/secret")).unwrap()[28..60].to_vec();
    assert_eq!(
        cluster.json(&["dedup", "refresh", "--config", "client.toml", "--drop-keys"])[0]["epoch"],
        1
    );
    assert_eq!((held(1), cluster.holds(&sealing_key)), ([false; 3], false));
    assert_eq!(
        cluster.ask("enroll", &[people[1].clone(), cluster.people.again(2, 3)]),
        "enrolled duplicate"
    );
}
