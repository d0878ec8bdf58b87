//! Tables that used to be misread: each gives the right vectors under the right ids, or is refused.

use base64::Engine;
use veilmatch_templates::embedding::Embeddings;

use crate::{
    NAMES, assert_people, assert_refused, ids, joined, lines, people, read, read_with, rows,
};

fn numbered(stem: &str) -> String {
    joined((0..128).map(|number| format!("{stem}{number}")), ",")
}

#[test]
fn a_column_of_numbers_is_one_vector() {
    let face = &people()[2];
    assert_eq!(rows(&read(joined(face, "\n")).unwrap()), [&face[..]]);
    assert_eq!(
        rows(&read(format!("embedding\r\n{}", joined(face, "\r\n"))).unwrap()),
        [&face[..]]
    );
    assert_refused(
        joined(face, "\n").replace('.', ","),
        &["line 1", "decimal commas"],
    );
    assert_refused(
        format!("{}\nNA\n0.5", joined(face, "\n")),
        &["line 129", "missing"],
    );
    assert_refused("0.5\n0.25\n", &["one entry", "--vector-columns"]);
    assert_eq!(
        rows(&read_with("0.5\n0.25\n", None, Some("1")).unwrap()),
        [[0.5], [0.25]]
    );
}

#[test]
fn an_encoded_vector_is_named_and_no_other_column_stands_in_for_it() {
    let bytes: Vec<u8> = people()[0]
        .iter()
        .flat_map(|entry| entry.to_le_bytes())
        .collect();
    let hex = joined(bytes.iter().map(|byte| format!("{byte:02x}")), "");
    let base64 = base64::engine::general_purpose::STANDARD.encode(&bytes);
    for (text, column) in [
        (
            format!("id,top,right,bottom,left,encoding\n1,50,200,210,40,{hex}\n"),
            "column 6 (encoding)",
        ),
        (
            format!("id,age,embedding\n1,30,{base64}\n2,39,{base64}\n"),
            "column 3 (embedding)",
        ),
        (format!("id;age;blob\n1;30;\\x{hex}\n"), "column 3 (blob)"),
        (format!("ann,0.5,0.25,{base64}\n"), "column 4"),
        (
            format!("bbox,blob\n\"[1, 2, 3, 4]\",{base64}\n"),
            "column 2 (blob)",
        ),
    ] {
        assert_refused(text, &[column, "hex, base64"]);
    }
    assert_refused(
        "x,y,embedding\n0.5,0.25,\n0.1,0.3,\n",
        &["line 2", "column 3 (embedding)", "missing"],
    );
    assert_refused(
        "x,y,descriptor\n0.5,0.25,a.npy\n",
        &["line 2", "column 3 (descriptor)"],
    );
}

#[test]
fn times_tracks_and_scores_are_refused_until_the_columns_are_named() {
    let timed =
        lines(|person, face| format!("{}.04,{person},{face}", 12 + person)).replace(',', " ");
    assert_refused(&timed, &["line 1", "columns 1 and 2", "--vector-columns"]);
    assert_people(
        read_with(&timed, Some("2"), Some("3-")),
        &["0", "1", "2", "3"],
    );
    assert_people(
        read_with(&timed, None, Some("3-130")),
        &["0", "1", "2", "3"],
    );
    assert_refused(
        lines(|_, face| format!("{face},0.99")),
        &["column 129", "--vector-columns"],
    );
    assert_refused(
        lines(|_, face| format!("ann,50,200,210,40,{face}")),
        &["columns 2, 3, 4 and 5"],
    );
}

#[test]
fn decimal_commas_are_never_split() {
    let split = |face: &str| face.replace('.', ",");
    for text in [
        format!(
            "name;embedding\n{}",
            lines(|person, face| format!("p{person};[{}]", split(face)))
        ),
        lines(|_, face| format!("[{}]", split(face))),
        lines(|_, face| split(face)),
        lines(|person, face| format!("p{person},{}", split(face).replace('-', ""))),
    ] {
        assert_refused(text, &["decimal commas"]);
    }
    assert_people(
        read(lines(|person, face| {
            format!("p{person};{}", split(&face.replace(',', ";")))
        })),
        &NAMES,
    );
    assert_eq!(
        rows(&read("0,1,1,0,0,1,0,1\n").unwrap()),
        [[0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0]]
    );
}

#[test]
fn a_row_with_no_vector_is_refused_wherever_it_is() {
    for missing in [
        "\\N",
        "",
        "NULL",
        "None",
        "nan",
        "[]",
        "no face found",
        "failed",
    ] {
        for (header, id) in [
            ("", "p"),
            ("", "7\tp"),
            ("", ""),
            ("name\tembedding\n", "p"),
        ] {
            for absent in 0..4 {
                let line = |person, face: &str| match person == absent {
                    true => format!("{id}{person}\t{missing}"),
                    false => format!("{id}{person}\t[{face}]"),
                };
                let place = format!("line {}", absent + 1 + header.lines().count());
                assert_refused(header.to_owned() + &lines(line), &[&place]);
            }
        }
    }
    let wide = lines(|person, face| format!("p{person},{face}"));
    for first in [
        "ann".to_owned(),
        format!("ann{}", ",".repeat(128)),
        format!("ann{}", ",NA".repeat(128)),
    ] {
        assert_refused(format!("{first}\n{wide}"), &["line 1"]);
    }
    assert_refused(
        format!(
            "embedding\n\"\"\n{}",
            lines(|_, face| format!("\"[{face}]\""))
        ),
        &["line 2"],
    );
}

