//! The order of the passes.

use migraphx_ir::{Module, Op, Result};

use crate::context::Context;
use crate::cse::eliminate_common_subexpressions;
use crate::driver::{Driver, Rule};
use crate::lowering::{self, Target};
use crate::rules::gpu::{depthwise, epilogues, heads, norms, projection, resampling, shuffle, upsampling};
use crate::rules::{
    affine_indices, algebra, attention, cache, concats, folding, fusion, gelu, group_norm, horizontal,
    layer_norm, linear, qdq, views,
};

/// Folds constants, removes repeated and needless work, and recognises layer norm, GELU and attention.
pub fn simplify(module: &mut Module, context: &Context) -> Result<()> {
    simplify_with(&mut Driver::new(module, context), &[])
}

/// As [`simplify`], and also folds scales into the weights that are about to be rounded.
pub fn simplify_for_quantizing(module: &mut Module, context: &Context) -> Result<()> {
    simplify_with(&mut Driver::new(module, context), linear::SCALE_RULES)
}

fn simplify_with(driver: &mut Driver, weight_rules: &[Rule]) -> Result<()> {
    let cleanup = [folding::RULES, views::RULES, affine_indices::RULES, concats::RULES, algebra::RULES];
    driver.pass("dead_code_elimination", |module| {
        module.remove_dead_code();
        Ok(())
    })?;
    driver.apply("simplify_qdq", &[qdq::RULES])?;
    driver.apply("simplify", &cleanup)?;
    driver.optional_pass("eliminate_common_subexpression", eliminate_common_subexpressions)?;
    driver.apply("recognize", &[layer_norm::RULES, group_norm::RULES, gelu::RULES, attention::RULES])?;
    driver.apply("fold_into_weights", &[&cleanup[..], &[linear::RULES, weight_rules]].concat())?;
    driver.optional_pass("eliminate_common_subexpression", eliminate_common_subexpressions)?;
    if driver
        .module
        .iter()
        .any(|(_, instruction)| matches!(instruction.op, Op::Attention(_) | Op::CachedAttention(_)))
    {
        driver.apply("recognize_caches", &[&cleanup[..], &[cache::RULES]].concat())?;
        driver.optional_pass("eliminate_common_subexpression", eliminate_common_subexpressions)?;
    }
    Ok(())
}

/// Turns `module` into the form that fast targets plan.
///
/// Pointwise, reducing and contracting operators become their fused forms, `reshape` becomes a view, and each
/// result is a row-major view of the whole of a buffer that no other result shares.
pub fn optimize(module: &mut Module, context: &Context) -> Result<()> {
    optimize_with(module, context, None)
}

/// Which of the [chains](Op::parts) a GPU should get, besides projections.
#[derive(Clone, Copy)]
pub struct Chains {
    /// A convolution of an upsampled image. Its weights are rounded again.
    pub upsampled_convolution: bool,
    /// A product of normalised rows. Its weights are rounded again.
    pub normalized_dot: bool,
    /// A pointwise convolution and a depthwise one.
    pub pointwise_depthwise: bool,
}

/// As [`optimize`], for a target with tensor cores that writes the inputs of a concat in place, and has kernels for `chains`.
pub fn optimize_for_gpu(module: &mut Module, context: &Context, chains: Chains) -> Result<()> {
    optimize_with(module, context, Some(chains))
}

fn optimize_with(module: &mut Module, context: &Context, gpu: Option<Chains>) -> Result<()> {
    let rules_if = |is_wanted: bool, rules: &'static [Rule]| if is_wanted { rules } else { &[] };
    if module.return_id().is_none() {
        module.rewrite_outputs(|_, _| Ok(None))?;
    }
    let mut driver = Driver::new(module, context);
    simplify_with(&mut driver, &[])?;
    driver.apply("insert_pad", &[linear::NON_FINITE_RULES])?;
    if let Some(chains) = gpu {
        let upsampling = rules_if(chains.upsampled_convolution, upsampling::RULES);
        driver.apply("rewrite_for_gpu", &[heads::RULES, resampling::RULES, upsampling])?;
        driver.apply("shuffle_in_place", &[folding::RULES, shuffle::RULES])?;
    }
    let target = if gpu.is_some() { Target::Gpu } else { Target::Host };
    driver.pass("lower", |module| lowering::lower(module, target))?;
    lowering::separate_outputs(driver.module)?;
    driver.apply("fuse", &[folding::VIEW_RULES, fusion::RULES])?;
    driver.optional_pass("eliminate_common_subexpression", eliminate_common_subexpressions)?;
    driver.apply("merge_products", &[folding::VIEW_RULES, horizontal::RULES])?;
    if let Some(chains) = gpu {
        driver.apply("fuse_for_gpu", &[folding::VIEW_RULES, fusion::RULES, epilogues::RULES])?;
        // A decoder's norms go into its projections.
        let norms = rules_if(chains.normalized_dot && !is_decoder(driver.module), norms::RULES);
        let depthwise = rules_if(chains.pointwise_depthwise, depthwise::RULES);
        driver.apply("fuse_chains", &[folding::VIEW_RULES, norms, depthwise])?;
    }
    lowering::separate_outputs(module)?;
    module.compact();
    Ok(())
}

fn is_decoder(module: &Module) -> bool {
    module.iter().any(|(_, instruction)| matches!(instruction.op, Op::CachedAttention(_)))
}

/// Makes the products of an [optimised](optimize) decoder into projections, for a target that has kernels for those.
pub fn fuse_projections(module: &mut Module, context: &Context) -> Result<()> {
    if is_decoder(module) {
        Driver::new(module, context).apply("fuse_projections", &[folding::VIEW_RULES, projection::RULES])?;
        module.compact();
    }
    Ok(())
}
