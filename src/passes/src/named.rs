//! MIGraphX's pass names, each with the pass of ours that does its work.

use migraphx_ir::{Module, Result, bail};

use crate::context::Context;
use crate::cse::eliminate_common_subexpressions;
use crate::driver::{Driver, Rule};
use crate::pipeline::{optimize, simplify};
use crate::rules::{algebra, attention, concats, folding, gelu, linear, views};

enum Pass {
    Edit(fn(&mut Module)),
    Rules(&'static [&'static [Rule]]),
    Pipeline(fn(&mut Module, &Context) -> Result<()>),
    /// A module never holds what the pass would change, for this reason.
    Needless(&'static str),
}

const PASSES: &[(&[&str], Pass)] = &[
    (&["dead_code_elimination", "eliminate_dead_code"], Pass::Edit(Module::remove_dead_code)),
    (&["eliminate_common_subexpression"], Pass::Edit(eliminate_common_subexpressions)),
    (&["propagate_constant"], Pass::Rules(&[folding::RULES])),
    (
        &["simplify_reshapes", "eliminate_identity", "eliminate_contiguous"],
        Pass::Rules(&[views::RULES, concats::RULES]),
    ),
    (&["simplify_algebra"], Pass::Rules(&[algebra::RULES])),
    (&["rewrite_pooling"], Pass::Rules(&[algebra::POOLING_RULES])),
    (&["insert_pad"], Pass::Rules(&[linear::PADDING_RULES])),
    (&["rewrite_gelu"], Pass::Rules(&[gelu::RULES])),
    (&["fuse_attention"], Pass::Rules(&[attention::RULES])),
    (
        &[
            "optimize_module",
            "eliminate_pad",
            "eliminate_concat",
            "simplify_qdq",
            "simplify_dyn_ops",
            "rewrite_dot",
        ],
        Pass::Pipeline(simplify),
    ),
    (&["fuse_pointwise", "fuse_reduce", "rewrite_reduce", "auto_contiguous"], Pass::Pipeline(optimize)),
    (&["eliminate_allocation"], Pass::Needless("memory is planned outside the program")),
    (&["eliminate_data_type"], Pass::Needless("every target takes every type")),
    (
        &["inline_module"],
        Pass::Needless("a branch with a constant condition is inlined when the model is read"),
    ),
    (&["normalize_ops"], Pass::Needless("each operator resolves its own axes")),
    (&["promote_literals"], Pass::Needless("modules share their constants already")),
    (&["rewrite_quantization"], Pass::Needless("quantizing is written as arithmetic when the model is read")),
    (&["rewrite_rnn"], Pass::Needless("recurrent layers need no rewriting to run")),
];

/// The names that [`apply_named`] takes.
pub fn pass_names() -> impl Iterator<Item = &'static str> {
    PASSES.iter().flat_map(|(names, _)| names.iter().copied())
}

/// Runs the pass that stands for MIGraphX's pass `name`. Where there is nothing for it to do, a warning says why.
pub fn apply_named(module: &mut Module, name: &str, context: &Context) -> Result<()> {
    let Some((_, pass)) = PASSES.iter().find(|(names, _)| names.contains(&name)) else {
        bail!(Invalid, "Unknown pass: {name}")
    };
    match pass {
        Pass::Edit(edit) => Driver::new(module, context).optional_pass(name, *edit),
        Pass::Rules(rules) => Driver::new(module, context).apply(name, rules),
        Pass::Pipeline(run) => run(module, context),
        Pass::Needless(reason) => {
            log::warn!("The pass {name} changes nothing here: {reason}");
            Ok(())
        }
    }
}
