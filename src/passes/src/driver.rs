//! Runs rules and passes, with tracing and a step limit.

use std::time::Instant;

use migraphx_ir::{Class, InsId, Module, Result, Rewriter};

use crate::switches::SWITCHES;

/// A rewrite of one instruction. It declines with `None`, and then leaves no trace.
pub(crate) struct Rule {
    pub name: &'static str,
    /// The classes of instruction that it is tried on.
    pub roots: &'static [Class],
    pub apply: fn(&mut Rewriter, InsId) -> Option<InsId>,
}

/// Lists rules as `function: RootClass | RootClass`.
macro_rules! rules {
    ($($function:ident: $($root:ident)|+),+ $(,)?) => {
        &[$($crate::driver::Rule {
            name: stringify!($function),
            roots: &[$(migraphx_ir::Class::$root),+],
            apply: $function,
        }),+]
    };
}
pub(crate) use rules;

/// Rules that undo each other stop after this many rewrites for each instruction.
const STEPS_PER_INSTRUCTION: usize = 32;

fn trace_time(name: &str, started: Instant) {
    migraphx_env::trace(format_args!(
        "{name}: {}ms",
        migraphx_ir::format_g(started.elapsed().as_secs_f64() * 1e3)
    ));
}

/// Runs `body` as the pass `name`, unless `MIGRAPHX_DISABLE_PASSES` lists it.
pub(crate) fn optional_pass<T>(
    module: &mut Module,
    name: &str,
    body: impl FnOnce(&mut Module) -> T,
) -> Result<Option<T>> {
    (!SWITCHES.disables(name)).then(|| pass(module, name, body)).transpose()
}

/// Runs `body` as the pass `name`.
pub(crate) fn pass<T>(module: &mut Module, name: &str, body: impl FnOnce(&mut Module) -> T) -> Result<T> {
    migraphx_ir::progress::report(name, 0, 1)?;
    let started = Instant::now();
    let outcome = body(module);
    if SWITCHES.time_passes {
        trace_time(name, started);
    }
    if SWITCHES.traces_pass(name) {
        migraphx_env::trace(format_args!("Pass: {name}\n{module}"));
    }
    if cfg!(debug_assertions) || SWITCHES.validate {
        module.validate().map_err(|error| error.context(format_args!("after the pass {name}")))?;
    }
    Ok(outcome)
}

/// Applies `rules` as the pass `name` until none fires. Earlier instructions and earlier rules go first.
pub(crate) fn apply(module: &mut Module, name: &str, rules: &[&[Rule]]) -> Result<()> {
    optional_pass(module, name, |module| {
        let mut steps_left = STEPS_PER_INSTRUCTION * module.ids().count();
        loop {
            let steps_before = steps_left;
            let mut pending: Vec<InsId> = module.ids().collect();
            pending.reverse();
            while let Some(id) = pending.pop() {
                let limit = module.id_limit();
                if !module.contains(id) || !fire_first(module, id, rules)? {
                    continue;
                }
                let added: Vec<InsId> = module.added_since(limit).collect();
                pending.extend(added.into_iter().rev());
                let Some(left) = steps_left.checked_sub(1) else {
                    log::debug!("The pass {name} reached its step limit");
                    return Ok(());
                };
                steps_left = left;
            }
            if steps_left == steps_before {
                return Ok(());
            }
        }
    })?
    .unwrap_or(Ok(()))
}

fn fire_first(module: &mut Module, id: InsId, rules: &[&[Rule]]) -> Result<bool> {
    let class = module[id].op.class();
    for rule in rules.iter().copied().flatten().filter(|rule| rule.roots.contains(&class)) {
        if SWITCHES.disables(rule.name) {
            continue;
        }
        let (tracing, started) = (SWITCHES.traces_rule(rule.name), SWITCHES.time_rules.then(Instant::now));
        if tracing > 1 {
            migraphx_env::trace(format_args!("Trying {}: {}", rule.name, module[id].op));
        }
        let outcome = module.rewrite(id, |rewriter| Ok((rule.apply)(rewriter, id)));
        started.into_iter().for_each(|started| trace_time(rule.name, started));
        match outcome {
            Ok(Some(new)) => {
                if tracing > 0 {
                    migraphx_env::trace(format_args!("Matched by {}: {}", rule.name, module[new].op));
                }
                if SWITCHES.validate {
                    module
                        .validate()
                        .map_err(|error| error.context(format_args!("after the rule {}", rule.name)))?;
                }
                return Ok(true);
            }
            Ok(None) => {}
            // Other strides can be refused further down; the module is then as it was.
            Err(error) => {
                log::debug!("The rule {} was undone: {error}", rule.name)
            }
        }
    }
    Ok(false)
}
