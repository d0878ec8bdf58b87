//! Cases, organisations and the audit log, through real nodes.

mod common;

use std::fs;

use common::cluster::statuses;
use common::programme::Programme;
use common::sharded::Sharded;
use serde_json::{Value, json};

const NONE: [&str; 0] = [];

fn reason(answer: &Value) -> &str {
    answer["reason"].as_str().unwrap()
}

fn execute(programme: &Programme, node: usize, statement: &str) -> usize {
    let path = programme.path(&format!("node{node}-data/data.sqlite"));
    rusqlite::Connection::open(path)
        .unwrap()
        .execute(statement, [])
        .unwrap()
}

/// A node's shares of the open cases.
fn case_shares(programme: &Programme, node: usize) -> Vec<Vec<u8>> {
    [128, 129]
        .map(|space| programme.stored(node, space))
        .concat()
}

#[test]
fn three_organisations_run_a_programme() {
    let programme = Programme::started(&[]);
    for organisation in ["north", "south", "east"] {
        programme.join(organisation, "desk", "enrol,administer");
        programme.join(organisation, "review", "review,audit");
    }
    programme.join("east", "courier", "nothing");

    // An id is unique within its organisation, and everyone is matched against everyone.
    let north: [(&str, &[usize]); 2] = [("00123", &[1]), ("2", &[2])];
    assert_eq!(
        programme.send("north-desk", "enroll", &north),
        "enrolled enrolled"
    );
    programme.write_faces(
        "south.jsonl",
        &[("2", &[3]), ("00123", &[1, 4]), ("=1+1", &[3]), ("9", &[2])],
    );
    let answers = programme.by("south-desk", &["enroll", "south.jsonl"]);
    assert_eq!(statuses(&answers), "enrolled duplicate duplicate duplicate");
    assert_eq!(answers[1], json!({"id": "00123", "status": "duplicate"}));
    assert_eq!(programme.cases("north-review"), NONE);
    assert_eq!(
        programme.cases("south-review"),
        ["00123: north/00123", "=1+1: 2", "9: north/2"]
    );

    // A spreadsheet drops the zeros and the quote, and saves with semicolons under a title.
    let sheet = programme.line("dedup cases --config south-review/client.toml --csv");
    assert!(
        sheet.starts_with("\u{feff}case,id,station,opened,expires,matches,decision,reason\r\n")
    );
    assert!(sheet.contains(",'=1+1,"));
    let edited = sheet
        .replace("north/00123,,", "north/00123,Different,twins")
        .replace(",2,,", ",2,same,one man")
        .replace(",00123,", ",123,")
        .replace(['\u{feff}', '\''], "")
        .replace(',', ";");
    programme.write("reviewed.csv", format!("Review of March;;\r\n\r\n{edited}"));
    let decide = || programme.by("south-review", &["decide", "--from", "reviewed.csv"]);
    let decided =
        json!([{"id": "00123", "status": "enrolled"}, {"id": "=1+1", "status": "closed"}]);
    assert_eq!(json!(decide()), decided);
    assert_eq!(statuses(&decide()), "absent absent");

    // The same file again opens no second case, and none for whom a reviewer has decided.
    let again = programme.by("south-desk", &["enroll", "south.jsonl"]);
    assert_eq!(statuses(&again), "enrolled enrolled duplicate duplicate");
    assert!(reason(&again[2]).contains("a reviewer found"));
    assert_eq!(programme.cases("south-review"), ["9: north/2"]);

    // Only the owner deletes or replaces, and a deletion sticks.
    assert_eq!(
        statuses(&programme.by("east-desk", &["delete", "2", "north/2"])),
        "absent absent"
    );
    assert_eq!(
        programme.send("east-desk", "replace", &[("00123", &[9])]),
        "rejected"
    );
    assert_eq!(
        statuses(&programme.by("north-desk", &["delete", "2"])),
        "deleted"
    );
    assert_eq!(
        programme.send("east-desk", "enroll", &[("2", &[9])]),
        "enrolled"
    );
    programme.write_faces("north.jsonl", &north);
    let old_file = programme.by("north-desk", &["enroll", "north.jsonl"]);
    assert_eq!(statuses(&old_file), "enrolled refused");
    assert!(reason(&old_file[1]).contains("enroll --anew"));
    assert_eq!(
        programme.send("north-desk", "import", &north[1..]),
        "refused"
    );
    assert_eq!(
        programme.send("north-desk", "enroll --anew", &north[1..]),
        "enrolled"
    );

    programme.by("east-desk", &["status"]);
    programme.write_faces("camp.jsonl", &[("c1", &[5])]);
    programme.by("east-desk", &["seal", "camp.jsonl", "-o", "camp.sealed"]);
    programme.by("east-courier", &["submit", "camp.sealed"]);
    assert_eq!(
        statuses(&programme.by("east-desk", &["receipts", "camp.sealed.receipts"])),
        "enrolled"
    );

    assert_eq!(
        programme.audit("south-review", &[]),
        [
            "north-desk enroll north/00123 enrolled",
            "north-desk enroll north/2 enrolled",
            "south-desk enroll 2 enrolled",
            "south-desk enroll 00123 duplicate",
            "south-desk enroll =1+1 duplicate",
            "south-desk enroll 9 duplicate",
            "south-review decide 00123 enrolled",
            "south-review decide =1+1 closed",
            "east-desk delete east/2 absent",
            "east-desk delete east/north/2 absent",
            "north-desk delete north/2 deleted",
            "east-desk enroll east/2 enrolled",
            "north-desk enroll north/2 enrolled",
            "east-desk enroll east/c1 enrolled",
        ]
    );
    let decision = programme.by(
        "south-review",
        &["audit", "--id", "00123", "--station", "south-review"],
    );
    assert_eq!(
        [&decision[0]["detail"], &decision[0]["reason"]],
        ["different", "twins"]
    );
    assert_eq!(programme.audit("north-review", &["--id", "2"]).len(), 3);
    assert_eq!(
        programme.audit("north-review", &["--until", "2020-01-01"]),
        NONE
    );
    assert_eq!(
        programme
            .audit("north-review", &["--since", "2020-01-01T00:00+03:00"])
            .len(),
        14
    );
    let today = &decision[0]["time"].as_str().unwrap()[..10];
    assert!(
        programme
            .audit("north-review", &["--since", today, "--until", today])
            .len()
            > 1
    );
}

