//! Inputs from NumPy files, and results into them.

use std::path::{Path, PathBuf};

use migraphx::{Program, Shape, Tensor, printable};

use crate::failure::{Result, usage};

/// The arrays that `--inputs` gives. One from a `.npy` file with no `@name` before it has an empty name.
///
/// A member that holds no numbers matters only if an input needs it, so its error is kept for then.
fn given(words: &[PathBuf]) -> Result<Vec<(String, migraphx::Result<Tensor>)>> {
    let mut arrays = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let name = word.to_str().and_then(|word| word.strip_prefix('@'));
        let missing = || usage!("--inputs: {} needs a file", word.display());
        let file: &Path = if name.is_some() { words.next().ok_or_else(missing)? } else { word };
        if let Err(cause) = file.metadata() {
            return Err(usage!("cannot read {}: {cause}", file.display()));
        }
        let Some(name) = name else {
            arrays.extend(Tensor::load_numpy_members(file)?);
            continue;
        };
        match Tensor::load_numpy(file)?.as_slice() {
            [(_, only)] => arrays.push((name.to_owned(), Ok(only.clone()))),
            all => {
                let count = all.len();
                return Err(usage!("--inputs: @{name} needs one array, but {} has {count}", file.display()));
            }
        }
    }
    Ok(arrays)
}

fn input_shapes(program: &Program) -> Vec<(String, Shape)> {
    program.parameters().into_iter().filter(|(name, _)| !name.starts_with("main:#output_")).collect()
}

/// The input that the array `label` is for. `numpy.savez` numbers the arrays that it is given without names.
fn input_for<'a>(label: &str, inputs: &'a [(String, Shape)]) -> Option<&'a (String, Shape)> {
    let position = match label {
        "" => (inputs.len() == 1).then_some(0),
        _ => label.strip_prefix("arr_").and_then(|number| number.parse().ok()),
    };
    inputs.iter().find(|(name, _)| name == label).or_else(|| inputs.get(position?))
}

/// The inputs of fixed sizes whose arrays have others, with those.
pub fn other_lens(words: &[PathBuf], inputs: &[(String, Shape)]) -> Result<Vec<(String, Vec<usize>)>> {
    let differing = |(label, array): (String, migraphx::Result<Tensor>)| {
        let (name, shape) = input_for(&label, inputs)?;
        let lens = array.ok()?.layout().lens.clone();
        let own = &shape.layout().ok()?.lens;
        (*own != lens && own.len() == lens.len()).then(|| (name.clone(), lens))
    };
    Ok(given(words)?.into_iter().filter_map(differing).collect())
}

/// The arrays that `--inputs` gives, each under the name and in the type of its input of `program`.
pub fn inputs_for(words: &[PathBuf], program: &Program) -> Result<Vec<(String, Tensor)>> {
    let (inputs, mut arrays) = (input_shapes(program), Vec::new());
    let names = Vec::from_iter(inputs.iter().map(|(name, _)| name.as_str()));
    for (label, array) in given(words)? {
        match input_for(&label, &inputs) {
            Some((name, shape)) => {
                let converted = array?.converted(shape.dtype());
                arrays.push((
                    name.clone(),
                    converted.map_err(|error| error.context(format_args!("input {name}")))?,
                ));
            }
            None if label.is_empty() => {
                return Err(usage!(
                    "--inputs: put @name before the file; the inputs are {}",
                    names.join(", ")
                ));
            }
            None => log::warn!("The program has no input named {}", printable(&label)),
        }
    }
    if !words.is_empty() {
        if arrays.is_empty() {
            return Err(usage!("--inputs gives none of the inputs, which are {}", names.join(", ")));
        }
        for name in names.iter().filter(|&name| arrays.iter().all(|(given, _)| given != name)) {
            log::warn!("--inputs does not give {}", printable(name));
        }
    }
    Ok(arrays)
}

/// Saves the host `results` of `program` under their names.
pub fn save_results(path: &Path, program: &Program, results: Vec<Tensor>) -> Result {
    let mut arrays = Vec::<(String, Tensor)>::new();
    let names = Some(program.output_names()).filter(|names| names.len() == results.len());
    for (index, result) in results.into_iter().enumerate() {
        let name =
            names.map(|names| &names[index]).filter(|&name| arrays.iter().all(|(other, _)| other != name));
        arrays.push((name.cloned().unwrap_or_else(|| format!("output_{index}")), result));
    }
    Ok(Tensor::save_numpy(&arrays, path)?)
}