#[test]
fn an_empty_row_is_refused_where_it_could_shift_the_rows_below() {
    for (text, line) in [
        (",\n0.5,0.25\n0.1,0.3\n", "line 1"),
        ("x,y\n,\n0.5,0.25\n0.1,0.3\n", "line 2"),
        ("0.5,0.25\n,\n0.1,0.3\n", "line 2"),
        ("id,x,y\nann,0.5,0.25\n,,\n,0.1,0.3\n", "line 3"),
    ] {
        assert_refused(text, &[line, "a gap or a missing vector"]);
    }
    for text in [
        "0.5,0.25\n0.1,0.3\n,\n",
        ",\nx,y\n0.5,0.25\n\n0.1,0.3\n",
        "id,x,y\nann,0.5,0.25\n,,\nbo,0.1,0.3\n",
    ] {
        assert_eq!(rows(&read(text).unwrap()), [[0.5, 0.25], [0.1, 0.3]]);
    }
}

#[test]
fn embeddings_down_the_columns_or_over_several_lines_are_not_read_as_short_vectors() {
    let faces = people();
    let across = |entry: usize| joined(faces.iter().map(|face| face[entry]), ",");
    let transposed = joined((0..128).map(across), "\n");
    let indexed = joined((0..128).map(|at| format!("{at},{}", across(at))), "\n");
    let wrapped = joined(faces[0].chunks(8).map(|line| joined(line, " ")), "\n");
    let column = joined(faces[0].iter().map(|entry| format!("[{entry}]")), ",");
    for text in [
        &transposed,
        &format!(",ann,bo,cy,di\n{indexed}"),
        &wrapped,
        &format!("[{column}]"),
    ] {
        assert_refused(text, &["run down the columns", "--vector-columns"]);
    }

    let count = |points: Result<Embeddings, _>| points.unwrap().count();
    assert_eq!(count(read_with(&transposed, None, Some("1-"))), 128);
    assert_eq!(count(read(format!("x,y,z,t\n{transposed}"))), 128);
    assert_eq!(count(read(transposed.replace('-', ""))), 128);
    assert_eq!(count(read(joined((0..100).map(across), "\n"))), 100);
}

#[test]
fn a_missing_cell_is_refused_though_its_whole_column_is_missing() {
    let mut cells: Vec<String> = people()[2].iter().map(f64::to_string).collect();
    cells[5] = "NA".to_owned();
    let row = cells.join(",");
    assert_refused(
        format!("name,{}\nx,{row}\n", numbered("e")),
        &["line 2", "column 7 (e5)"],
    );
    assert_refused(format!("x,{row}\n"), &["line 1", "column 7"]);
    assert_refused("x,y,z\n0.5,NA,0.25\n", &["line 2", "column 2 (y)"]);
    let gap = numbered("e").replace("e5,", "e128,");
    assert_refused(
        format!("{gap}\n{}", lines(|_, face| face.to_owned())),
        &["skip or repeat", "(e6)"],
    );
}

#[test]
fn ids_are_kept() {
    let e = numbered("e");
    for text in [
        lines(|person, face| format!("p{person},{face}")),
        lines(|person, face| format!("{face},p{person}")),
        format!(
            "Name,age,{e}\n{}",
            lines(|person, face| format!("p{person},40,{face}"))
        ),
        format!(
            "passenger,{e}\n{}",
            lines(|person, face| format!("p{person},{face}"))
        ),
        format!(
            ",name,embedding\n{}",
            lines(|person, face| format!("{person},p{person},\"[{face}]\""))
        ),
        format!(
            "camera_id,person_id,{e}\n{}",
            lines(|person, face| format!("9,p{person},{face}"))
        ),
    ] {
        assert_people(read(text), &NAMES);
    }
    assert_people(
        read(lines(|person, face| format!("00{person},{face}"))),
        &["000", "001", "002", "003"],
    );
}

#[test]
fn no_id_is_taken_where_two_columns_could_be_it() {
    let text = lines(|person, face| format!("1{person}\tp{person}\t[{face}]"));
    let faces = read(&text).unwrap();
    assert!(faces.ids().is_none());
    assert!(faces.warnings()[0].contains("column 1 and column 2"));
    assert_people(read_with(&text, Some("2"), None), &NAMES);
}