#[test]
fn a_decision_covers_only_the_matches_that_its_reviewer_saw() {
    let programme = Programme::started(&[]);
    // "after" is in the same batch as the case, and was never compared with it.
    let batch: [(&str, &[usize]); 3] = [("before", &[1]), ("twin", &[1, 2]), ("after", &[2])];
    assert_eq!(
        programme.send("client", "enroll", &batch),
        "enrolled duplicate enrolled"
    );
    assert_eq!(programme.cases("reviewer"), ["twin: before"]);
    let token = programme.by("reviewer", &["cases"])[0]["case"].clone();

    let answer = programme.decide("reviewer", "twin", "different");
    assert_eq!(
        json!([answer["status"], answer["matches"]]),
        json!(["duplicate", ["after"]])
    );
    assert_eq!(programme.cases("reviewer"), ["twin: after"]);
    assert_eq!(
        programme.decide("reviewer", token.as_str().unwrap(), "different")["status"],
        "absent"
    );

    assert!(reason(&programme.decide("reviewer", "twin", "different")).contains("give its token"));

    // A record that is replaced is someone to look at again.
    assert_eq!(
        programme.send("client", "replace", &[("before", &[1, 1, 1, 2])]),
        "replaced"
    );
    let by_token = |answer: &Value| {
        let token = reason(answer).split(' ').next_back().unwrap();
        programme.decide("reviewer", token, "different")
    };
    let answer = by_token(&answer);
    assert_eq!(answer["matches"], json!(["before"]));
    assert_eq!(
        by_token(&answer),
        json!({"id": "twin", "status": "enrolled"})
    );
    assert_eq!(
        programme.send("client", "verify", &[("twin", &[1, 2])]),
        "verified"
    );
    assert!(case_shares(&programme, 2).is_empty());

    // Neither of the pair is flagged for the other again, and each still is for anyone else.
    assert_eq!(
        programme.send("client", "enroll", &[("other", &[3])]),
        "enrolled"
    );
    assert_eq!(
        programme.send("client", "replace", &[("twin", &[1, 1, 2, 2, 4])]),
        "replaced"
    );
    assert_eq!(
        programme.send("client", "replace", &[("before", &[1])]),
        "replaced"
    );
    assert_eq!(
        programme.send("client", "replace", &[("twin", &[1, 3])]),
        "duplicate"
    );
    assert_eq!(programme.cases("reviewer"), NONE);
}

