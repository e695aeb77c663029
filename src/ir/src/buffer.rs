//! Blocks of memory that tensors point into.

use std::alloc;
use std::any::Any;

use memmap2::MmapMut;
use migraphx_system::PageSize;
use migraphx_system::process::{advise_pages, discard_pages};

use crate::{Result, error};

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The process's own, pageable memory.
    Host,
    /// Pinned or managed memory, which both this process and a GPU can read.
    Pinned,
    /// On the GPU with this number; the pointer must not be dereferenced here.
    Device(usize),
}

impl Memory {
    /// Whether this process can dereference a pointer to it.
    pub fn is_readable(self) -> bool {
        !matches!(self, Self::Device(_))
    }
}

/// Enough for any vector load, and a whole cache line.
const ALIGNMENT: usize = 64;
/// From this size on, buffers bypass `malloc`, which would keep freed weights resident.
const MAPPED_FROM: usize = 128 << 10;

/// A block of host or device memory.
pub struct Buffer {
    pointer: *mut u8,
    len: usize,
    memory: Memory,
    owner: Owner,
}

enum Owner {
    Heap(alloc::Layout),
    Mapping(MmapMut),
    Other { _keep_alive: Option<Box<dyn Any + Send + Sync>> },
}

// SAFETY: a buffer is a plain range of bytes with no thread affinity; writers need `&mut` or `unsafe`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Zeroed host memory, aligned to 64 bytes. Large blocks go back to the system when dropped.
    pub fn zeroed(len: usize) -> Result<Self> {
        let refusal = || error!(OutOfMemory, "cannot allocate {len} bytes of host memory");
        let (pointer, owner) = if len >= MAPPED_FROM {
            let mut pages = MmapMut::map_anon(len).map_err(|_| refusal())?;
            // Huge pages make filling weights several times quicker. A refusal changes nothing else.
            advise_pages(pages.as_ptr(), len, PageSize::Huge);
            (pages.as_mut_ptr(), Owner::Mapping(pages))
        } else {
            let layout = alloc::Layout::from_size_align(len.max(1), ALIGNMENT).map_err(|_| refusal())?;
            // SAFETY: the layout's size is not zero.
            (unsafe { alloc::alloc_zeroed(layout) }, Owner::Heap(layout))
        };
        if pointer.is_null() {
            return Err(refusal());
        }
        Ok(Self { pointer, len, memory: Memory::Host, owner })
    }

    /// Wraps memory that something else owns. `keep_alive` is dropped with the buffer.
    ///
    /// # Safety
    /// `pointer` addresses `len` initialised bytes of `memory` for as long as the buffer is used, and
    /// nothing writes them while a slice of them is borrowed.
    pub unsafe fn foreign(
        pointer: *mut u8,
        len: usize,
        memory: Memory,
        keep_alive: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        Self { pointer, len, memory, owner: Owner::Other { _keep_alive: keep_alive } }
    }

    /// The address of the first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.pointer
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the bytes are.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Gives the whole pages among the first `len` bytes back to the system, if the buffer mapped them itself.
    ///
    /// # Safety
    /// Nothing reads or writes those bytes again.
    pub(crate) unsafe fn discard(&self, len: usize) {
        // A multiple of every page size.
        const GRANULE: usize = 2 << 20;
        if let Owner::Mapping(pages) = &self.owner {
            let len = len.min(self.len) / GRANULE * GRANULE;
            // SAFETY: the caller has done with these bytes, which begin the mapping.
            unsafe { discard_pages(pages.as_ptr(), len) };
        }
    }

    /// Whether this buffer allocated its own memory.
    pub(crate) fn is_owned(&self) -> bool {
        !matches!(self.owner, Owner::Other { .. })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Heap(layout) = self.owner {
            // SAFETY: `zeroed` allocated the pointer with this layout.
            unsafe { alloc::dealloc(self.pointer, layout) };
        }
    }
}
