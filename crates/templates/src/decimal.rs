//! Reading a number off the start of some text.
//!
//! An embedding's entries are mostly like `-0.0123456`. Their signs and lengths are random, so a general
//! parser spends its time on mispredicted branches. That form is read here with none, and as exactly.

/// With one digit before the point, this many after it keep a number below 2⁵³.
const MAX_PLACES: usize = 14;
const POWERS_OF_TEN: [u64; MAX_PLACES + 1] = {
    let mut powers = [1; _];
    let mut places = 1;
    while places < powers.len() {
        powers[places] = 10 * powers[places - 1];
        places += 1;
    }
    powers
};
const EACH_BYTE: u128 = u128::MAX / 255;

/// The number that `text` starts with, and its length.
#[inline(always)]
pub(crate) fn leading_number(text: &[u8]) -> Option<(f64, usize)> {
    short_decimal(text).or_else(|| fast_float2::parse_partial(text).ok())
}

#[inline(always)]
fn short_decimal(text: &[u8]) -> Option<(f64, usize)> {
    let sign_length = usize::from(*text.first()? == b'-');
    let &[unit @ b'0'..=b'9', b'.', ref after_point @ ..] =
        text[sign_length..].first_chunk::<18>()?
    else {
        return None;
    };
    let digits = u128::from_le_bytes(*after_point) ^ (EACH_BYTE * u128::from(b'0'));
    let over_nine = (digits.wrapping_add(EACH_BYTE * (0x80 - 10)) | digits) & (EACH_BYTE * 0x80);
    let places = over_nine.trailing_zeros() as usize / 8;
    if !(1..=MAX_PLACES).contains(&places) || after_point[places].eq_ignore_ascii_case(&b'e') {
        return None;
    }
    // What follows the number is shifted out, and leading zeros come in.
    let digits = digits << (128 - 8 * places);
    let fraction = eight_digits(digits as u64) * 100_000_000 + eight_digits((digits >> 64) as u64);
    let scale = POWERS_OF_TEN[places];
    let scaled = u64::from(unit - b'0') * scale + fraction;
    // Both are exact as floats, so their quotient is rounded only once.
    let size = scaled.cast_signed() as f64 / scale.cast_signed() as f64;
    let number = f64::from_bits(size.to_bits() | (sign_length as u64) << 63);
    Some((number, sign_length + 2 + places))
}

/// The number whose digits are these bytes, the first lowest. Neighbours are joined into 2, 4 and 8 digits.
#[inline(always)]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn numbers_are_those_of_the_standard_library(
            number in r"-?[0-9]{1,2}\.0{0,3}[0-9]{0,16}([eE]-?[0-9])?",
            after in r"([,;/: é\-][0-9,.]{0,24})?",
        ) {
            let (found, length) = leading_number(format!("{number}{after}").as_bytes()).unwrap();
            prop_assert_eq!(found.to_bits(), number.parse::<f64>().unwrap().to_bits());
            prop_assert_eq!(length, number.len());
        }
    }
}
