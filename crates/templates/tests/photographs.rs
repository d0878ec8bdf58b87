//! Lists of photographs, as people keep them.

use std::fs;
use std::path::Path;

use veilmatch_templates::embedding::{PhotographList, SheetChoices};

/// Each person as `id=path`, or the refusal.
fn listed(folder: &Path, source: &str, choices: &SheetChoices) -> String {
    let list = match PhotographList::read(&folder.join(source), choices) {
        Ok(list) => list,
        Err(error) => return error.to_string(),
    };
    let lines = list.photographs.iter().map(|person| {
        let path = person
            .path
            .as_ref()
            .map(|path| path.strip_prefix(folder).unwrap());
        format!("{}={}", person.id, path.unwrap_or(Path::new("")).display())
    });
    lines.collect::<Vec<_>>().join(" ")
}

fn from_sheet(text: &str, choices: &SheetChoices) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("list.csv"), text).unwrap();
    listed(folder.path(), "list.csv", choices)
}

#[test]
fn a_sheet_reads_alike_however_it_was_saved() {
    let sheets = [
        "id,photo\n007,\n8,in/b.jpg\n",
        "\u{feff}Photo;Name;ID\r\n;Amal;007\r\n\r\n;;\r\nin\\b.jpg;\"Ba; Ky\";8\r\n",
        "Photo list, north camp\n\nBeneficiary ID\tBild\tName\n007\tN/A\tAmal\n8\tin/b.jpg\tBa\n",
        "Register,,\nName,Household_ID,Portrait\nAmal,007,\nBa,8,in/b.jpg\n,,\n",
        "007,\n8,in/b.jpg\n",
    ];
    for text in sheets {
        assert_eq!(
            from_sheet(text, &SheetChoices::default()),
            "007= 8=in/b.jpg",
            "{text}"
        );
    }
}

#[test]
fn a_sheet_that_could_be_read_in_two_ways_names_the_option_that_settles_it() {
    let choose = |id: Option<&str>, photo: Option<&str>| SheetChoices {
        id_column: id.map(str::to_owned),
        photo_column: photo.map(str::to_owned),
        sheet: None,
    };
    let cases = [
        (
            "id,face,card\n1,a.jpg,b.JPG\n",
            "--photo-column",
            choose(None, Some("CARD")),
            "1=b.JPG",
        ),
        (
            "Camp ID,Case ID,photo\n4,1,a.jpg\n",
            "--id-column",
            choose(Some("2"), None),
            "1=a.jpg",
        ),
        (
            "id,photo\n1,a\n",
            "--photo-column",
            choose(None, Some("photo")),
            "1=a",
        ),
        (
            "nom,numéro,cliché\nAmal,1,a.jpg\n",
            "--id-column",
            choose(Some("Numéro"), None),
            "1=a.jpg",
        ),
        (
            "id,key,photo\n1,x,a.jpg\n1,y,b.jpg\n",
            "line 3, column 1 (id): the id 1 is on line 2",
            choose(Some("key"), None),
            "x=a.jpg y=b.jpg",
        ),
    ];
    for (text, cause, choices, expected) in cases {
        let refusal = from_sheet(text, &SheetChoices::default());
        assert!(refusal.contains(cause), "{text}: {refusal}");
        assert_eq!(from_sheet(text, &choices), expected);
    }
    let plain = SheetChoices::default();
    assert_eq!(
        from_sheet("id,photo\nID-1,pending\nID-2,a.jpg\n", &plain),
        "ID-1=pending ID-2=a.jpg"
    );
    for (text, cause) in [
        ("id,photo\n,a.jpg\n", "id is empty"),
        ("id,photo\nNULL,a.jpg\n", "no id"),
        ("id,photo\n", "no row"),
    ] {
        let refusal = from_sheet(text, &SheetChoices::default());
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn in_a_folder_each_photograph_is_named_by_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let list = || listed(folder.path(), "", &SheetChoices::default());
    assert!(list().contains("no photographs"));
    fs::create_dir(folder.path().join("north")).unwrap();
    for name in ["north/b.1.JPG", "a.png", "a.txt", "._a.png"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    assert_eq!(list(), "a=a.png north/b.1=north/b.1.JPG");
    fs::write(folder.path().join("a.jpg"), "").unwrap();
    assert!(list().contains("would both have the id a"));
}
