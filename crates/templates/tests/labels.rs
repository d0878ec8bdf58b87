//! Files that say whose each template is.

use veilmatch_templates::{InputError, Labels};

fn read(text: &str, column: Option<&str>) -> Result<Labels, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("labels.csv");
    std::fs::write(&path, text).unwrap();
    Labels::read(&path, column)
}

/// The people of three embeddings, or the refusal.
fn outcome(text: &str, column: Option<&str>) -> String {
    match read(text, column).and_then(|labels| labels.people(3, None)) {
        Ok(people) => people.join(" "),
        Err(error) => error.to_string(),
    }
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let message = outcome(text, None);
    assert!(
        message.contains("labels.csv") && message.contains(cause),
        "{message}"
    );
}

#[test]
fn ordinary_tables_give_their_people() {
    for text in [
        "a\na\nb\n",
        "0.png,a\n1.png,a\n2.png,b\n",
        "file,person_id\n0.png,a\n1.png,a\n2.png,b\n",
        "Subject ID\tpose\na\tleft\na\tright\nb\tleft\n",
        "name,label\n0.png,a\n1.png,a\n2.png,b\n",
        "\u{feff}Labels\r\n\r\nID;Person\r\n1,5;a\r\n2,5; a \r\n3,5;b\r\n;\r\n",
        "note,person\nx,a\ny,a\n\"z;|\",b\n",
    ] {
        assert_eq!(outcome(text, None), "a a b", "{text:?}");
    }
}

#[test]
fn two_spellings_of_a_label_are_refused() {
    for (first, second) in [
        ("P0", "p0"),
        ("Ann Lee", "Ann  Lee"),
        ("007", "7"),
        ("7", "7.0"),
        ("Zoë", "Zoe\u{308}"),
    ] {
        let text = format!("person\n{first}\n{second}\nother\n");
        assert_refused(&text, "line 3");
        assert_refused(&text, "of line 2");
    }
}

#[test]
fn a_missing_label_is_not_a_person() {
    for missing in ["", "NA", "nan", "\\N"] {
        assert_refused(
            &format!("row,person\n0,a\n1,{missing}\n2,a\n"),
            "line 3: the row names no person",
        );
    }
}

#[test]
fn a_column_is_not_taken_where_another_could_be_meant() {
    for (text, taken) in [
        (
            "a,p0/0.png\na,p0/1.png\nb,p1/2.png\n",
            "column 2 would be taken",
        ),
        ("a,left\na,right\nb,left\n", "column 2 would be taken"),
        (
            "subject,label\na,happy\na,sad\nb,sad\n",
            "column 1 (subject) would be taken",
        ),
    ] {
        assert_refused(text, taken);
        assert_eq!(outcome(text, Some("1")), "a a b");
    }
}

#[test]
fn a_header_is_never_counted_as_a_row() {
    let text = "file,who\n0.png,a\n1.png,a\n2.png,b\n";
    assert_refused(
        text,
        "column 2 holds 4 labels, for 3 embeddings; if it has a header",
    );
    assert_eq!(outcome(text, Some("Who")), "a a b");
    assert!(outcome(text, Some("whom")).contains("no column is named whom"));
    assert_refused(
        "who\n1\n1\n",
        "line 1: \"who\" in column 1 looks like a heading",
    );
}

#[test]
fn ids_are_followed_in_any_order_and_column() {
    let ids = ["x", "y", "z"].map(String::from);
    let labels = read("person,file\nb,z\na,x\na,y\n", None).unwrap();
    assert_eq!(labels.people(3, Some(&ids)).unwrap(), ["a", "a", "b"]);
    let labels = read("file,person\nx,a\ny,a\nz,b\nx,b\n", None).unwrap();
    assert!(
        labels
            .people_by_id(&ids)
            .unwrap_err()
            .to_string()
            .contains("x is given to both a and b")
    );
}

#[test]
fn one_misspelt_id_does_not_turn_labels_into_row_order() {
    let ids = ["x", "y", "z"].map(String::from);
    let labels = read("person,file\nb,z\na,x\na,Y\n", None).unwrap();
    let error = labels.people(3, Some(&ids)).unwrap_err().to_string();
    assert!(error.contains("no row has the id y"), "{error}");
}
