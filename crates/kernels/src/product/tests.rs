use super::*;
use crate::Prg;

/// Multiplies on every back end, checks each against the portable one, and returns the result.
fn multiply(field: Field, rows: &Rows, lines: &[Line], form: Form) -> Vec<u16> {
    let (first, second) = lines.split_at(lines.len() / 2);
    let on = |kernel| {
        let mut out = Secret::<Line>::zeroed(rows.height);
        Multiplier::new(kernel, field).multiply(
            rows,
            [(0, first), (0, second)],
            form,
            &mut out,
            Steps::once(1),
            None,
        );
        out.view::<u16>().to_vec()
    };
    let portable = on(Kernel::PORTABLE);
    for kernel in Kernel::available() {
        assert_eq!(on(kernel), portable, "{kernel} modulo {}", field.prime());
    }
    portable
}

/// The largest size that a result in small form may have.
fn smallness(field: Field) -> i16 {
    let Multiplier { fold, is_tight, .. } = Multiplier::new(Kernel::PORTABLE, field);
    (field.prime() / 2).cast_signed()
        + if is_tight {
            0
        } else {
            (fold[0] + fold[1].abs()) / 2 + 1
        }
}

/// Checks a product whose operands, as the kernel sees them, are `left` and `right`.
fn check(field: Field, height: usize, width: usize, left: &[u16], right: &[i16]) {
    let multiplier = Multiplier::new(Kernel::PORTABLE, field);
    let unscale: Vec<u16> = multiplier
        .rows(0, [height, width], 1)
        .scales
        .iter()
        .map(|&scale| field.inverse(scale))
        .collect();
    let entry = |row: usize, column: usize| field.mul(left[row * width + column], unscale[column]);
    let rows = multiplier.table(height, width, entry);
    let mut lines = Secret::<Line>::zeroed(2 * rows.pairs);
    lines
        .view_mut()
        .iter_mut()
        .zip(right)
        .for_each(|(half, &value)| *half = value);

    let reduced = multiply(field, &rows, &lines, Form::Reduced);
    for (index, &got) in reduced.iter().enumerate() {
        let row = index / 2 / LANES;
        let lane = index / 2 % LANES;
        let product = index % 2;
        let column = |k: usize| right[((product * rows.pairs + k / 2) * LANES + lane) * 2 + k % 2];
        let sum = (0..width)
            .map(|k| i64::from(entry(row, k)) * i64::from(column(k)))
            .sum();
        assert_eq!(
            got,
            field.element(sum),
            "modulo {}, {height} by {width}",
            field.prime()
        );
    }
    for (small, reduced) in multiply(field, &rows, &lines, Form::Small)
        .into_iter()
        .zip(reduced)
    {
        assert!(small.cast_signed().abs() <= smallness(field));
        assert_eq!(field.element(small.cast_signed().into()), reduced);
    }
}

#[test]
fn random_products_are_exact_at_every_height_and_width() {
    let mut prg = Prg::from_key(&[3; 16]);
    for field in [17, 4481, 25601, 36097, 65521].map(|prime| Field::new(prime).unwrap()) {
        for (height, width) in
            (1..=17).flat_map(|height| [1, 2, 5, 6, 7, 12, 13, 64].map(|width| (height, width)))
        {
            let left = prg.below(field.prime(), height * width);
            let mut right = prg.below(field.prime(), (width + 1) * 2 * LANES);
            right
                .iter_mut()
                .for_each(|value| *value = field.centre(*value));
            check(field, height, width, &left, right.view());
        }
    }
}

#[test]
fn extreme_residues_never_overflow() {
    let fields = (0..=u16::MAX).filter_map(Field::new);
    let chosen = fields.enumerate().filter(|(n, field)| {
        n % 97 == 0 || matches!(field.prime(), ..100 | 25601 | 36097 | 65300..)
    });
    for (_, field) in chosen {
        let extremes = [field.prime() / 2, field.prime() / 2 + 1];
        let width = 2
            * 4
            * Multiplier::new(Kernel::PORTABLE, field)
                .pairs_per_fold
                .min(100);
        // Even lanes drive the sum to one extreme and odd lanes to the other.
        let right: Vec<i16> = (0..width * 2 * LANES)
            .map(|half| smallness(field) * [1, -1][half / 2 % 2])
            .collect();
        check(
            field,
            2,
            width,
            &extremes.map(|value| vec![value; width]).concat(),
            &right,
        );
    }
}

#[test]
fn every_prime_leaves_room_to_fold_and_reduce() {
    for field in (0..=u16::MAX).filter_map(Field::new) {
        let Multiplier {
            fold,
            pairs_per_fold,
            prime_inverse,
            ..
        } = Multiplier::new(Kernel::PORTABLE, field);
        assert!(pairs_per_fold >= 1, "{field:?}");
        assert!(
            (fold[0] + fold[1].abs()).cast_unsigned() / 2 + 1 < field.prime() / 2,
            "{field:?}"
        );
        assert_eq!(prime_inverse.wrapping_mul(field.prime()), 1);
    }
}
