//! Tilings of Hopper's tensor-core kernel.

use std::fmt;

use migraphx_ir::DType;

use super::{Contraction, Left, overlapped};
use crate::source::wgmma::{Wgmma, factor_name};
use crate::source::{Source, emit, template};
use crate::{Launch, Slot};

/// How the multiplying warpgroups of a block share the work.
#[derive(Clone, Copy, PartialEq)]
enum Team {
    /// This many, each with a share of the rows of a tile.
    Together(usize),
    /// Two that take turns, each with tiles of its own.
    Alternating,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    team: Team,
    /// A warpgroup has this many bands of 64 rows.
    bands: usize,
    columns: usize,
    /// How many blocks share each tile of the right factor.
    pair: usize,
    /// How many blocks share the sums of one tile.
    split: usize,
    /// How many blocks fit on a multiprocessor. With two, the next kernel can also move in early.
    resident: usize,
    /// Whether it multiplies floats, as 3xTF32.
    tf32: bool,
    /// Whether it normalises the rows of the left factor.
    normalizes: bool,
}

/// Room for the barriers.
const BARRIER_BYTES: usize = 256;
const PRODUCER_REGISTERS: usize = 32;
const MAX_STAGES: usize = 12;

/// Whether the instruction may multiply the two factors.
pub(super) fn takes_factors(contraction: &Contraction) -> bool {
    // Its sums of 8-bit floats keep only about 14 bits.
    let is_exact_enough =
        |dtype: DType| !dtype.is_float() || dtype.size() > 1 || contraction.problem.may_approximate();
    let factors = [contraction.problem.inputs[0].dtype, contraction.right_type()];
    factors.into_iter().all(|dtype| factor_name(dtype).is_some() && is_exact_enough(dtype))
}

/// Defines `wgmma` for tiles of `columns`. Floats are split in registers, and all else is read from shared memory.
pub(super) fn write_instruction(
    source: &mut Source,
    contraction: &Contraction,
    columns: usize,
) -> Option<()> {
    let factors = [contraction.problem.inputs[0].dtype, contraction.right_type()];
    Wgmma { factors, columns, left_in_registers: contraction.in_tf32, right_is_transposed: false }
        .write(source, "wgmma")
}

impl Tiling {
    pub fn all(contraction: &Contraction) -> Vec<Self> {
        if contraction.problem.varies() {
            return Self::for_any_rows(contraction);
        }
        let mut all = Vec::new();
        for (team, bands) in [
            (Team::Together(1), 1),
            (Team::Together(1), 2),
            (Team::Together(2), 1),
            (Team::Together(2), 2),
            (Team::Together(3), 1),
            (Team::Alternating, 1),
            (Team::Alternating, 2),
        ] {
            for columns in [32, 64, 96, 128, 160, 192, 256] {
                for (pair, split) in [(1, 1), (2, 1), (1, 2), (1, 3), (1, 4), (1, 6), (1, 8)] {
                    all.extend([1, 2, 4].map(|resident| Self {
                        team,
                        bands,
                        columns,
                        pair,
                        split,
                        resident,
                        tf32: contraction.in_tf32,
                        normalizes: contraction.norm.is_some(),
                    }));
                }
            }
        }
        all.retain(|tiling| tiling.suits(contraction));
        all
    }

    /// A small and a large tiling that do not depend on m.
    fn for_any_rows(contraction: &Contraction) -> Vec<Self> {
        let tilings = [(1, 64, 2), (2, 128, 1)].map(|(consumers, columns, resident)| Self {
            team: Team::Together(consumers),
            bands: 1,
            columns: contraction.right.padded_columns().min(columns),
            pair: 1,
            split: 1,
            resident,
            tf32: contraction.in_tf32,
            normalizes: false,
        });
        tilings.into_iter().filter(|tiling| tiling.has_registers(contraction)).collect()
    }

    fn has_registers(&self, contraction: &Contraction) -> bool {
        self.held() + self.norm_registers() + contraction.epilogue.words(2 * self.bands) + 28
            <= self.registers()
    }

    /// Those of the moments, and of the runs on their way.
    fn norm_registers(&self) -> usize {
        if self.normalizes { 16 * self.bands } else { 0 }
    }

    fn suits(&self, contraction: &Contraction) -> bool {
        let (blocks, processors) = (contraction.right.blocks(), contraction.architecture.multiprocessors);
        let tiles = self.tiles(contraction);
        let fits = self.columns <= contraction.right.padded_columns()
            && (self.rows() == 64 || contraction.m > self.rows() / 2)
            && self.has_registers(contraction)
            // The compiler places a product within the registers that the kernel starts with.
            && (self.consumers() < 3 || self.held() <= 96)
            && self.stages(contraction) >= self.iterations(contraction).clamp(2, 3);
        let pairs = self.pair == 1
            || (blocks >= 4 && tiles >= processors / 2 && self.resident == 1 && self.sums() >= 64);
        let splits = self.split == 1
            || (self.team != Team::Alternating
                && !self.normalizes
                && contraction.problem.output.moment_channels() == 0
                && self.bands == 1
                && self.columns <= 128
                && tiles * self.split <= processors * self.resident
                && blocks >= 2 * self.split
                && (self.split - 1) * blocks.div_ceil(self.split) < blocks);
        let alternates = self.team != Team::Alternating || (tiles > processors * self.resident && !self.tf32);
        // Two blocks a multiprocessor is a tiling of its own only if it changes something.
        let is_distinct = self.resident == 2
            || tiles > processors
            || self.shared_bytes(contraction) > self.budget(contraction) / 2
            || !Self { resident: 2, ..*self }.suits(contraction);
        fits && pairs && splits && alternates && is_distinct && (self.resident < 4 || tiles > 2 * processors)
    }

