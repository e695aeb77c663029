//! MIGraphX's own operators, as builder calls and saved programs name them.
//!
//! Each is a row of the [catalog], which says how it expands into the IR. That one expansion also gives its shape:
//! [`add`] runs it on parameters in a scratch module. Every tensor has rank 1 or more here, as in MIGraphX.

mod catalog;
mod control;
mod indexing;
mod lowering;
mod numeric;
mod sequence;
mod site;
mod views;

use migraphx_ir::listing::{Action, Entry, Listing};
use migraphx_ir::{Class, Module, Op, Result, Shape, ensure, error};

pub use catalog::{operation, operator_names};
pub use lowering::lower;

/// Completes the operator of `entry`, and infers its shape.
fn complete(listing: &Listing, entry: &mut Entry) -> Result<()> {
    match &mut entry.action {
        Action::Parameter(_) | Action::Literal(_) => entry.shape.check()?,
        Action::Return => {
            let mut shapes: Vec<Shape> =
                entry.inputs.iter().map(|&input| listing.entries[input].shape.clone()).collect();
            entry.shape = if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) };
        }
        Action::Apply(given) => {
            *given = operation(&given.name, &given.attributes)?;
            entry.shape =
                lowering::infer(listing, entry).map_err(|error| error.context(entry.action.name()))?;
        }
    }
    Ok(())
}

/// What encloses a module other than the main one is known only once it is run, so [`lower`] checks those.
fn check_inputs(listing: &Listing, module: usize, Entry { inputs, .. }: &Entry) -> Result<()> {
    ensure!(
        inputs.iter().all(|&input| listing.entries[input].action != Action::Return),
        "a return has no value"
    );
    for other in listing.modules[1..].iter().filter(|_| module == 0) {
        let name = &other.name;
        ensure!(
            inputs.iter().all(|input| !other.order.contains(input)),
            "the main module cannot read an instruction of module {name}"
        );
    }
    Ok(())
}

/// Checks `entry` and adds it to `module`: a parameter or a literal at the front, anything else in front of the
/// entry `before`, or else at the end but before a return. Gives its index.
pub fn add(listing: &mut Listing, module: usize, before: Option<usize>, mut entry: Entry) -> Result<usize> {
    let is_body =
        |module: &usize| listing.base.as_ref().is_some_and(|base| (1..base.modules).contains(module));
    ensure!(
        !entry.modules.iter().chain([&module]).any(is_body),
        "the bodies of an imported model cannot be edited or reused"
    );
    let (index, name) = (listing.entries.len(), &listing.modules[module].name);
    let has_return = listing.return_of(module).is_some();
    ensure!(entry.action != Action::Return || !has_return, "module {name} has a return already");
    ensure!(
        !listing.reached_from(entry.modules.iter().copied()).contains(&module),
        "module {name} would run itself"
    );
    check_inputs(listing, module, &entry)?;
    if let Action::Parameter(name) = &entry.action {
        ensure!(
            listing.parameters(module).all(|(_, other)| other != name),
            "parameter {name} is declared twice"
        );
    }
    let order = &listing.modules[module].order;
    let place = match before {
        None => order.len() - usize::from(has_return),
        Some(before) => order
            .iter()
            .rposition(|&other| other == before)
            .ok_or_else(|| error!(Invalid, "the place to insert at is not in module {name}"))?,
    };
    let is_source = matches!(entry.action, Action::Parameter(_) | Action::Literal(_));
    ensure!(
        is_source || order.range(place..).all(|later| !entry.inputs.contains(later)),
        "an input comes after the place to insert at"
    );
    complete(listing, &mut entry)?;
    let section = &mut listing.modules[module];
    section.parameters.extend(matches!(entry.action, Action::Parameter(_)).then_some(index));
    section.order.insert(if is_source { 0 } else { place }, index);
    listing.entries.push(entry);
    Ok(index)
}

/// Makes the inputs of the return `entry` the results of `module`, whether or not it has a return. Gives the return's index.
pub fn replace_return(listing: &mut Listing, module: usize, mut entry: Entry) -> Result<usize> {
    let Some(old) = listing.return_of(module) else { return add(listing, module, None, entry) };
    check_inputs(listing, module, &entry)?;
    let is_run = listing.entries.iter().any(|other| other.modules.contains(&module));
    ensure!(
        !is_run,
        "an instruction runs module {}, so its results cannot change",
        listing.modules[module].name
    );
    entry.provenance.symbols.extend(listing.entries[old].provenance.symbols.iter().cloned());
    complete(listing, &mut entry)?;
    listing.entries[old] = entry;
    Ok(old)
}

/// Checks every operator of a listing that was read from a file, and infers its shape.
pub fn check(listing: &mut Listing) -> Result<()> {
    for index in 0..listing.entries.len() {
        let mut entry = listing.entries[index].clone();
        complete(listing, &mut entry).map_err(|error| error.context(&listing.labels()[index]))?;
        listing.entries[index] = entry;
    }
    Ok(())
}

/// `module` in MIGraphX's operators, if each of its own is one of those and means the same there.
pub fn raise(module: &Module) -> Option<Listing> {
    let mut listing = Listing { base: None, ..Listing::of(module) };
    for (_, instruction) in module.iter() {
        let is_shared = match &instruction.op {
            Op::Pad(pad) => pad.mode != migraphx_ir::op::PadMode::Wrap,

            op => op.class() != Class::Control && migraphx_ir::op::custom_operator(op.name()).is_none(),
        };
        (is_shared && instruction.shape.is_fixed() && !instruction.op.has_symbols()).then_some(())?;
    }

    check(&mut listing).ok()?;
    // The two differ in how they treat scalars.
    let agrees = |(entry, (_, own)): (&Entry, (_, &migraphx_ir::Instruction))| {
        entry.shape.unlisted().standard() == own.shape.standard()
    };
    listing.entries.iter().zip(module.iter()).all(agrees).then_some(listing)
}
