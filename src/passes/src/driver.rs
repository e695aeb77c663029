//! Runs rules and passes, with tracing and a step limit.

use std::time::Instant;

use migraphx_ir::{Class, InsId, Module, Result, Rewriter};

use crate::constants::ConstantFolder;
use crate::context::Context;

/// A rewrite of one instruction. It declines with `None`, and then leaves no trace.
pub(crate) struct Rule {
    pub name: &'static str,
    /// The classes of instruction that it is tried on.
    pub roots: &'static [Class],
    pub apply: fn(&mut Rewriter, InsId, &mut ConstantFolder) -> Option<InsId>,
}

/// Lists rules as `function: RootClass | RootClass`. One that computes constants is written `function(folder): …`,
/// and takes the [`ConstantFolder`] as a third argument.
macro_rules! rules {
    ($($function:ident $(($folder:ident))?: $($root:ident)|+),+ $(,)?) => {
        &[$($crate::driver::Rule {
            name: stringify!($function),
            roots: &[$(migraphx_ir::Class::$root),+],
            apply: |rewriter, root, _folder| {
                $(let $folder = _folder;)?
                $function(rewriter, root $(, $folder)?)
            },
        }),+]
    };
}
pub(crate) use rules;

/// Rules that undo each other stop after this many rewrites for each instruction.
const STEPS_PER_INSTRUCTION: usize = 32;

fn trace_time(name: &str, started: Instant) {
    let milliseconds = migraphx_ir::format_g(started.elapsed().as_secs_f64() * 1e3);
    migraphx_env::trace(format_args!("{name}: {milliseconds}ms"));
}

/// Runs a series of passes on one module, under one context and one limit on the memory of folded constants.
pub(crate) struct Driver<'a> {
    pub module: &'a mut Module,
    context: &'a Context,
    folder: ConstantFolder<'a>,
}

impl<'a> Driver<'a> {
    pub fn new(module: &'a mut Module, context: &'a Context) -> Self {
        Self { folder: ConstantFolder::new(context, module), module, context }
    }

    /// Runs `body` as the pass `name`.
    pub fn pass(&mut self, name: &str, body: impl FnOnce(&mut Module) -> Result<()>) -> Result<()> {
        self.traced(name, |driver| body(driver.module))
    }

    /// Runs `body` as the pass `name`, unless `MIGRAPHX_DISABLE_PASSES` lists it.
    pub fn optional_pass(&mut self, name: &str, body: fn(&mut Module)) -> Result<()> {
        if self.context.disables(name) {
            return Ok(());
        }
        self.pass(name, |module| {
            body(module);
            Ok(())
        })
    }

    /// Applies `rules` as the optional pass `name` until none fires. Earlier instructions and earlier rules go first.
    pub fn apply(&mut self, name: &str, rules: &[&[Rule]]) -> Result<()> {
        if self.context.disables(name) {
            return Ok(());
        }
        self.traced(name, |driver| driver.rewrite_to_fixed_point(name, rules))
    }

    fn traced(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.context.watcher().report(name, 0, 1)?;
        let started = Instant::now();
        body(self)?;
        if self.context.time_passes {
            trace_time(name, started);
        }
        if self.context.traces_pass(name) {
            migraphx_env::trace(format_args!("Pass: {name}\n{}", self.module));
        }
        if cfg!(debug_assertions) || self.context.validate {
            self.module.validate().map_err(|error| error.context(format_args!("after the pass {name}")))?;
        }
        Ok(())
    }

    fn rewrite_to_fixed_point(&mut self, name: &str, rules: &[&[Rule]]) -> Result<()> {
        let mut steps_left = STEPS_PER_INSTRUCTION * self.module.ids().count();
        loop {
            let steps_before = steps_left;
            let mut pending: Vec<InsId> = self.module.ids().collect();
            pending.reverse();
            while let Some(id) = pending.pop() {
                let limit = self.module.id_limit();
                if !self.module.contains(id) || !self.fire_first(id, rules)? {
                    continue;
                }
                let added: Vec<InsId> = self.module.added_since(limit).collect();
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
    }

    /// Rewrites `id` by the first of `rules` that matches, and says whether one did.
    fn fire_first(&mut self, id: InsId, rules: &[&[Rule]]) -> Result<bool> {
        let Self { module, context, folder } = self;
        let class = module[id].op.class();
        for rule in rules.iter().copied().flatten().filter(|rule| rule.roots.contains(&class)) {
            if context.disables(rule.name) {
                continue;
            }
            let tracing = context.traces_rule(rule.name);
            if tracing > 1 {
                migraphx_env::trace(format_args!("Trying {}: {}", rule.name, module[id].op));
            }
            let started = context.time_rules.then(Instant::now);
            let outcome = module.rewrite(id, |rewriter| Ok((rule.apply)(rewriter, id, folder)));
            if let Some(started) = started {
                trace_time(rule.name, started);
            }
            match outcome {
                Ok(Some(new)) => {
                    if tracing > 0 {
                        migraphx_env::trace(format_args!("Matched by {}: {}", rule.name, module[new].op));
                    }
                    if context.validate {
                        module
                            .validate()
                            .map_err(|error| error.context(format_args!("after the rule {}", rule.name)))?;
                    }
                    return Ok(true);
                }
                Ok(None) => {}
                // A later instruction may refuse the replacement's strides. The module is then as it was.
                Err(error) => log::debug!("The rule {} was undone: {error}", rule.name),
            }
        }
        Ok(false)
    }
}