    fn consumers(&self) -> usize {
        if let Team::Together(count) = self.team { count } else { 2 }
    }

    fn rows(&self) -> usize {
        self.bands * 64 * if self.team == Team::Alternating { 1 } else { self.consumers() }
    }

    /// The accumulators of one thread.
    fn sums(&self) -> usize {
        self.bands * self.columns / 2
    }

    /// The registers that multiplying takes. 3xTF32 also has one stage's products, and both parts of its left factor.
    fn held(&self) -> usize {
        self.sums() + if self.tf32 { self.columns / 2 + 32 } else { 0 }
    }

    /// The right factor's rows of 128 bytes in a stage.
    fn right_rows(&self) -> usize {
        self.columns * (1 + usize::from(self.tf32))
    }

    /// Whether the producer is a whole warpgroup, there to give its registers to the consumers.
    fn lends_registers(&self) -> bool {
        self.consumers() > 1 && self.resident == 1 && self.held() > 64
    }

    fn threads(&self) -> usize {
        self.consumers() * 128 + if self.lends_registers() { 128 } else { 32 }
    }

    /// The registers of a consumer's thread. Each quarter of a multiprocessor has 512 for each lane.
    fn registers(&self) -> usize {
        match self.lends_registers() {
            true => (512 - PRODUCER_REGISTERS) / self.consumers(),
            false => 512 / (self.resident * self.threads()).div_ceil(128),
        }
        .min(232)
            / 8
            * 8
    }

    fn tiles(&self, contraction: &Contraction) -> usize {
        contraction.tiles(self.rows() * self.pair, self.columns) * self.pair
    }

    fn blocks(&self, contraction: &Contraction) -> usize {
        let places = contraction.architecture.multiprocessors * self.resident / self.pair * self.pair;
        self.tiles(contraction).min(places) * self.split
    }

    fn rounds(&self, contraction: &Contraction) -> usize {
        (self.tiles(contraction) * self.split).div_ceil(self.blocks(contraction))
    }

    /// How many stages pass through the busiest block.
    fn iterations(&self, contraction: &Contraction) -> usize {
        self.rounds(contraction) * contraction.right.blocks().div_ceil(self.split)
    }

    fn stage_bytes(&self) -> usize {
        (self.rows() + self.right_rows()) * 128
    }

    fn other_bytes(&self) -> usize {
        let pieces = self.rows() / 8 * self.columns / 32;
        BARRIER_BYTES + if self.split > 1 { pieces.next_multiple_of(self.split) * 1024 } else { 0 }
    }

    fn staging_bytes(&self, contraction: &Contraction) -> usize {
        contraction.staging_bytes(4 * self.consumers(), self.columns)
    }

    /// The dynamic shared memory that a block may have.
    fn budget(&self, contraction: &Contraction) -> usize {
        contraction
            .architecture
            .shared_bytes_each(self.resident)
            .saturating_sub(self.staging_bytes(contraction))
    }

    fn stages(&self, contraction: &Contraction) -> usize {
        let room = self.budget(contraction).saturating_sub(self.other_bytes()) / self.stage_bytes();
        let useful =
            if contraction.problem.varies() { MAX_STAGES } else { self.iterations(contraction).max(2) };
        room.min(MAX_STAGES).min(useful)
    }

    fn shared_bytes(&self, contraction: &Contraction) -> usize {
        self.stages(contraction) * self.stage_bytes() + self.other_bytes()
    }

