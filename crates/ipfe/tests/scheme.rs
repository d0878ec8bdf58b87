//! Inner products are exact, and what does not belong together is refused.

use veilmatch_ipfe::{Error, Level, Parameters, Scheme};
use veilmatch_kernels::{Kernel, Prg};

fn vector(rng: &mut Prg, length: usize, bound: u32) -> Vec<i32> {
    rng.uniform::<u32>(length)
        .iter()
        .map(|value| (value % (2 * bound + 1)) as i32 - bound as i32)
        .collect()
}

#[test]
fn iris_parameters_are_those_of_the_design() {
    for (length, secret, randomness) in [
        (2048, 91.0, 2.7e8),
        (12800, 227.0, 1.68e9),
        (16384, 257.0, 2.16e9),
    ] {
        let parameters = Parameters::derive(length, 1, 1, Level::Standard).unwrap();
        let [first, second, third] = parameters.deviations();
        let [classical, quantum] = parameters.security_bits();
        assert_eq!(
            (
                parameters.degree(),
                parameters.modulus_bits().round(),
                first,
                third
            ),
            (4096, 81.0, secret, 2.0 * second)
        );
        assert!(
            (second / randomness - 1.0).abs() < 0.01
                && (classical - 142.0).abs() < 1.5
                && (quantum - 129.0).abs() < 1.5,
            "{second} {classical}"
        );
        let high = Parameters::derive(length, 1, 1, Level::High).unwrap();
        assert!(high.degree() == 8192 && high.security_bits()[1] >= 192.0);
    }
    assert_eq!(
        Scheme::new(Parameters::derive(2048, 1, 1, Level::Standard).unwrap()).ciphertext_bytes(31),
        295_424 + 16
    );
    assert!(
        [
            (0, 1, 1),
            (5, 0, 1),
            (5, 1, 1 << 20),
            (1 << 16, 1 << 16, 1 << 16)
        ]
        .iter()
        .all(|&(l, x, y)| Parameters::derive(l, x, y, Level::Standard).is_err())
    );
}

#[test]
fn random_and_extreme_inner_products_are_exact() {
    let cases = [
        (1, 1, 1, Level::Standard, 3),
        (17, 127, 127, Level::Standard, 33),
        (40, 1, 1, Level::Standard, 4096),
        (2048, 1, 1, Level::Standard, 31),
        (100, 3, 1000, Level::High, 5),
        (33, 2000, 65536, Level::Standard, 3),
    ];
    for (length, x_bound, y_bound, level, count) in cases {
        let scheme = Scheme::new(Parameters::derive(length, x_bound, y_bound, level).unwrap());
        let mut rng = Prg::from_key(&[length as u8; 16]);
        let (master, public) = scheme.setup(&mut rng);
        let mut with_extremes = |bound: u32, count: usize| {
            let extremes = [bound as i32, -(bound as i32)].map(|entry| vec![entry; length]);
            extremes
                .into_iter()
                .chain((2..count).map(|_| vector(&mut rng, length, bound)))
                .collect::<Vec<_>>()
        };
        let messages = with_extremes(x_bound, count);
        let keys = with_extremes(y_bound, 6);
        for messages in [&messages[..], &messages[1..2]] {
            let ciphertext = scheme.encrypt(&public, messages, &mut rng).unwrap();
            for key in &keys {
                let expected: Vec<i64> = messages
                    .iter()
                    .map(|message| {
                        message
                            .iter()
                            .zip(key)
                            .map(|(&x, &y)| i64::from(x) * i64::from(y))
                            .sum()
                    })
                    .collect();
                assert_eq!(
                    *scheme
                        .decrypt(&scheme.key_for(&master, key).unwrap(), &ciphertext)
                        .unwrap(),
                    expected,
                    "{length} entries"
                );
            }
        }
    }
}

#[test]
fn every_back_end_gives_the_same_bytes() {
    let run = |kernel| {
        let scheme = Scheme::on(
            kernel,
            Parameters::derive(20, 5, 5, Level::Standard).unwrap(),
        );
        let mut rng = Prg::from_key(&[1; 16]);
        let (master, public) = scheme.setup(&mut rng);
        (
            scheme.encrypt(&public, &[[3; 20]; 7], &mut rng).unwrap(),
            scheme.key_for(&master, &[-2; 20]).unwrap().to_vec(),
            public,
        )
    };
    let portable = run(Kernel::PORTABLE);
    assert!(
        Kernel::available()
            .into_iter()
            .all(|kernel| run(kernel) == portable)
    );
}

#[test]
fn a_public_key_read_in_parts_gives_the_same_ciphertext() {
    let scheme = Scheme::new(Parameters::derive(300, 1, 1, Level::Standard).unwrap());
    let rng = || Prg::from_key(&[1; 16]);
    let (_, public) = scheme.setup(&mut rng());
    let vectors = [vector(&mut rng(), 300, 1), vec![1; 300]];
    let whole = scheme.encrypt(&public, &vectors, &mut rng()).unwrap();
    assert!(
        scheme
            .encrypt_from(&public[..], &vectors, &mut rng())
            .unwrap()
            == whole
    );
    for length in [0, public.len() - 1] {
        let refusal = scheme
            .encrypt_from(&public[..length], &vectors, &mut rng())
            .unwrap_err();
        assert_eq!(refusal, Error::Mismatch("the public key"));
    }
}

#[test]
fn setups_and_encryptions_differ_and_mismatches_are_refused() {
    let scheme = Scheme::new(Parameters::derive(32, 1, 1, Level::Standard).unwrap());
    let [(master, public), (other_master, other_public)] =
        [(); 2].map(|()| scheme.setup(&mut Prg::from_os()));
    let [first, second] = [(); 2].map(|()| {
        scheme
            .encrypt(&public, &[[1; 32]; 64], &mut Prg::from_os())
            .unwrap()
    });
    let alike = |a: &[u8], b: &[u8]| {
        a.chunks(4)
            .zip(b.chunks(4))
            .skip(4)
            .filter(|(a, b)| a == b)
            .count()
    };
    let (first_group, second_group) = public[16..].split_at(public.len() / 2 - 8);
    assert!(
        alike(&public, &other_public) < 3
            && alike(first_group, second_group) < 3
            && alike(&first, &second) < 3
    );

    let key = scheme.key_for(&master, &[1; 32]).unwrap();
    let mut rng = Prg::from_os();
    assert_eq!(
        scheme
            .decrypt(&scheme.key_for(&other_master, &[1; 32]).unwrap(), &first)
            .unwrap_err(),
        Error::Mismatch("the ciphertext")
    );
    assert!(
        scheme.decrypt(&key, &first[..first.len() - 1]).is_err()
            && scheme.decrypt(&key[1..], &first).is_err()
            && scheme.decrypt(&key, &[]).is_err()
    );
    assert!(
        scheme.encrypt(&public, &[[2; 32]], &mut rng).is_err()
            && scheme.key_for(&master, &[i32::MIN; 32]).is_err()
    );
    assert!(
        scheme.encrypt(&public, &[[1; 31]], &mut rng).is_err()
            && scheme.encrypt(&public[1..], &[[1; 32]], &mut rng).is_err()
    );
    assert!(
        scheme
            .encrypt(&public, &vec![[1; 32]; 4097], &mut rng)
            .is_err()
    );
}
