//! Factoring Mahalanobis's matrix.

use super::MetricError;

/// Rows whose squared inner products with x add up to xᵀ·M·x, by Cholesky's method with pivots.
pub(super) fn square_root(
    matrix: &[Vec<f64>],
    length: usize,
) -> Result<Vec<Vec<f64>>, MetricError> {
    if matrix.len() != length
        || matrix.iter().any(|row| {
            row.len() != length || row.iter().any(|entry| !(-1e100..1e100).contains(entry))
        })
    {
        return Err(MetricError::MatrixShape(length));
    }
    let mut rest: Vec<Vec<f64>> = (0..length)
        .map(|i| {
            (0..length)
                .map(|j| (matrix[i][j] + matrix[j][i]) / 2.0)
                .collect()
        })
        .collect();
    let size = |rows: &[Vec<f64>]| {
        rows.iter()
            .flatten()
            .fold(0f64, |size, entry| size.max(entry.abs()))
    };
    let original = size(&rest);
    let mut factor = vec![vec![0.0; length]; length];
    for row in &mut factor {
        let pivot = (0..length)
            .max_by(|&i, &j| rest[i][i].total_cmp(&rest[j][j]))
            .unwrap_or(0);
        if rest[pivot][pivot] > 1e-13 * original {
            *row = rest[pivot]
                .iter()
                .map(|entry| entry / rest[pivot][pivot].sqrt())
                .collect();
            for (rest, weight) in rest.iter_mut().zip(&*row) {
                rest.iter_mut()
                    .zip(&*row)
                    .for_each(|(entry, other)| *entry -= weight * other);
            }
        }
    }
    // A matrix that was saved as 32-bit floats is semi-definite only to their precision.
    if size(&rest) > 1e-5 * original {
        Err(MetricError::Indefinite)
    } else {
        Ok(factor)
    }
}
