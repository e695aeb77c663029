//! Determinants.

use migraphx_ir::{Result, Scalar, Shape, Tensor};

pub(crate) fn determinants(x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (mut values, n) = (x.to_f64()?, x.lens()[x.lens().len() - 1]);
    let each =
        (0..shape.layout()?.elements()).map(|index| eliminate(&mut values[index * n * n..][..n * n], n));
    Tensor::from_scalars(shape.clone(), each.map(Scalar::Float))
}

/// Gaussian elimination with partial pivoting.
fn eliminate(matrix: &mut [f64], n: usize) -> f64 {
    let mut determinant = 1.0;
    for column in 0..n {
        let magnitude = |row: &usize| matrix[row * n + column].abs();
        let pivot = (column..n).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
        if pivot != column {
            for at in 0..n {
                matrix.swap(pivot * n + at, column * n + at);
            }
            determinant = -determinant;
        }
        let diagonal = matrix[column * n + column];
        if diagonal == 0.0 {
            return 0.0;
        }
        determinant *= diagonal;
        for row in column + 1..n {
            let factor = matrix[row * n + column] / diagonal;
            for at in column..n {
                matrix[row * n + at] -= factor * matrix[column * n + at];
            }
        }
    }
    determinant
}
