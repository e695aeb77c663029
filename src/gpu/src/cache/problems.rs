//! The file that `MIGRAPHX_PROBLEM_CACHE` names, which says which solution won for each problem.
//!
//! The file is a JSON array of `[{"name", "problem", "device", "version"}, solution]` pairs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use migraphx_gpu_codegen::{ALIGNMENT, Moments, Operand, Packing, Problem, right_factors};
use migraphx_ir::{DType, Dim, InsId, Module, Node, Result, Shape, error};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Solutions' labels by the JSON text of their keys.
pub type Choices = BTreeMap<String, String>;

/// The top of the bucket that a varying length falls in. There are four between one power of two and the next.
pub fn bucket(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).max(1))
}

fn describe_operand(operand: &Operand) -> Value {
    let Operand { dtype, layout, alignment, constant, packed, in_place: _, moments, varying } = operand;
    let form = ["variable", "constant", "packed"][usize::from(*constant) + usize::from(*packed)];
    let mut described = json!({"type": dtype.name(), "alignment": alignment, "form": form});
    let len = |(axis, &len): (usize, &usize)| if operand.varies_along([axis]) { bucket(len) } else { len };
    described["lens"] = layout.lens.iter().enumerate().map(len).collect();
    if *moments == Some(Moments::OfRows) {
        described["row_moments"] = true.into();
    }
    match varying {
        Some(axes) => {
            (described["varying"], described["order"]) = ((*axes).into(), operand.shape().order().into())
        }
        None => described["strides"] = layout.strides.clone().into(),
    }
    described
}

/// `value` as text. The constants of an expression are left out, since they do not change which kernel is best.
fn describe_attribute(value: migraphx_ir::Value) -> String {
    let migraphx_ir::Value::Expr(expr) = value else { return value.to_string() };
    let word = |(node, dtype): &(Node, DType)| match node {
        Node::Const(_) => format!("Const:{dtype:?}"),
        _ => format!("{node:?}:{dtype:?}"),
    };
    Vec::from_iter(expr.nodes().iter().map(word)).join(" ")
}

/// What tells `problem` from others, but for its operator's name. Sizes that vary count by their bucket.
pub fn describe(problem: &Problem) -> Value {
    let attributes =
        problem.op.attributes().into_iter().map(|(name, value)| (name, describe_attribute(value)));
    // That a result lies in a concat's, or has moments, does not change which kernel is best, and a dump could not say so.
    let (mut output, shape) = (Operand { moments: None, ..problem.output.clone() }, problem.output.shape());
    if let (false, Ok(dense)) = (shape.is_packed(), shape.like(shape.dims().to_vec()).layout()) {
        output.layout = dense.clone();
    }
    let operands = problem.inputs.iter().chain([&output]).chain(&problem.further_outputs);
    json!({"operands": Value::from_iter(operands.map(describe_operand)), "attributes": Value::from_iter(attributes), "fast_math": problem.fast_math})
}

/// The problem of instruction `id` that has this `description`, if there is one.
pub fn revive(module: &Module, id: InsId, description: &Value) -> Option<Problem> {
    let has_row_moments = |shape: &Shape| {
        let is_whole = shape.dims().last().and_then(Dim::as_usize).is_some_and(|len| len.is_multiple_of(32));
        is_whole && shape.dtype() == DType::F16 && shape.is_standard()
    };
    let operand = |(position, shape): (usize, &Shape)| {
        let described = &description["operands"][position];
        let alignment = described["alignment"].as_u64().filter(|bytes| bytes.is_power_of_two())?;
        Some(Operand {
            alignment: ALIGNMENT.min(alignment as usize),
            constant: described["form"] != "variable",
            packed: described["form"] == "packed",
            moments: (described["row_moments"] == true && has_row_moments(shape)).then_some(Moments::OfRows),
            varying: described["varying"].as_u64().map(|axes| axes as u32),
            ..Operand::new(shape.dtype(), shape.layout().ok()?.clone())
        })
    };
    let (result, count) = (&module[id].shape, module[id].inputs.len());
    let results = if result.is_tuple() { result.members() } else { std::slice::from_ref(result) };
    let mut inputs =
        module.input_shapes(id).iter().chain(results).enumerate().map(operand).collect::<Option<Vec<_>>>()?;
    let further_outputs = inputs.split_off(inputs.len().min(count + 1));
    let (op, output) = (module[id].op.clone(), inputs.pop()?);
    let problem =
        Problem { further_outputs, ..Problem::new(op, inputs, output, description["fast_math"].as_bool()?) };
    let can_be = |(position, operand): (usize, &Operand)| {
        !operand.packed
            || (right_factors(&problem.op).contains(&position)
                && Packing::of(&problem.op, &operand.shape()).is_some())
    };
    let is_sound = problem.operands().enumerate().all(can_be) && describe(&problem) == *description;
    is_sound.then_some(problem)
}

/// A choice holds only for the device and compiler that it was timed with, and best for the same release.
pub fn key(problem: &Problem, device: &str) -> String {
    json!({"name": problem.op.name(), "problem": describe(problem), "device": device, "version": VERSION})
        .to_string()
}

