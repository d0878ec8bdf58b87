use super::*;

fn entry(key: &str, value: Option<&str>) -> Entry {
    Entry { space: 1, key: key.into(), value: value.map(|value| value.repeat(9000).as_bytes().into()) }
}

fn contents(store: &Store) -> Result<Vec<String>> {
    let mut found = Vec::new();
    store.read_committed(|entry| {
        found.push(format!("{}={}", entry.key.escape_ascii(), entry.value.unwrap()[..5].escape_ascii()));
        Ok(())
    })?;
    Ok(found)
}

fn on_disk(folder: &Path, text: &str) -> bool {
    let mut files =
        std::fs::read_dir(folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    files.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

#[test]
fn a_step_counts_only_once_committed_and_then_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Store::open(folder.path(), "tests").unwrap();
    let (first, second) = (Position::START.next(b"1"), Position::START.next(b"1").next(b"2"));
    open().prepare(first, &[entry("a", Some("apple")), entry("b", Some("berry"))]).unwrap();
    open().commit().unwrap();

    open().prepare(second, &[entry("a", None), entry("c", Some("cocoa"))]).unwrap();
    assert_eq!(open().prepared().unwrap(), Some(second));
    assert_eq!(contents(&open()).unwrap(), ["a=apple", "b=berry"]);
    open().abort().unwrap();
    assert!(on_disk(folder.path(), "apple") && !on_disk(folder.path(), "cocoa"));

    let mut store = open();
    store.prepare(second, &[entry("a", None), entry("b", Some("basil"))]).unwrap();
    store.commit().unwrap();
    assert_eq!((contents(&store).unwrap(), store.committed().unwrap()), (vec!["b=basil".to_owned()], second));
    assert!(!on_disk(folder.path(), "apple") && !on_disk(folder.path(), "berry"));
    store.reset().unwrap();
    assert!(store.committed().unwrap() == Position::START && !on_disk(folder.path(), "basil"));
}

#[test]
fn another_owner_a_second_process_and_a_newer_format_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |owner| Store::open(folder.path(), owner).err().unwrap().to_string();
    let store = Store::open(folder.path(), "node 1").unwrap();
    assert!(refusal("node 1").contains("in use by another process"));
    drop(store);
    assert!(refusal("node 2").contains("the data of node 1, not of node 2"));

    let mut connection = Connection::open(folder.path().join(FILE_NAME)).unwrap();
    let transaction = connection.transaction().unwrap();
    migrate(&transaction, &[MIGRATIONS, &["ALTER TABLE facts ADD COLUMN later"]].concat()).unwrap();
    transaction.commit().unwrap();
    assert_eq!(fact::<String>(&connection, "owner").unwrap().unwrap(), "node 1");
    assert!(refusal("node 1").contains("from a newer release"));
}
