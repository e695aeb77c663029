//! A model's folder, as Hugging Face, Optimum and onnxruntime-genai write it.

use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use migraphx::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::invalid;

/// The context of a model that states none, and whose tables of positions set no limit.
const DEFAULT_CONTEXT: usize = 1 << 17;
const DECODER_FILES: [&str; 2] = ["decoder_model_merged.onnx", "model.onnx"];

pub(crate) struct Folder {
    /// Where the tokenizer and the settings are.
    pub root: PathBuf,
    pub decoder: PathBuf,
    /// generation_config.json, the "model" of genai_config.json, and config.json. A file that is missing is null.
    settings: [Value; 3],
}

/// The text of `path`, if there is such a file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        Err(why) if why.kind() == NotFound => Ok(None),
        Err(why) => Err(Error::new(ErrorKind::Io, format!("cannot read {}: {why}", path.display()))),
    }
}

/// The contents of `path`, or null if there is no such file.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    let Some(text) = read_text(path)? else { return Ok(Value::Null) };
    serde_json::from_str(&text).map_err(|why| invalid(format!("{} is not JSON: {why}", path.display())))
}

/// The decoder in `folder`, or in its `onnx` folder.
fn find_decoder(folder: &Path, named: Option<&str>) -> Result<PathBuf> {
    let places = [folder.to_owned(), folder.join("onnx")];
    let names = named.into_iter().chain(DECODER_FILES);
    let mut known = names.flat_map(|name| places.iter().map(move |place| place.join(name)));
    if let Some(path) = known.find(|path| path.is_file()) {
        return Ok(path);
    }
    let entries = places.iter().filter_map(|place| place.read_dir().ok()).flatten().flatten();
    let mut models = Vec::from_iter(
        entries.map(|entry| entry.path()).filter(|path| path.extension() == Some("onnx".as_ref())),
    );
    models.sort();
    match models.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(invalid(format!("{} holds no ONNX model", folder.display()))),
        _ => {
            let names = Vec::from_iter(models.iter().map(|path| path.display().to_string()));
            Err(invalid(format!(
                "{} holds several models; name one of {}",
                folder.display(),
                names.join(", ")
            )))
        }
    }
}

impl Folder {
    /// `path` is the folder, or a decoder's file in it.
    pub fn open(path: &Path) -> Result<Self> {
        let mut root = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        if root.ends_with("onnx")
            && !root.join("tokenizer.json").exists()
            && !root.join("config.json").exists()
        {
            root = root.parent().unwrap_or(root);
        }
        let [generation, genai, config] = ["generation_config.json", "genai_config.json", "config.json"]
            .map(|name| read_json(&root.join(name)));
        let settings = [generation?, genai?["model"].clone(), config?];
        let decoder = if path.is_dir() {
            find_decoder(path, settings[1]["decoder"]["filename"].as_str())?
        } else {
            path.to_owned()
        };
        Ok(Self { root: root.to_owned(), decoder, settings })
    }

    /// The numbers that the settings have under `key`, alone or in lists.
    fn numbers(&self, key: &str) -> impl Iterator<Item = u64> {
        let values = self.settings.iter().map(move |settings| &settings[key]);
        values
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            .filter_map(Value::as_u64)
    }

    fn tokens(&self, key: &str) -> impl Iterator<Item = u32> {
        self.numbers(key).filter_map(|token| token.try_into().ok())
    }

    pub fn end_tokens(&self) -> Vec<u32> {
        self.tokens("eos_token_id").collect()
    }

    /// The token with which a decoder starts after an encoder.
    #[cfg(feature = "text")]
    pub fn start_token(&self) -> Option<u32> {
        self.tokens("decoder_start_token_id").next()
    }

    pub fn context(&self) -> usize {
        let keys = ["context_length", "max_target_positions", "max_position_embeddings", "n_positions"];
        let stated = keys.into_iter().find_map(|key| self.numbers(key).find(|&tokens| tokens > 0));
        stated.map_or(DEFAULT_CONTEXT, |tokens| tokens as usize)
    }

    /// The encoder that lies beside the decoder, if there is one.
    pub fn encoder(&self) -> Option<PathBuf> {
        Some(self.decoder.with_file_name("encoder_model.onnx")).filter(|path| path.is_file())
    }
}