#[test]
fn two_columns_that_could_be_the_vector_are_refused_until_one_is_named() {
    let lists = format!(
        "id,dlib,facenet\n{}",
        lines(|person, face| format!("p{person},[{face}],[{face}]"))
    );
    assert_refused(
        &lists,
        &["column 2 (dlib) and column 3 (facenet)", "--vector-columns"],
    );
    assert_people(read_with(&lists, None, Some("FaceNet")), &NAMES);

    let header = format!("id,{},{}\n", numbered("x"), numbered("e"));
    let wide =
        header + &lines(|person, face| format!("p{person},{},{face}", joined([0.5; 128], ",")));
    assert_refused(&wide, &["(x0)", "(e0)", "--vector-columns"]);
    for wanted in ["e0-e127", "e0..e127", "e*", "130-", "130-200,201:257"] {
        assert_people(read_with(&wide, None, Some(wanted)), &NAMES);
    }
    assert!(
        read_with(&wide, Some("who"), None)
            .unwrap_err()
            .contains("--id-column names \"who\", but")
    );
    assert!(
        read_with(&wide, None, Some("2,2"))
            .unwrap_err()
            .contains("twice")
    );
}

#[test]
fn a_photograph_with_two_rows_is_refused() {
    let text = format!(
        "file,embedding\n{}",
        lines(|person, face| format!("{}.jpg,[{face}]", person.min(2)))
    );
    assert_refused(&text, &["line 5", "several faces", "--id-column"]);
    assert_eq!(
        ids(&read_with(&text, Some("file"), None).unwrap())[3],
        "2.jpg"
    );
}

#[test]
fn a_row_of_totals_is_no_person() {
    assert_refused(
        "name,x,y\nann,0.5,0.25\nbo,0.1,0.3\nTotal,0.6,0.55\n",
        &["line 4", "totals"],
    );
}

#[test]
fn dumps_and_printed_tables_are_named() {
    let copied = lines(|person, face| format!("{person}\t[{face}]"));
    assert_refused(
        format!("COPY faces (id, embedding) FROM stdin;\n{copied}\n\\.\n"),
        &["SQL dump"],
    );
    assert_refused("```\n0.5,0.25\n```\n", &["code fence"]);
    assert_refused("// faces\n[0.5, 0.25]\n", &["comment"]);
    assert_refused("[[0.5 0.25]\n [0.1 0.3]]\n", &["NumPy printed"]);
    assert_refused(
        "[0.5 0.25 ... 0.1 0.3]\n",
        &["as NumPy or PyTorch prints it"],
    );
}

#[test]
fn binary_formats_are_named() {
    let floats: Vec<u8> = people()[0]
        .iter()
        .flat_map(|entry| entry.to_le_bytes())
        .collect();
    let starts: [(&[u8], &str); 8] = [
        (b"", "raw floats"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"MATLAB 5.0 MAT-file", "MATLAB"),
        (b"H\0\0\0\0\0\0\0{\"embeddings\":", "safetensors"),
        (b"ARROW1\0\0", "Arrow"),
        (b"\x89PNG\r\n\x1a\n", "PNG"),
        (b"BM>\x02\0\0\0\0", "BMP"),
        (b"\x1f\x8b\x08", "gzip"),
    ];
    for (start, name) in starts {
        let error = read([start, &floats].concat()).unwrap_err();
        assert!(
            error.contains(name) && error.contains("npy") && !error.contains("UTF-8"),
            "{error}"
        );
    }
    assert_refused([0, 1, 1, 0].repeat(64), &["binary data"]);
    assert_refused(b"name,x,y\nZo\xeb,0.5,0.25\n", &["line 2", "UTF-8"]);
}

#[test]
fn text_in_utf16_is_read() {
    let text = format!(
        "\u{feff}{}",
        lines(|person, face| format!("p{person},{face}"))
    );
    assert_people(
        read(
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>(),
        ),
        &NAMES,
    );
}

#[test]
fn a_matrix_is_read_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("matrix");
    for text in [
        "1,2,3\n2,9,4\n3,4,20\n",
        ",a,b,c\n0,1,2,3\n1,2,9,4\n2,3,4,20\n",
    ] {
        std::fs::write(&path, text).unwrap();
        let expected = [[1.0, 2.0, 3.0], [2.0, 9.0, 4.0], [3.0, 4.0, 20.0]];
        assert_eq!(Embeddings::read_matrix(&path).unwrap(), expected);
    }
}

#[test]
fn a_null_in_a_tables_only_column_does_not_shift_the_rows() {
    let row = |person, face: &str| match person {
        1 => String::new(),
        _ => format!("\"[{face}]\""),
    };
    assert_refused(
        format!("embedding\n{}", lines(row)),
        &["line 3", "no embedding"],
    );
}

#[test]
fn boxes_and_a_vector_on_its_side_are_no_short_vectors() {
    assert_refused(
        "file,x,y,w,h\na.jpg,1,2,30,40\nb.jpg,5,6,31,42\n",
        &["no embedding is found"],
    );
    let face = &people()[0];
    let series = joined(
        face.iter()
            .enumerate()
            .map(|(index, entry)| format!("{index},{entry}")),
        "\n",
    );
    for header in [",0", "dim,value"] {
        assert_refused(format!("{header}\n{series}"), &["--vector-columns"]);
    }
    assert_eq!(
        rows(&read("x,y\n1.5,2\n3,4\n").unwrap()),
        [[1.5, 2.0], [3.0, 4.0]]
    );
}
