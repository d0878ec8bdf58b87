//! Profiles, and the centre that they carry.

use std::path::Path;

use veilmatch_templates::embedding::{Centre, Metric, MetricKind, Role, StandardMetric};
use veilmatch_templates::iris::{Layout, Rules};
use veilmatch_templates::{
    FaceProfile, InputError, IrisProfile, Profile, Proportion, Settings, Stated,
};

const FACE: &str = "format = \"veilmatch-profile-1\"\nmodel = \"tiny\"\nlength = 2\nmetric = \"cosine\"\n\
                    threshold = 0.5\ncentre = [0.8, 0]\n";
const IRIS: &str = "format = \"veilmatch-profile-1\"\nlayout = \"16x256x4\"\nthreshold = 0.32\n";

fn load(text: &str) -> Result<Profile, InputError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile.toml");
    std::fs::write(&path, text).unwrap();
    Profile::load(path)
}

#[test]
fn both_kinds_are_read_and_written_exactly() {
    let face = Profile::Face(FaceProfile {
        model: Some("tiny".to_owned()),
        length: 2,
        centre: Some(Centre::try_from(vec![0.8, 0.0]).unwrap()),
        metric: MetricKind::Cosine,
        threshold: 0.5,
        false_match_rate: None,
    });
    let iris = Profile::Iris(IrisProfile {
        model: None,
        layout: Layout::OPEN_IRIS,
        threshold: Proportion::from_thousandths(320),
    });
    assert_eq!(load(FACE).unwrap(), face);
    assert_eq!(
        load(&format!("\u{feff}{}", IRIS.replace('\n', "\r\n"))).unwrap(),
        iris
    );
    for profile in [face, iris, Profile::load("dlib").unwrap()] {
        assert_eq!(load(&profile.to_toml()).unwrap(), profile);
    }
}

#[test]
fn a_faulty_profile_is_refused_with_its_cause() {
    for (text, cause) in [
        (
            FACE.replace("profile-1", "profile-2"),
            "line 1: not a valid profile: unknown variant",
        ),
        (
            FACE.replace("centre", "center"),
            "line 6: not a valid profile: unknown field `center`",
        ),
        (FACE.replace("0.5", "0,5"), "line 5"),
        (FACE.replace("0.8", "8"), "length is below 1"),
        (FACE.replace("0.8", "nan"), "finite"),
        (FACE.replace("= 2", "= 3"), "the centre has 2"),
        (FACE.replace("cosine", "dot"), "only cosine"),
        (FACE.replace("cosine", "mahalanobis"), "whiten"),
        (FACE.replace("0.5", "50"), "from -1 to 1"),
        (format!("{IRIS}length = 2\n"), "`layout`"),
        (IRIS.replace("0.32", "0.7"), "0.5"),
    ] {
        let error = load(&text).unwrap_err().to_string();
        assert!(
            error.contains("profile.toml") && error.contains(cause),
            "{error}"
        );
    }
    assert!(
        Profile::load(Path::new("arcface"))
            .unwrap_err()
            .to_string()
            .contains("built-in")
    );
    assert!(
        IrisProfile::load("dlib")
            .unwrap_err()
            .to_string()
            .contains("not for irises")
    );
}

#[test]
fn a_profiles_metric_centres_both_sides() {
    let Profile::Face(profile) = load(FACE).unwrap() else {
        panic!("a face profile")
    };
    let metric = StandardMetric::new(&profile.spec()).unwrap();
    let matches = |probe: [f64; 2], reference: [f64; 2]| {
        let probe = metric.encode(Role::Probe, &probe).unwrap();
        probe.score(&metric.encode(Role::Reference, &reference).unwrap())
            >= metric.cutoff(0.5).unwrap()
    };
    // Raw, these two have a cosine of 0.84. Centred, they are (0.16, 0.28) and (0.16, -0.28).
    assert!(!matches([24.0, 7.0], [2.4, -0.7]));
    assert!(matches([24.0, 7.0], [0.4, 0.3]));
    assert!(metric.encode(Role::Probe, &[0.0, 0.0]).is_err());
}

#[test]
fn a_profile_stands_in_for_stated_settings_and_never_beside_them() {
    let stated = Stated {
        model: Some("mine".to_owned()),
        threshold: Some(0.3),
        ..Stated::default()
    };
    let dlib = Some(Path::new("dlib"));
    let error = Settings::new(dlib, stated.clone()).unwrap_err().to_string();
    assert!(
        error.contains("stands in for threshold and model"),
        "{error}"
    );

    let own = Settings::new(None, stated).unwrap();
    assert_eq!(own.for_faces(64).unwrap().metric, MetricKind::Cosine);
    assert_eq!(f64::from(own.iris_rules().unwrap().threshold), 0.3);
    assert!(own.check_model(Some("mine")).is_ok());
    assert!(own.check_model(None).is_err());

    let profiled = Settings::new(dlib, Stated::default()).unwrap();
    assert_eq!(
        profiled.for_faces(64).unwrap(),
        FaceProfile::load("dlib").unwrap()
    );
    assert!(profiled.iris_rules().is_err());
    assert!(profiled.check_model(None).is_ok());
    assert!(profiled.check_model(Some("mine")).is_err());

    let nothing = Settings::new(None, Stated::default()).unwrap();
    assert!(nothing.for_faces(64).is_err());
    assert_eq!(nothing.iris_rules().unwrap(), Rules::default());
}