    /// A guess at the cycles taken on the busiest multiprocessor.
    pub fn cost(&self, contraction: &Contraction) -> f64 {
        let share =
            (self.tiles(contraction) * self.split) as f64 / contraction.architecture.multiprocessors as f64;
        let (tiles, blocks) = (share.ceil(), contraction.right.blocks().div_ceil(self.split) as f64);
        let (rows, columns) = (self.rows() as f64, self.columns as f64);
        let depth = contraction.right.steps() as f64 / 4.0;

        let passes = if self.tf32 { 3.0 } else { 1.0 };
        // Reading each stage for the rows' moments takes about as long as this many more columns.
        let reads_stages = self.normalizes && contraction.problem.inputs[0].moments.is_none();
        let extra_columns = match (reads_stages, self.team) {
            (false, _) => 16.0,
            (true, Team::Together(_)) => 40.0,
            (true, Team::Alternating) => 90.0,
        };
        let products = passes * tiles * depth * rows * (columns + extra_columns) / 38.5;
        let loaded_rows =
            self.rows().min(contraction.m) as f64 * depth + (self.right_rows() / self.pair) as f64;
        let loads = loaded_rows * (2.4 * share).max(0.55 * tiles);
        let mut latency = self.rounds(contraction) as f64 * 165.0;
        if self.tf32 {
            // A warpgroup splits, multiplies and adds in turn.
            latency +=
                (self.rounds(contraction) * self.bands) as f64 * (250.0 + (1.0 + 6.0 * depth) * columns);
        }
        if reads_stages {
            latency += (self.rounds(contraction) * self.bands) as f64 * 150.0;
        }
        let multiply = blocks * overlapped(&[products, loads, latency]);
        let epilogue = 120.0 + contraction.epilogue_cycles(self.rows(), self.columns) / self.split as f64;
        let mut work = match self.team == Team::Alternating || self.resident > 1 {
            true => overlapped(&[multiply, epilogue * (tiles - 1.0)]) + epilogue,
            false => multiply + epilogue * tiles,
        };
        if self.resident > 1 && self.rounds(contraction) > 1 {
            work *= 1.12;
        }

        let held = self.shared_bytes(contraction) * self.resident.min(tiles as usize);
        let overheads = [
            (true, 1460.0 + 1.3 * self.blocks(contraction) as f64),
            // The next kernel cannot move in early.
            (held > contraction.architecture.shared_bytes_each(2), 400.0),
            (self.pair > 1, 1150.0 + 0.15 * multiply),
            (self.split > 1, 300.0 + rows * columns / 4.0),
            // Clusters cannot be spread evenly over a nearly full device.
            (self.split > 1 && share > 0.85, 550.0),
            // Larger ones do not all fit at once, since each must lie within one group of multiprocessors.
            (self.split > 2 && share > 0.87 * self.resident as f64, work),
        ];
        work + overheads.iter().filter(|(applies, _)| *applies).map(|(_, cycles)| cycles).sum::<f64>()
    }

    pub fn launch(&self, contraction: &Contraction, left: &Left, right: Slot) -> Option<Launch> {
        let mut source = contraction.product_source("contraction_wgmma", left, right)?;
        let spare = (self.registers() - self.held()).saturating_sub(44 + self.norm_registers());
        let ahead = (spare / contraction.epilogue.words(2 * self.bands).max(1)).clamp(1, self.columns / 32);
        // Small weights stay in L2 whatever the order. Large ones are walked once for each strip of the left factor.
        let strip_rows = if contraction.right.len() < 4 << 20 { 0 } else { (6 << 20) / contraction.k };
        let tile_rows = self.rows() * self.pair;
        source.sizes(&[
            ("THREADS", self.threads()),
            ("RESIDENT_BLOCKS", self.resident),
            ("CONSUMERS", self.consumers()),
            ("BANDS", self.bands),
            ("TILE_N", self.columns),
            ("STAGES", self.stages(contraction)),
            ("PAIR", self.pair),
            ("SPLIT", self.split),
            ("AHEAD", ahead),
            ("PRODUCER_REGISTERS", PRODUCER_REGISTERS),
            ("CONSUMER_REGISTERS", self.registers()),
        ]);
        source.varying(&[
            ("BLOCKS", self.blocks(contraction)),
            ("STRIP", (strip_rows / tile_rows).clamp(1, contraction.m.div_ceil(tile_rows))),
        ]);
        source.flags(&[("ALTERNATE", self.team == Team::Alternating)]);
        let attribute = if self.pair * self.split > 1 { "__cluster_dims__(CLUSTER)" } else { "" };
        emit!(source, "#define CLUSTER_ATTRIBUTE {attribute}");
        write_instruction(&mut source, contraction, self.columns)?;
        source.line(template!("cuda/warp_matrix.cuh"));
        source.line(template!("cuda/hopper.cuh"));
        source.line(template!("cuda/tile_writer.cuh"));
        emit!(source, "#define NORMALIZES {}", u8::from(self.normalizes));
        if let Some(norm) = contraction.norm {
            emit!(source, "#define KEEPS_NORMALIZED {}", u8::from(norm.keeps_normalized));
            emit!(source, "constexpr float EPSILON = {:e}f;", norm.epsilon);
            source.flags(&[
                ("CENTER", norm.center),
                ("GIVEN_MOMENTS", contraction.problem.inputs[0].moments.is_some()),
            ]);
            source.line(template!("cuda/row_norm.cuh"));
        }
        source.line(template!("cuda/contraction_wgmma.cu"));
        let launch =
            source.launch(self.blocks(contraction), self.threads(), self.shared_bytes(contraction))?;
        Some(Launch { maps: vec![left.tensor_map(self.rows())?], ..launch })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let team = match self.team {
            Team::Together(count) => format!("together={count}"),
            Team::Alternating => "alternating".into(),
        };
        let Self { columns, pair, split, resident, .. } = self;
        let kind = match (self.tf32, self.normalizes) {
            (true, _) => "wgmma_3xtf32",
            (_, true) => "wgmma_norm",
            _ => "wgmma",
        };
        write!(f, "{kind} {}x{columns} {team} pair={pair} split={split} resident={resident}", self.rows())
    }
}