/// The entries of a problem cache, however an editor has saved it, by the JSON text of their keys.
pub fn parse(contents: &[u8]) -> Result<BTreeMap<String, (Value, Value)>> {
    let text = migraphx_formats::text_of(contents).ok_or_else(|| error!(Invalid, "it is not text"))?;
    let pairs: Vec<(Value, Value)> = serde_json::from_str(if text.trim().is_empty() { "[]" } else { &text })
        .map_err(|why| error!(Invalid, "{why}"))?;
    Ok(pairs.into_iter().map(|pair| (pair.0.to_string(), pair)).collect())
}

fn pairs(path: &Path) -> Result<BTreeMap<String, (Value, Value)>> {
    let contents = match fs::read(path) {
        Err(why) if why.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|why| error!(Io, "cannot read the problem cache {}: {why}", path.display()))?,
    };
    parse(&contents).map_err(|error| error.context(format_args!("{} is not a problem cache", path.display())))
}

/// The choices in the file; none if it is missing or empty. Another release's stand in where this one has made none.
pub fn load(path: &Path) -> Result<Choices> {
    let mut choices = Choices::new();
    for (text, (mut key, solution)) in pairs(path)? {
        let Some(label) = solution.as_str() else { continue };
        match key.get_mut("version").filter(|version| *version != VERSION) {
            Some(version) => {
                *version = VERSION.into();
                choices.entry(key.to_string()).or_insert_with(|| label.to_owned());
            }
            None => drop(choices.insert(text, label.to_owned())),
        }
    }
    Ok(choices)
}

/// Adds `choices` to the file, keeping all else that it holds, whoever is writing it meanwhile.
pub fn save(path: &Path, choices: &Choices) -> Result<()> {
    // Through a link, it is the file linked to that is replaced.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut lock_path = path.clone().into_os_string();
    lock_path.push(".lock");
    let failed = |why: io::Error| error!(Io, "cannot write the problem cache {}: {why}", path.display());
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
    let lock = File::create(lock_path).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let mut pairs = pairs(path)?;
    for (key, label) in choices {
        let parsed = serde_json::from_str(key).map_err(|why| failed(why.into()))?;
        pairs.insert(key.clone(), (parsed, label.as_str().into()));
    }
    let pairs = Vec::from_iter(pairs.into_values());
    migraphx_formats::write_file(path, |out| {
        Ok(pairs.serialize(&mut Serializer::with_formatter(out, PrettyFormatter::with_indent(b"    ")))?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saving_merges_and_never_overwrites_a_foreign_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cache.json");
        let choice = |name: &str, label: &str| (json!({"name": name}).to_string(), label.to_owned());
        assert!(load(&path).unwrap().is_empty());

        fs::write(&path, r#"[[{"name": "theirs"}, {"algo": "block"}], [{"name": "a"}, null]]"#).unwrap();
        assert!(load(&path).unwrap().is_empty());
        save(&path, &[choice("a", "first")].into()).unwrap();
        save(&path, &[choice("b", "second")].into()).unwrap();
        assert_eq!(load(&path).unwrap(), [choice("a", "first"), choice("b", "second")].into());
        assert!(fs::read_to_string(&path).unwrap().contains("block"));

        fs::write(&path, "notes").unwrap();
        assert!(save(&path, &Choices::new()).unwrap_err().to_string().contains("is not a problem cache"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "notes");
    }

    #[test]
    fn an_earlier_release_chooses_where_this_one_has_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cache.json");
        let key = |name: &str, version: &str| json!({"name": name, "version": version}).to_string();
        let entries = [("a", "0.1.0", "old"), ("b", "0.1.0", "old"), ("b", VERSION, "new")];
        save(&path, &entries.map(|(name, version, label)| (key(name, version), label.to_owned())).into())
            .unwrap();
        assert_eq!(
            load(&path).unwrap(),
            [(key("a", VERSION), "old".into()), (key("b", VERSION), "new".into())].into()
        );
    }

    #[test]
    fn a_file_that_an_editor_saved_has_the_same_keys() {
        let edited = "\u{feff}[\r\n\t[{\"problem\": {\"b\": 1, \"a\": 2}, \"name\": \"n\"}, \"s\"]\r\n]\r\n";
        let wide = Vec::from_iter(edited.encode_utf16().flat_map(u16::to_le_bytes));
        let key = json!({"name": "n", "problem": {"a": 2, "b": 1}}).to_string();
        for contents in [edited.as_bytes(), &wide] {
            assert_eq!(parse(contents).unwrap()[&key].1, "s");
        }
    }

    #[test]
    fn writers_lose_none_of_each_others_choices() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("new/cache.json");
        std::thread::scope(|scope| {
            for writer in 0..8 {
                scope.spawn(move || {
                    save(path, &[(json!({"name": writer}).to_string(), "label".into())].into()).unwrap()
                });
            }
        });
        assert_eq!(load(path).unwrap().len(), 8);
    }

    #[test]
    fn buckets_are_a_quarter_of_an_octave_wide() {
        assert_eq!([0, 1, 7, 9, 128, 129, 160, 161, 197].map(bucket), [0, 1, 7, 10, 128, 160, 160, 192, 224]);
    }
}
