//! Measures the ranges of the values that products read.

use std::collections::{BTreeMap, HashMap};

use migraphx_ir::{Builder, DType, InsId, Module, Op, Reduction, Result, Tensor, ensure};

use super::Selection;
use super::selection::products;

/// The least and greatest value seen in each channel of a tensor, 0 included.
#[derive(Clone, Default)]
pub(super) struct Ranges {
    pub low: Vec<f64>,
    pub high: Vec<f64>,
    /// The sum over the samples of each channel's mean.
    pub means: Vec<f64>,
}

/// The ranges of the factors of one module's products. The default has seen nothing.
#[derive(Default)]
pub struct Calibration {
    /// The entry of `ranges` for each factor, by its product and its position there.
    slots: BTreeMap<(InsId, usize), usize>,
    /// With the description of a product that reads the tensor.
    ranges: Vec<(Ranges, String)>,
    samples: usize,
}

impl Calibration {
    /// Prepares to calibrate `module`, which is simplified and must not change until it is quantized.
    ///
    /// Also gives a module with the same parameters whose results are to be [recorded](Self::record), unless
    /// there is nothing to measure.
    pub fn new(module: &Module, selection: Selection) -> Result<(Self, Option<Module>)> {
        let (mut probe, mut copies) = (Module::new(module.name()), HashMap::new());
        for (id, parameter) in module.parameters() {
            copies.insert(id, probe.add_parameter(parameter.name.clone(), parameter.shape.clone())?);
        }
        for (id, instruction) in module.iter() {
            if !matches!(instruction.op, Op::Parameter(_) | Op::Return) {
                let inputs: Vec<InsId> = instruction.inputs.iter().map(|input| copies[input]).collect();
                copies.insert(id, probe.add_op(instruction.op.clone(), &inputs)?);
            }
        }
        let (mut calibration, mut results, mut measured) = (Self::default(), Vec::new(), HashMap::new());
        for product in products(module, selection) {
            let factors = module[product].inputs.iter().enumerate();
            for (position, &x) in factors.filter(|&(_, &x)| module.as_literal(x).is_none()) {
                let rank = module.rank_of(x);
                let channels = if matches!(module[product].op, Op::Dot(_)) { rank - 1 } else { 1 };
                let next = measured.len();
                let slot = *measured.entry((x, channels)).or_insert(next);
                calibration.slots.insert((product, position), slot);
                if slot < next {
                    continue;
                }
                let is_fixed = module[x].shape.dims()[channels].as_const().is_some();
                let axes: Vec<usize> = (0..rank).filter(|&axis| axis != channels || !is_fixed).collect();
                for kind in [Reduction::Min, Reduction::Max, Reduction::Mean] {
                    results
                        .push(probe.reduce(kind, copies[&x], &axes).and_then(|x| probe.cast(x, DType::F32))?);
                }
                calibration.ranges.push((Ranges::default(), module.describe(product)));
            }
        }
        probe.add_return(&results)?;
        Ok((calibration, (!results.is_empty()).then_some(probe)))
    }

    /// Takes in the results, on the host, of one run of the measuring module.
    pub fn record(&mut self, results: &[Tensor]) -> Result<()> {
        for ((ranges, reader), extremes) in self.ranges.iter_mut().zip(results.chunks(3)) {
            let (low, high) = (extremes[0].to_f64()?, extremes[1].to_f64()?);
            let is_finite = low.iter().chain(&high).all(|value| value.is_finite());
            ensure!(is_finite, "the calibration data gives {reader} an input that is empty or not finite");
            for values in [&mut ranges.low, &mut ranges.high, &mut ranges.means] {
                values.resize(low.len(), 0.0);
            }
            for (channel, mean) in extremes[2].to_f64()?.into_iter().enumerate() {
                ranges.low[channel] = ranges.low[channel].min(low[channel]);
                ranges.high[channel] = ranges.high[channel].max(high[channel]);
                ranges.means[channel] += mean;
            }
        }
        self.samples += 1;
        Ok(())
    }

    /// How far beyond the ranges seen a new input may go. It passes the largest of n samples once in n + 1 times.
    pub(super) fn margin(&self) -> f64 {
        1.0 + 1.0 / (self.samples + 1) as f64
    }

    /// The ranges of a product's factor, if anything but zeros was seen there.
    pub(super) fn ranges(&self, product: InsId, position: usize) -> Option<&Ranges> {
        let (ranges, _) = &self.ranges[*self.slots.get(&(product, position))?];
        ranges.low.iter().chain(&ranges.high).any(|value| value.abs() > 1e-30).then_some(ranges)
    }
}
