//! GPU memory outside any program.

use migraphx_gpu::GpuDevice;
use migraphx_ir::Memory;
use migraphx_runtime::Device as _;

use crate::{Result, Tensor};

/// One GPU.
pub struct Device(GpuDevice);

impl Device {
    /// Fails if there is no GPU.
    pub fn current() -> Result<Self> {
        GpuDevice::open(None).map(Self)
    }

    /// The GPU whose memory `tensor` is in, or else the current one.
    pub fn holding(tensor: &Tensor) -> Result<Self> {
        GpuDevice::holding(tensor.as_ptr()).map(Self)
    }

    /// A copy of the host `tensor` in device memory.
    pub fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        self.0.upload(&tensor.0).map(Tensor)
    }

    /// A copy of the host `tensor` in host memory that the device can reach.
    pub fn pin(&self, tensor: &Tensor) -> Result<Tensor> {
        self.0.pin(&tensor.0).map(Tensor)
    }

    /// A host copy of `tensor`, once all the work is done on the GPU whose memory it is in.
    pub fn download(&self, tensor: &Tensor) -> Result<Tensor> {
        let owner = match self.0.locate(tensor.as_ptr())? {
            memory @ Memory::Device(number) if memory != self.0.memory() => &GpuDevice::open(Some(number))?,
            _ => &self.0,
        };
        owner.synchronize()?;
        owner.download(&tensor.0).map(Tensor)
    }

    /// Waits for all the work on the device, on any stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }
}

impl Tensor {
    /// DLPack's device type (1 for the host, 2 for CUDA, 10 for ROCm) and the number of the device. Memory that a caller
    /// has wrapped counts as the host's.
    pub fn dlpack_device(&self) -> Result<(i32, usize)> {
        let Memory::Device(number) = self.0.memory() else { return Ok((1, 0)) };
        Ok((if GpuDevice::is_amd(number)? { 10 } else { 2 }, number))
    }
}
