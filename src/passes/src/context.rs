//! The settings that passes run under.

use std::sync::Arc;

use migraphx_ir::{Op, Result, Tensor, Watcher};

/// Environment switches that turn rules off.
const RULES_BY_SWITCH: [(&str, &[&str]); 3] = [
    ("DISABLE_POINTWISE_FUSION", &["extend_producer"]),
    ("DISABLE_REDUCE_FUSION", &["absorb_pointwise", "absorb_statistic"]),
    ("DISABLE_MULTI_OUTPUT_FUSION", &["merge_products"]),
];

/// MIGraphX's passes whose work is done here by rules inside other passes.
const RULES_BY_PASS: [(&str, &[&str]); 3] = [
    ("fuse_pointwise", RULES_BY_SWITCH[0].1),
    ("fuse_reduce", RULES_BY_SWITCH[1].1),
    ("propagate_constant", &["fold_constant"]),
];

/// Passes that no target can do without.
const REQUIRED: [&str; 2] = ["lower", "dead_code_elimination"];

/// Applies an operator to host tensors with a fast kernel, or gives `None` if it has none for it.
pub type Evaluator = Arc<dyn Fn(&Op, &[Tensor]) -> Result<Option<Tensor>> + Send + Sync>;

/// The settings of one compile, or of one other call that runs passes. Passes read no others.
///
/// The default traces nothing, turns nothing off, and folds constants with the reference evaluator.
#[derive(Clone, Default)]
pub struct Context {
    /// Folds large constants.
    pub(crate) evaluator: Option<Evaluator>,
    watcher: Watcher,
    trace_passes: bool,
    trace_compile: bool,
    trace_quantization: bool,
    pub(crate) time_passes: bool,
    pub(crate) time_rules: bool,
    pub(crate) validate: bool,
    pub(crate) trace_folding: bool,
    /// 1 prints the rules that fire, and 2 all that are tried.
    trace_rules: u8,
    trace_rules_for: Option<String>,
    /// Names of passes and of rules.
    disabled: Vec<String>,
}

impl Context {
    /// The settings that the `MIGRAPHX_*` variables give now.
    pub fn from_environment() -> Self {
        let listed = migraphx_env::variable("DISABLE_PASSES").unwrap_or_default();
        let mut disabled = Vec::from_iter(listed.split(',').map(str::trim).filter(|name| !name.is_empty()));
        for name in disabled.extract_if(.., |name| REQUIRED.contains(name)) {
            log::warn!("The pass {name} is required, and still runs");
        }
        let by_pass = RULES_BY_PASS.iter().filter(|(pass, _)| disabled.contains(pass));
        let by_switch = RULES_BY_SWITCH.iter().filter(|(switch, _)| migraphx_env::switch(switch));
        let rules = Vec::from_iter(by_pass.chain(by_switch).flat_map(|(_, rules)| *rules));
        Self {
            evaluator: None,
            watcher: Watcher::default(),
            trace_passes: migraphx_env::switch("TRACE_PASSES"),
            trace_compile: migraphx_env::switch("TRACE_COMPILE"),
            trace_quantization: migraphx_env::switch("TRACE_QUANTIZATION"),
            time_passes: migraphx_env::switch("TIME_PASSES"),
            time_rules: migraphx_env::switch("TIME_MATCHERS"),
            validate: migraphx_env::switch("VALIDATE_MATCHES"),
            trace_folding: migraphx_env::switch("TRACE_PROPAGATE_CONSTANT"),
            trace_rules: migraphx_env::variable("TRACE_MATCHES")
                .map_or(0, |level| level.parse().unwrap_or(1)),
            trace_rules_for: migraphx_env::variable("TRACE_MATCHES_FOR"),
            disabled: disabled.iter().chain(rules).map(ToString::to_string).collect(),
        }
    }

    /// These settings, with large constants folded by `evaluator`.
    #[must_use]
    pub fn with_evaluator(self, evaluator: Evaluator) -> Self {
        Self { evaluator: Some(evaluator), ..self }
    }

    /// These settings inside a compile, where `MIGRAPHX_TRACE_COMPILE` also prints the module after each pass.
    #[must_use]
    pub fn for_compiling(self, watcher: Watcher) -> Self {
        Self { trace_passes: self.trace_passes || self.trace_compile, watcher, ..self }
    }

    /// Where the compile reports its progress.
    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    /// Whether the module is printed after the pass `name`.
    pub(crate) fn traces_pass(&self, name: &str) -> bool {
        self.trace_passes || (self.trace_quantization && name.starts_with("quantize"))
    }

    /// The level of tracing for the rule `name`.
    pub(crate) fn traces_rule(&self, name: &str) -> u8 {
        match &self.trace_rules_for {
            Some(part) if name.contains(part) => 2,
            Some(_) => 0,
            None => self.trace_rules,
        }
    }

    pub(crate) fn disables(&self, name: &str) -> bool {
        self.disabled.iter().any(|disabled| disabled == name)
    }
}
