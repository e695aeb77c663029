//! Every kernel against naive loops, at every instruction-set level that the host has.

mod attention;
mod convolution;
mod math;
mod pointwise;
mod product;
mod support;
mod thread_pool;