#[test]
fn two_cases_of_one_person_are_not_both_enrolled() {
    let programme = Programme::started(&[]);
    programme.send(
        "client",
        "enroll",
        &[("a", &[1]), ("b", &[1, 2]), ("c", &[1, 2])],
    );
    let sheet = programme.line("dedup cases --config reviewer.toml --csv");
    programme.write("all.csv", sheet.replace(",,\r\n", ",different,twins\r\n"));
    assert_eq!(
        statuses(&programme.by("reviewer", &["decide", "--from", "all.csv"])),
        "enrolled duplicate"
    );
    assert_eq!(programme.cases("reviewer"), ["c: b"]);
}

#[test]
fn a_case_ends_with_a_decision_an_enrolment_or_a_deletion_and_opens_again_only_anew() {
    let programme = Programme::started(&[]);
    let again = |id| (id, &[1][..]);
    programme.send(
        "client",
        "enroll",
        &["first", "same", "recaptured", "deleted"].map(again),
    );
    assert_eq!(
        programme.send("client", "check", &[again("checked")]),
        "duplicate"
    );
    let shares = case_shares(&programme, 3);
    assert_eq!(shares.len(), 6);

    assert_eq!(
        programme.decide("reviewer", "same", "same")["status"],
        "closed"
    );
    assert_eq!(
        programme.send("client", "enroll", &[("recaptured", &[2])]),
        "enrolled"
    );
    assert_eq!(
        statuses(&programme.by("client", &["delete", "deleted"])),
        "deleted"
    );
    assert_eq!(
        programme.send("client", "enroll", &["same", "deleted"].map(again)),
        "duplicate refused"
    );
    assert_eq!(programme.cases("reviewer"), NONE);
    assert!(
        !shares
            .iter()
            .any(|share| programme.holds(&share[share.len() - 64..]))
    );

    programme.send("client", "enroll --anew", &["same", "deleted"].map(again));
    assert_eq!(
        programme.cases("reviewer"),
        ["same: first", "deleted: first"]
    );
}

