//! Embedding files, as people really save them.

use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use veilmatch_templates::embedding::{FaceSynthesizer, write_npy};

use crate::{ids, read_with, rows};

const ROWS: [[f64; 3]; 3] = [[0.5, -1.25, 3.0], [2.0, 0.0, -0.75], [1.5, 4.0, 8.0]];

fn read(contents: impl AsRef<[u8]>) -> Result<Vec<Vec<f64>>, String> {
    crate::read(contents).map(|faces| rows(&faces))
}

fn npy(dtype: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [
        b"\x93NUMPY\x01\x00",
        &(header.len() as u16).to_le_bytes()[..],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn npz(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive
            .start_file(
                format!("{name}.npy"),
                zip::write::SimpleFileOptions::default(),
            )
            .unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_text_form_gives_the_same_vectors() {
    for text in [
        "0.5,-1.25,3\n2,0,-0.75\n1.5,4,8\n",
        "\u{feff}x0,x1,x2\r\n0.5,-1.25,3\r\n\r\n2,0,-0.75\r\n1.5, 4, 8e0,\r\n,,\r\n",
        "Faces, north gate\n\nID;A;B;C\n17;0,5;-1,25;3\n4;2;0;-0,75\n9;1,5;4;8\n",
        "ann\t0.5\t-1.25\t3\nbo\t2\t0\t-0.75\n\"c, d\"\t1.5\t4\t8",
        ",0,1,2\n0,0.5,-1.25,3.0\n1,2.0,0.0,-0.75\n2,1.5,4.0,8.0\n",
        "0,1,2\n0.5,-1.25,3.0\n2.0,0.0,-0.75\n1.5,4.0,8.0\n",
        "person,0,1,2\n7,0.5,-1.25,3.0\n7,2.0,0.0,-0.75\n8,1.5,4.0,8.0\n",
        "e1,e10,e2\n0.5,3,-1.25\n2,-0.75,0\n1.5,8,4\n",
        "e0,e1,e2,age\n0.5,-1.25,3,40\n2,0,-0.75,31\n1.5,4,8,22\n",
        "# saved by NumPy\n5.0e-01  -1.25 3\n 2 0 -0.75\n1.5 4 8\n",
        "\"0,5\",\"-1,25\",3\n2,0,\"-0,75\"\n\"1,5\",4,8\n",
        ",embedding,confidence\n0,\"[0.5, -1.25, 3]\",0.9\n1,\"[2, 0, -0.75]\",1\n2,\"[1.5, 4, 8]\",1\n",
        "embedding\n[0.5, -1.25, 3]\n[2, 0, -0.75]\n[1.5, 4, 8]\n",
        "[[0.5,-1.25,3],\n[2,0,-0.75],[1.5,4,8]]",
        "[0.5,-1.25,3]\r\n\r\n[2,0,-0.75]\n{\"id\":3,\"Embedding\":[1.5,4,8]}",
        r#"[{"embedding":[0.5,-1.25,3],"facial_area":{"x":1}}] [{"embedding":[2,0,-0.75]}] [{"embedding":[1.5,4,8]}]"#,
        "x,y,z\r0.5,-1.25,3\r2,0,-0.75\r1.5,4,8\r",
        "0.5,-1.25,3\r\r\n2,0,-0.75\r\r\n1.5,4,8\r\r\n",
        "\"V1\" \"V2\" \"V3\"\n\"1\" 0.5 -1.25 3\n\"2\" 2 0 -0.75\n\"3\" 1.5 4 8\n",
        "sep=;\nname;embedding\nann;[0,5; -1,25; 3]\nbo;[2; 0; -0,75]\ncy;[1,5; 4; 8]\n",
        "ann,[0.5,-1.25,3]\nbo,[2,0,-0.75]\ncy,[1.5,4,8]\n",
        "[0.5,-1.25,3]\tann\n[2,0,-0.75]\tbo\n[1.5,4,8]\tcy\n",
        "id,vector\n1,0.5 -1.25 3\n2,2 0 -0.75\n3,1.5 4 8\n",
        "{0.5,-1.25,3}\n{2,0,-0.75}\n{1.5,4,8}\n",
        "[ 0.5 -1.25\n  3. ]\n[ 2.  0.\n -0.75]\n[1.5 4.  8. ]",
    ] {
        assert_eq!(read(text), Ok(ROWS.map(Vec::from).to_vec()), "{text}");
    }
    let wide = |id: &str| format!("{id},{}\n", ["0.25"; 20].join(","));
    assert_eq!(
        read(["12", "12", "7"].map(wide).concat()),
        Ok(vec![vec![0.25; 20]; 3])
    );
    let header = format!(
        "id,{}\n",
        (1..=20)
            .map(|n| n.to_string())
            .collect::<Vec<_>>()
            .join(",")
    );
    for text in [
        ["1.0e+00", "2.0e+00"].map(wide).concat(),
        header.clone() + &wide("5") + &wide("5"),
        header
            .replace("id,", "x1,e")
            .replace(',', ",e")
            .replace("ee", "e")
            + &wide("0.5")
            + &wide("7"),
    ] {
        assert_eq!(read(&text), Ok(vec![vec![0.25; 20]; 2]), "{text}");
    }
    assert!(
        read(format!("[{}]", wide("1007")))
            .unwrap_err()
            .contains("column 1 stand out")
    );
    assert_eq!(read(wide("0")).unwrap()[0].len(), 21);
    assert!(
        read(["1001", "1007"].map(wide).concat().replace("0.25", "3"))
            .unwrap_err()
            .contains("could be an index")
    );
    assert_eq!(
        read("box,embedding\n\"[1, 2]\",\"[0.5, 1, 2]\"\n"),
        Ok(vec![vec![0.5, 1.0, 2.0]])
    );
    assert_eq!(read("0,1\n1,1\n"), Ok(vec![vec![0.0, 1.0], vec![1.0, 1.0]]));
}

#[test]
fn every_array_form_gives_the_same_vectors() {
    let by_row = ROWS.as_flattened();
    let by_column = [0, 3, 6, 1, 4, 7, 2, 5, 8].map(|index| ROWS.as_flattened()[index]);
    let plain = npy("<f8", "False", "(3, 3)", bytemuck::cast_slice(by_row));
    let labels = npy("|u1", "False", "(3,)", &[1, 2, 3]);
    for bytes in [
        npy(
            ">f4",
            "True",
            "(3, 3)",
            &by_column.map(|value| (value as f32).to_be_bytes()).concat(),
        ),
        npy(
            "<f2",
            "False",
            "(3, 1, 3)",
            &by_row
                .iter()
                .flat_map(|&value| half::f16::from_f64(value).to_le_bytes())
                .collect::<Vec<_>>(),
        ),
        npz(&[("labels", &labels), ("arr_0", &plain)]),
        plain.clone(),
    ] {
        assert_eq!(read(bytes), Ok(ROWS.map(Vec::from).to_vec()));
    }
    assert_eq!(
        read(npy("<i2", "False", "(2,)", &[0xfe, 0xff, 1, 1])),
        Ok(vec![vec![-2.0, 257.0]])
    );
    assert_eq!(
        read(npy("|b1", "False", "(2,)", &[0, 1])),
        Ok(vec![vec![0.0, 1.0]])
    );
    assert!(
        read(npz(&[("a", &plain), ("b", &plain)]))
            .unwrap_err()
            .contains("several arrays")
    );

    let faces = FaceSynthesizer::new(5, 1).captures(0..4, 0).unwrap();
    let mut written = Vec::new();
    write_npy(&faces, &mut written).unwrap();
    assert_eq!(read(written).unwrap()[3], *faces.row(3));
}

#[test]
fn an_archive_keeps_its_ids_and_the_options_choose_among_its_arrays() {
    let plain = npy(
        "<f8",
        "False",
        "(3, 3)",
        bytemuck::cast_slice(ROWS.as_flattened()),
    );
    let names = npy(
        "<U2",
        "False",
        "(3,)",
        bytemuck::cast_slice(&['a', 'é', 'b', '\0', 'c', 'y'].map(u32::from)),
    );
    let faces = crate::read(npz(&[("names", &names), ("arr_0", &plain)])).unwrap();
    assert_eq!(ids(&faces), ["aé", "b", "cy"]);

    let numbers = npy("<i2", "False", "(3,)", &[7, 0, 8, 0, 9, 0]);
    let archive = npz(&[("a", &plain), ("b", &plain), ("badge", &numbers)]);
    let faces = read_with(archive, Some("badge"), Some("b")).unwrap();
    assert_eq!(ids(&faces), ["7", "8", "9"]);
    assert_eq!(rows(&faces), ROWS);

    let faces = read_with(plain, Some("3"), None).unwrap();
    assert_eq!(ids(&faces), ["3", "-0.75", "8"]);
    assert_eq!(rows(&faces)[2], [1.5, 4.0]);
}

#[test]
fn bad_files_are_refused_by_name() {
    let cases: [(&[u8], &str); 17] = [
        (
            b"embedding\n\"[np.float32(0.5), np.float32(1.5)]\"\n",
            "line 2: column 1 (embedding) holds an array as NumPy",
        ),
        (
            b"id,a,b,c\nann,,,\nbo,1.5,2,3\n",
            "line 2: column 2 (a) is empty",
        ),
        (
            b"NA,NA,NA\n1.5,2,3\n",
            "line 1: column 1 is empty or missing",
        ),
        (b"1.5,2\n\n3,NaN\n", "line 3: the vector holds NaN"),
        (b"1.5,2\n3,-inf\n", "line 2: the vector holds infinity"),
        (b"1.5,2,3\n4,5\n", "line 2: mixed lengths"),
        (b"1.5,2,3\n4,,6\n", "line 2: column 2 is empty"),
        (b"1.5,2.5,3\n4,oops,6\n", "line 2: column 2 is not a number"),
        (
            b"0,0.5,1\n1,0.25,2\n2,0.75,3\n",
            "could be an index or a coordinate",
        ),
        (b"[[1,2],\n[3]]", "line 2, record 1: mixed lengths"),
        (b"[1,2]\n[NaN,2]", "line 2: NaN"),
        (b"\x80\x04\x95", "pickled"),
        (b"", "the file is empty"),
        (&npy("|O", "False", "(2,)", b"\x80\x04"), "pickled"),
        (
            &npy("<f4", "False", "(2,)", &[0, 0, 0, 0, 0, 0, 0xc0, 0x7f]),
            "row 0 holds NaN",
        ),
        (
            &npy("<f4", "False", "(9999999, 999999)", &[0; 8]),
            "do not make",
        ),
        (&npy("<f4", "False", "(0, 4)", &[]), "no vectors"),
    ];
    for (contents, expected) in cases {
        let error = read(contents).unwrap_err();
        assert!(
            error.contains("faces") && error.contains(expected),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_files_are_read_whole_or_refused(form in 0..4usize, at: prop::sample::Index, cut in 0..4usize, noise in r#"[0-9a-zé,;.\t\n "'\[\]{}()<|-]{0,5}"#) {
        let array = npy("<i2", "False", "(2, 2)", &[1; 8]);
        let mut bytes = [npz(&[("a", &array)]), array, b"id,a,b\n1,0.5,2\n2,3,4\n".into(), b"[{\"embedding\":[1,2]},[3,4]]".into()][form].clone();
        let at = at.index(bytes.len() - cut);
        bytes.splice(at..at + cut, noise.bytes());
        match read(bytes) {
            Ok(rows) => prop_assert!(rows.iter().all(|row| !row.is_empty() && row.iter().all(|entry| entry.is_finite()))),
            Err(error) => prop_assert!(error.contains("faces")),
        }
    }
}
