//! Weights in files beside the model.
//!
//! A model names these files itself, so it must not be able to make the process read anything else.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use migraphx_ir::{Result, Shape, Tensor, bail, ensure, error};

use super::proto::StringStringEntryProto;
use crate::Source;

/// Reads the external data of one model.
pub(super) struct ExternalData {
    /// What locations are relative to. A model given as bytes has none unless the caller names one.
    folder: Option<PathBuf>,
    /// The folder of the file that the model's path resolves to. In Hugging Face's cache, a model and its data are
    /// both links into such a folder.
    resolved_model_folder: Option<PathBuf>,
    /// By file, offset and length. A loop's body is imported several times, and must not repeat its weights.
    already_read: RefCell<HashMap<(PathBuf, u64, u64), Tensor>>,
}

impl ExternalData {
    pub fn new(source: Source, chosen_folder: Option<&Path>) -> Self {
        let file = match source {
            // A pipe is no more than bytes, and has no folder of its own.
            Source::File(path) if path.is_file() => Some(path),
            _ => None,
        };
        let chosen = chosen_folder.filter(|folder| !folder.as_os_str().is_empty());
        let resolved = file.and_then(|path| path.canonicalize().ok());
        Self {
            folder: chosen.or(file.and_then(Path::parent)).map(Path::to_owned),
            resolved_model_folder: resolved.as_deref().and_then(Path::parent).map(Path::to_owned),
            already_read: RefCell::default(),
        }
    }

    /// The file that `location` names, with every link resolved.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(folder) = &self.folder else {
            bail!(
                Invalid,
                "the external data \"{location}\" has no folder, as the model was given as bytes; set external_data_path"
            );
        };
        let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            Path::new(location).components().all(is_plain),
            "the external data \"{location}\" must be inside the model's folder: no absolute path, no \"..\""
        );
        let path = folder.join(location);
        let failure = |cause| error!(Io, "cannot read the external data {}: {cause}", path.display());
        let resolved = path.canonicalize().map_err(failure)?;
        // The folder of a bare file name is the empty path, which cannot be resolved by itself.
        let resolved_folder = folder.join(".").canonicalize().map_err(failure)?;
        let mut allowed = std::iter::once(&resolved_folder).chain(&self.resolved_model_folder);
        ensure!(
            allowed.any(|folder| resolved.starts_with(folder)),
            "the external data \"{location}\" is a link out of the model's folder; move the data there, or set \
             external_data_path to the folder that holds it"
        );
        // Opening a pipe would block.
        ensure!(resolved.is_file(), "the external data {} is not a file", path.display());
        Ok(resolved)
    }

    /// The tensor of `shape` that a `TensorProto`'s `entries` locate.
    pub fn read(&self, entries: &[StringStringEntryProto], shape: Shape) -> Result<Tensor> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key() == key).map(|entry| entry.value());
        let number = |key: &str| {
            let text = entry(key).unwrap_or("0");
            text.trim()
                .parse::<u64>()
                .map_err(|_| error!(Invalid, "the external data's {key} \"{text}\" is not a size"))
        };
        let Some(location) = entry("location") else { bail!(Invalid, "the external data has no location") };
        let path = self.resolve(location)?;
        let (offset, length, bytes) = (number("offset")?, number("length")?, shape.bytes()? as u64);
        ensure!(
            length == 0 || length == bytes,
            "the external data has {length} bytes, but sizes {:?} need {bytes}",
            shape.dims()
        );
        let key = (path.clone(), offset, bytes);
        if let Some(tensor) = self.already_read.borrow().get(&key) {
            return tensor.view(shape, 0);
        }

        let failure = |cause| error!(Io, "cannot read the external data {}: {cause}", path.display());
        let mut file = File::open(&path).map_err(failure)?;
        let (end, available) = (offset.saturating_add(bytes), file.metadata().map_err(failure)?.len());
        ensure!(
            end <= available,
            "the external data {} is truncated: {available} bytes of {end}",
            path.display()
        );
        let mut tensor = Tensor::zeros(shape)?;
        file.seek(SeekFrom::Start(offset)).map_err(failure)?;
        file.read_exact(tensor.bytes_mut()?).map_err(failure)?;
        self.already_read.borrow_mut().insert(key, tensor.clone());
        Ok(tensor)
    }
}
