//! Launches the small kernels of a loop's iterations together.
//!
//! The host takes several times as long to launch such a kernel as the device takes to run it. So a counted loop
//! collects its launches, and a batch that has been seen before, with the same arguments, is replayed as one graph.

use lru::LruCache;
use migraphx_gpu_codegen::TensorMap;
use migraphx_ir::Result;

use crate::driver::{Address, Call, Gpu, Graph, Handle, chain};

pub const BATCH_KERNELS: usize = 128;
const KEPT_BATCHES: usize = 128;

/// Launches that have not been queued yet, and the graphs of earlier batches. `H` keeps kernels loaded.
pub struct Batch<H> {
    calls: Vec<(Call<'static>, Vec<(TensorMap, Address)>)>,
    holdings: Vec<H>,
    /// By all that the launches depend on. A batch gets its graph when it comes a second time.
    seen: LruCache<Vec<u64>, (Option<Graph>, Vec<H>)>,
}

impl<H> Default for Batch<H> {
    fn default() -> Self {
        Self { calls: Vec::new(), holdings: Vec::new(), seen: LruCache::unbounded() }
    }
}

impl<H> Batch<H> {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// Adds `calls`, whose kernels `holdings` keeps loaded.
    pub fn add<'a>(&mut self, calls: impl Iterator<Item = Call<'a>>, holdings: H) {
        for Call { function, blocks, threads, shared_bytes, cooperative, words, maps } in calls {
            let call = Call { function, blocks, threads, shared_bytes, cooperative, words, maps: Vec::new() };
            self.calls.push((call, maps.into_iter().map(|(map, address)| (map.clone(), address)).collect()));
        }
        self.holdings.push(holdings);
    }

    /// Queues what has been added.
    ///
    /// # Safety
    /// The calls' buffers are valid until that work is done.
    pub unsafe fn flush(&mut self, gpu: Gpu, stream: Handle) -> Result<()> {
        let (mut owned, holdings) = (std::mem::take(&mut self.calls), std::mem::take(&mut self.holdings));
        let (mut key, mut calls) = (Vec::new(), Vec::new());
        for (call, maps) in &mut owned {
            key.extend([call.function as u64, call.blocks.into(), call.shared_bytes.into()]);
            key.extend(&call.words);
            for (map, address) in maps.iter() {
                key.extend([address].into_iter().chain(&map.lens).chain(&map.strides));
            }
            let maps = maps.iter().map(|(map, address)| (map, *address)).collect();
            calls.push(Call { words: std::mem::take(&mut call.words), maps, ..*call });
        }
        // SAFETY: the caller's promise. An entry keeps its kernels loaded, so an equal key means the same launches.
        unsafe {
            if let Some((graph, _)) = self.seen.get_mut(&key) {
                let built = graph.take().map_or_else(|| Graph::new(gpu, &calls, &chain(calls.len())), Ok)?;
                return graph.insert(built).launch(stream);
            }
            for (position, call) in calls.iter().enumerate() {
                gpu.launch(call, position > 0, stream)?;
            }
        }
        if self.seen.len() >= KEPT_BATCHES {
            self.seen.pop_lru();
        }
        if calls.len() > 1 {
            self.seen.put(key, (None, holdings));
        }
        Ok(())
    }
}
