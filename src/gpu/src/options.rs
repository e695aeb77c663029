//! The keys of MIGraphX's backend and target options that mean something here.

use std::path::PathBuf;

use migraphx_ir::{Result, error};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::cache::DiskCache;
use crate::driver::NamedGpu;
use crate::settings::{Settings, cache_bytes};

/// MIGraphX's default for `gpu_num_cu`.
const COMPUTE_UNITS: usize = 120;

/// The keys of a JSON object in which words need no quotes.
pub fn parse_options(text: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(&migraphx_formats::strict_json(text))
        .map_err(|why| error!(Invalid, "the options are not a JSON object: {why}"))
}

pub struct BackendOptions(Map<String, Value>);

impl BackendOptions {
    /// The keys of `texts` in turn, then those of `MIGRAPHX_GPU_OPTIONS`.
    pub fn new(texts: &[String]) -> Result<Self> {
        let mut keys = Map::new();
        for text in texts {
            keys.extend(parse_options(text)?);
        }
        if let Some(text) = migraphx_env::variable("GPU_OPTIONS") {
            keys.extend(parse_options(&text).map_err(|why| why.context("MIGRAPHX_GPU_OPTIONS"))?);
        }
        Ok(Self(keys))
    }

    fn get<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        let read = |value| T::deserialize(value).map_err(|why| error!(Invalid, "the option {key}: {why}"));
        self.0.get(key).map_or(Ok(T::default()), read)
    }

    /// The GPU to compile for in place of one that is present.
    pub fn named_gpu(&self) -> Result<Option<NamedGpu>> {
        let name: String = self.get("gpu_arch")?;
        let compute_units = self.get::<Option<usize>>("gpu_num_cu")?.unwrap_or(COMPUTE_UNITS);
        (!name.is_empty()).then(|| NamedGpu::new(&name, compute_units)).transpose()
    }

    pub fn apply_to(&self, settings: &mut Settings) -> Result<()> {
        let mut files = self.get::<Vec<PathBuf>>("problem_cache_files")?.into_iter();
        settings.problem_cache = files.next().or(settings.problem_cache.take());
        settings.read_only_problem_caches =
            files.chain(self.get::<Vec<PathBuf>>("read_only_problem_cache_files")?).collect();
        settings.generic_only = self.get("disable_range_based_splitting")?;
        // A name with an extension is one of MIGraphX's databases.
        let folder = self.get::<PathBuf>("binary_cache")?;
        let is_database =
            folder.extension().is_some_and(|extension| extension == "db" || extension == "sqlite");
        if let Some(bytes) = cache_bytes().filter(|_| !folder.as_os_str().is_empty() && !is_database) {
            settings.cache = Some(DiskCache::new(folder.join("migraphx-rs"), bytes));
        }
        Ok(())
    }
}
