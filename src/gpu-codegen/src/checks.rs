//! The kernels with which a tuner makes inputs and compares results. Each reads its element count from a buffer, so
//! that one binary serves every size.

use migraphx_ir::DType;

use crate::source::{Source, template};
use crate::{Architecture, Launch, Slot};

const THREADS: usize = 256;

fn launch(
    name: &'static str,
    text: &str,
    inputs: &[(&str, DType)],
    out: DType,
    architecture: &Architecture,
) -> Option<Launch> {
    let mut source = Source::new(name, architecture, []);
    let inputs: Vec<_> =
        inputs.iter().enumerate().map(|(i, &(name, dtype))| (name.into(), dtype, Slot::Input(i))).collect();
    source.buffers(&inputs, (out, Slot::Output))?;
    source.sizes(&[("THREADS", THREADS)]);
    source.line(text);
    source.launch(architecture.multiprocessors * 8, THREADS, 0)
}

/// (count, seed and whether floats come in opposite pairs, out): fills `out` with floats between -1 and 1, or small integers.
pub fn noise(dtype: DType, architecture: &Architecture) -> Option<Launch> {
    launch("noise", template!("noise.cu"), &[("count", DType::U64)], dtype, architecture)
}

/// (count, out): writes the [`Moments::OfRows`](crate::Moments::OfRows) behind the halves of `out`.
pub fn row_moments(architecture: &Architecture) -> Option<Launch> {
    launch("row_moments", template!("row_moments.cu"), &[("count", DType::U64)], DType::F16, architecture)
}

/// (count, expected, actual, out): raises the two floats at `out` to the largest difference and the largest
/// expected magnitude.
pub fn difference(dtype: DType, architecture: &Architecture) -> Option<Launch> {
    let inputs = [("count", DType::U64), ("expected", dtype), ("actual", dtype)];
    launch("difference", template!("difference.cu"), &inputs, DType::U32, architecture)
}
