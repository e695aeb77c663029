//! Memory for packed weights and scratch, on huge pages where the system offers them.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use migraphx_system::PageSize;
use migraphx_system::process::advise_pages;

const HUGE_PAGE: usize = 2 << 20;
pub(crate) const CACHE_LINE: usize = 64;

/// The system refused this many bytes.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory(pub usize);

impl std::fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot allocate {} bytes of host memory", self.0)
    }
}

impl std::error::Error for OutOfMemory {}

/// Zeroed, page-aligned memory that goes back to the system when dropped. Pages become resident
/// when first touched.
#[derive(Debug)]
pub struct Pages {
    mapping: MmapRaw,
    /// Where the memory starts in the mapping. Large blocks start at a huge page.
    offset: usize,
}

impl Pages {
    /// At least `bytes` bytes.
    pub fn new(bytes: usize) -> Result<Pages, OutOfMemory> {
        let is_huge = bytes >= HUGE_PAGE / 2;
        let mapped_bytes = if is_huge { bytes.saturating_add(2 * HUGE_PAGE) } else { bytes };
        let mapping = MmapRaw::from(MmapMut::map_anon(mapped_bytes).map_err(|_| OutOfMemory(bytes))?);
        let offset = if is_huge { mapping.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
        if is_huge {
            advise_pages(
                mapping.as_ptr().wrapping_add(offset),
                bytes.next_multiple_of(HUGE_PAGE),
                PageSize::Huge,
            );
        }
        Ok(Pages { mapping, offset })
    }

    fn advise(&self, size: PageSize) {
        advise_pages(self.mapping.as_ptr(), self.mapping.len(), size);
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_mut_ptr().wrapping_add(self.offset)
    }
}

/// A zeroed part of a [`WeightHeap`], aligned to a cache line.
#[derive(Debug)]
pub(crate) struct Block {
    pages: Arc<Pages>,
    offset: usize,
}

impl Block {
    /// A block of its own, whose memory becomes resident a small page at a time.
    pub(crate) fn on_small_pages(bytes: usize) -> Result<Block, OutOfMemory> {
        let pages = Pages::new(bytes)?;
        pages.advise(PageSize::Small);
        Ok(Block { pages: Arc::new(pages), offset: 0 })
    }

    /// Lets the system move a filled block to huge pages, in the background.
    pub(crate) fn move_to_huge_pages(&self) {
        self.pages.advise(PageSize::Huge);
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.pages.as_ptr().wrapping_add(self.offset)
    }
}

/// Lays weights end to end, so that small ones share huge pages and a kernel that prefetches past
/// its own weights fetches those of the next.
#[derive(Debug, Default)]
pub struct WeightHeap {
    current: Option<Arc<Pages>>,
    used: usize,
    capacity: usize,
}

impl WeightHeap {
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<Block, OutOfMemory> {
        const FIRST_CHUNK: usize = 256 << 10;
        const LATER_CHUNKS: usize = 128 << 20;
        let bytes = bytes.next_multiple_of(CACHE_LINE);
        let pages = match &self.current {
            Some(pages) if bytes <= self.capacity - self.used => pages.clone(),
            _ => {
                let capacity = bytes.max(if self.current.is_none() { FIRST_CHUNK } else { LATER_CHUNKS });
                let pages = Arc::new(Pages::new(capacity)?);
                *self = WeightHeap { current: Some(pages.clone()), used: 0, capacity };
                pages
            }
        };
        self.used += bytes;
        Ok(Block { pages, offset: self.used - bytes })
    }
}