#[test]
fn only_another_station_of_the_owner_with_the_permission_and_a_reason_decides() {
    let programme = Programme::started(&[]);
    programme.join("north", "review", "review");
    programme.join("default", "desk", "enrol,check,administer");
    programme.send("client", "enroll", &[("a", &[1]), ("b", &[1])]);
    let token = programme.by("reviewer", &["cases"])[0]["case"].clone();
    for finding in ["same", "different"] {
        assert!(reason(&programme.decide("client", "b", finding)).contains("opened this case"));
        assert_eq!(
            programme.decide("north-review", token.as_str().unwrap(), finding)["status"],
            "absent"
        );
    }
    for (command, needed) in [
        ("cases", "review"),
        ("audit", "audit"),
        ("decide b same --reason x", "review"),
    ] {
        let line = format!("dedup {command} --config default-desk/client.toml");
        let error = programme.fails(1, &line.split(' ').collect::<Vec<_>>());
        assert!(
            error.contains(&format!("lacks the permission \"{needed}\"")),
            "{error}"
        );
    }
    assert!(
        programme
            .refuses("dedup decide --config reviewer.toml b same")
            .contains("--reason")
    );
    assert!(
        programme
            .refuses("dedup decide --config reviewer.toml b same --reason=\t")
            .contains("needs a reason")
    );

    let token = token.as_str().unwrap();
    for (rows, cause) in [
        (format!("{token},yes,why"), "line 2: the decision \"yes\""),
        (
            format!("\r\n{token},same,"),
            "line 3: a decision needs a reason",
        ),
        (
            format!("{token},same,why\r\n{token},different,why"),
            "line 3: line 2 decides this case too",
        ),
        (
            format!("{token},same,why\r\nb,same,why"),
            "line 3: \"b\" is not the token",
        ),
        (
            format!("{token},same,why, and how"),
            "line 2: it has more cells",
        ),
    ] {
        programme.write("bad.csv", format!("Case,Decision,Reason\r\n{rows}\r\n"));
        let error = programme.refuses("dedup decide --config reviewer.toml --from bad.csv");
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(programme.cases("reviewer"), ["b: a"]);
}

#[test]
fn each_operators_edits_are_logged_and_a_station_that_they_describe_differently_is_refused() {
    let mut programme = Programme::started(&[]);
    let entry = programme.join("north", "desk", "enrol");
    fs::copy(programme.path("cluster.toml"), programme.path("third.toml")).unwrap();
    programme.edit("node3.toml", |text| {
        text.replace("cluster.toml", "third.toml")
    });
    programme.start_all();
    assert_eq!(
        programme.send("north-desk", "enroll", &[("a", &[1])]),
        "enrolled"
    );

    programme.edit("third.toml", |text| {
        text.replace("organisation = \"north\"", "organisation = \"south\"")
    });
    assert_eq!(
        programme.send("north-desk", "enroll", &[("b", &[2])]),
        "refused"
    );
    programme.edit("cluster.toml", |text| text.replace(&entry, ""));
    let changes = programme.by("reviewer", &["audit", "--station", "north-desk"]);
    let brief = |entry: &Value| {
        format!(
            "{} {}",
            entry["outcome"],
            entry["detail"]
                .as_str()
                .unwrap_or_default()
                .split(':')
                .next()
                .unwrap()
        )
    };
    assert_eq!(
        changes.iter().map(brief).collect::<Vec<_>>(),
        [
            "\"added\" at node 1, 2, 3",
            "\"enrolled\" ",
            "\"changed\" at node 3",
            "\"removed\" at node 1, 2"
        ]
    );

    for file in ["cluster.toml", "third.toml"] {
        programme.edit(file, |text| {
            text.replace("threshold = 0.6\n", "threshold = 0.65\n")
        });
    }
    (1..=3).for_each(|node| programme.kill(node));
    programme.start_all();
    let last = programme.by("reviewer", &["audit"]).pop().unwrap();
    assert_eq!([&last["operation"], &last["outcome"]], ["rules", "changed"]);
    assert!(last["detail"].as_str().unwrap().contains("0.65"));
}

#[test]
fn cases_and_the_log_survive_a_refresh_a_repair_and_a_restore_and_a_forgotten_id_stays_so() {
    const GONE: &str = "an-id-to-forget";
    let mut programme = Programme::started(&[]);
    programme.send(
        "client",
        "enroll",
        &[
            ("a", &[1]),
            ("twin", &[1, 2]),
            (GONE, &[3]),
            ("withdrawn", &[1]),
            ("same", &[1]),
        ],
    );
    let before = case_shares(&programme, 2);
    programme.by("client", &["refresh"]);
    let refreshed = case_shares(&programme, 2);
    assert!(
        before
            .iter()
            .zip(&refreshed)
            .all(|(old, new)| old[20..40] != new[20..40])
    );

    programme.kill(2);
    fs::remove_dir_all(programme.path("node2-data")).unwrap();
    programme.start(2);
    programme.approve_repair(1, 2);
    programme.approve_repair(3, 2);
    programme.wait_until_ready();
    assert_eq!(
        programme.cases("reviewer"),
        ["twin: a", "withdrawn: a", "same: a"]
    );
    assert_eq!(case_shares(&programme, 2), refreshed);

    let backup = programme.by("client", &["backup"]).remove(0);
    assert!(reason(&programme.by("client", &["forget", GONE])[0]).contains("delete it first"));
    programme.by("client", &["delete", GONE, "withdrawn", "a-typo"]);
    programme.decide("reviewer", "same", "same");
    assert_eq!(
        statuses(&programme.by("client", &["forget", GONE, "mistyped"])),
        "forgotten absent"
    );
    for node in 1..=3 {
        programme.kill(node);
        let file = backup["file"].as_str().unwrap();
        fs::rename(
            programme.path(&format!("node{node}-data/{file}")),
            programme.path("backup"),
        )
        .unwrap();
        fs::remove_dir(programme.path(&format!("node{node}-data/backups"))).unwrap();
        // Only node 3 still has what came after the backup.
        if node < 3 {
            fs::remove_dir_all(programme.path(&format!("node{node}-data"))).unwrap();
        }
        programme.line(&format!("dedup restore --config node{node}.toml backup"));
    }
    programme.start_all();

    assert_eq!(programme.cases("reviewer"), ["twin: a"]);
    assert_eq!(
        programme.decide("reviewer", "twin", "different")["status"],
        "enrolled"
    );
    assert_eq!(
        programme.send("client", "verify", &[("twin", &[1, 2])]),
        "verified"
    );
    assert_eq!(
        programme.audit("reviewer", &[]),
        [
            "local enroll a enrolled",
            "local enroll twin duplicate",
            "local enroll - enrolled",
            "local enroll withdrawn duplicate",
            "local enroll same duplicate",
            "local refresh - done",
            "- repair - done",
            "local backup - done",
            "local delete - deleted",
            "local delete withdrawn deleted",
            "local delete a-typo absent",
            "reviewer decide same closed",
            "local forget - forgotten",
            "- restore - done",
            "reviewer decide twin enrolled",
        ]
    );
    assert!(!programme.holds(GONE.as_bytes()));
    assert_eq!(
        programme.send("client", "enroll", &[("a-typo", &[7]), (GONE, &[3])]),
        "enrolled refused"
    );
}

#[test]
fn a_node_that_loses_part_of_the_log_or_of_a_case_is_named() {
    let programme = Programme::started(&[]);
    programme.send("client", "enroll", &[("a", &[1]), ("b", &[1])]);
    for (node, space, command) in [(1, 130, "audit"), (3, 129, "cases")] {
        let last = format!("SELECT max(rowid) FROM entries WHERE space = {space}");
        assert_eq!(
            execute(
                &programme,
                node,
                &format!("DELETE FROM entries WHERE rowid = ({last})")
            ),
            1
        );
        let error = programme.fails(1, &["dedup", command, "--config", "reviewer.toml"]);
        assert!(
            error.contains(&format!("node {node}")) && error.contains("repair"),
            "{error}"
        );
    }
}

#[test]
fn many_cases_come_in_pages_and_a_case_says_when_it_cannot_name_all_its_matches() {
    let programme = Programme::started(&["--reveal", "ids"]);
    let ids: Vec<_> = (0..300).map(|number| format!("p{number}")).collect();
    let people: Vec<_> = ids.iter().map(|id| (&**id, &[1][..])).collect();
    programme.send("client", "enroll", &people);
    let expected: Vec<_> = ids[1..].iter().map(|id| format!("{id}: p0")).collect();
    assert_eq!(programme.cases("reviewer"), expected);
    programme.by("client", &["refresh"]);
    assert_eq!(programme.cases("reviewer"), expected);

    for batch in people[1..].chunks(128) {
        programme.send("client", "import", batch);
    }
    programme.write_faces("last.jsonl", &[("last", &[1])]);
    assert_eq!(
        programme.by("client", &["enroll", "last.jsonl"])[0]["matches"],
        json!(ids)
    );
    assert_eq!(
        programme.by("reviewer", &["cases"])[0]["has_more_matches"],
        true
    );
}

#[test]
fn a_twin_in_a_mirror_is_enrolled_and_replaced_across_shards() {
    let Some(mut cluster) = Sharded::configured("8x128x2", &["--mirror"]) else {
        return;
    };
    cluster.move_to_postgres();
    cluster.restart_with(2);
    let people: Vec<_> = (0..40)
        .map(|number| cluster.people.person(number))
        .collect();
    cluster.ask("import", &people);
    let twin =
        |capture| common::cluster::named("twin", cluster.people.again(35, capture).mirrored());
    assert_eq!(cluster.ask("enroll", &[twin(100)]), "duplicate");
    let cases = cluster.json_of("dedup cases --config reviewer.toml");
    assert_eq!(cases[0]["matches"], json!(["synthetic-0035"]));
    let decided =
        cluster.json_of("dedup decide --config reviewer.toml twin different --reason twins");
    assert_eq!(statuses(&decided), "enrolled");
    assert_eq!(cluster.ask("replace", &[twin(101)]), "replaced");
    assert_eq!(
        cluster
            .json_of("dedup audit --config reviewer.toml --id twin")
            .len(),
        3
    );
}
