//! Every operator as a file holds it.
//!
//! A row of the table is `IrType = "name in the file" { field: FileType = default }`. The compiler asks for a row for
//! each new operator of the IR, and for each new field. A file that lacks a field gets its default, so the default of a
//! new field is the value that keeps older files' meaning. Any other change to a released row needs a migration.

use migraphx_ir::op::{
    self, Binary, PadMode, PaddingMode, PoolingMode, Reduction, Registered, ScanKind, Unary,
};
use migraphx_ir::{DType, Op, Result};
use serde::{Deserialize, Serialize};

use super::BodyIndex;
use super::fields::{
    Expression, Field, Float, Literal, LoadedTables, Name, SavedTables, Shape, Size, SymbolIndex,
};

macro_rules! operators {
    (@default) => { Default::default() };
    (@default $value:expr) => { $value };
    ($($type:ident = $name:literal { $($field:ident: $stored:ty $(= $default:expr)?),* $(,)? })+) => {
        /// An operator: a map from its name to its fields.
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub(super) enum Operator {
            Literal(Literal),
            Return,
            Unary(Name<Unary>),
            Binary(Name<Binary>),
            $(#[serde(rename = $name)] $type(Box<$type>),)+
        }

        impl Field for Operator {
            type Ir = Op;

            fn save(op: &Op, tables: &mut SavedTables) -> Result<Self> {
                match op {
                    Op::Literal(literal) => Field::save(literal, tables).map(Self::Literal),
                    Op::Return => Ok(Self::Return),
                    Op::Unary(function) => Field::save(function, tables).map(Self::Unary),
                    Op::Binary(function) => Field::save(function, tables).map(Self::Binary),
                    $(Op::$type(op) => $type::save(op, tables).map(|saved| Self::$type(saved.into())),)+
                }
            }

            fn load(self, tables: &LoadedTables) -> Result<Op> {
                match self {
                    Self::Literal(literal) => literal.load(tables).map(Op::Literal),
                    Self::Return => Ok(Op::Return),
                    Self::Unary(function) => function.load(tables).map(Op::Unary),
                    Self::Binary(function) => function.load(tables).map(Op::Binary),
                    $(Self::$type(op) => op.load(tables).map(Op::$type),)+
                }
            }
        }

        $(
            #[derive(Serialize, Deserialize)]
            #[serde(default, deny_unknown_fields)]
            pub(super) struct $type {
                $($field: $stored,)*
            }

            impl Default for $type {
                fn default() -> Self {
                    Self { $($field: operators!(@default $($default)?),)* }
                }
            }

            // An operator with no fields has no use for the tables.
            #[allow(unused_variables)]
            impl Field for $type {
                type Ir = op::$type;

                fn save(op::$type { $($field),* }: &op::$type, tables: &mut SavedTables) -> Result<Self> {
                    Ok(Self { $($field: Field::save($field, tables)?,)* })
                }

                fn load(self, tables: &LoadedTables) -> Result<op::$type> {
                    Ok(op::$type { $($field: self.$field.load(tables)?,)* })
                }
            }
        )+
    };
}

operators! {
    Parameter = "parameter" { name: String, shape: Shape }

    Elu = "elu" { alpha: Float = Float::Finite(1.0) }
    LeakyRelu = "leaky_relu" { alpha: Float = Float::Finite(0.01) }
    Clip = "clip" {}
    Where = "where" {}
    Convert = "convert" { target_type: Name<DType> = Name::new("half_type") }
    Cast = "cast" { target_type: Name<DType> = Name::new("float_type") }
    BitCast = "bit_cast" { target_type: Name<DType> = Name::new("bool_type") }
    Contiguous = "contiguous" {}
    ToLayout = "layout" { permutation: Vec<usize> }

    Transpose = "transpose" { permutation: Vec<usize> }
    Slice = "slice" { axes: Vec<i64>, starts: Vec<Size>, ends: Vec<Size> }
    Step = "step" { axes: Vec<i64>, steps: Vec<i64> }
    Broadcast = "broadcast" { axis: usize, out_lens: Vec<Size>, out_dyn_dims: Vec<Size> }
    Multibroadcast = "multibroadcast" { out_lens: Vec<Size>, out_dyn_dims: Vec<Size> }
    Squeeze = "squeeze" { axes: Vec<i64> }
    Unsqueeze = "unsqueeze" { axes: Vec<i64>, steps: Vec<i64> }
    ReshapeLazy = "reshape_lazy" { dims: Vec<Size> }
    Identity = "identity" {}
    GetTupleElem = "get_tuple_elem" { index: usize }

    Reshape = "reshape" { dims: Vec<Size> }
    Concat = "concat" { axis: i64 }
    Pad = "pad" { mode: Name<PadMode> = Name::new("constant"), pads: Vec<Size>, value: Float = Float::Finite(0.0) }
    Reverse = "reverse" { axes: Vec<i64> }
    Gather = "gather" { axis: i64 }
    GatherElements = "gather_elements" { axis: i64 }
    GatherNd = "gathernd" { batch_dims: usize }
    ScatterElements = "scatter" { combine: Option<Name<Binary>>, axis: i64, skip_out_of_bounds: bool }
    ScatterNd = "scatternd" { combine: Option<Name<Binary>> }
    UpdateSlice = "update_slice" { axis: usize = 1 }
    DimensionValues = "dimension_values" { values: Vec<Size>, lens: Vec<usize> }
    Iota = "iota" { len: Size = Size::Fixed(0) }
    RandomUniform = "draw_uniform" { dims: Vec<Size>, seed: Option<i64> }

    Reduce = "reduce" { kind: Name<Reduction>, axes: Vec<i64> }
    Softmax = "softmax" { axis: i64 = 1 }
    LogSoftmax = "logsoftmax" { axis: i64 = 1 }
    LayerNorm = "layernorm" { axes: Vec<i64> = vec![-1], epsilon: Float = Float::Finite(1e-5), center: bool = true }
    ArgMax = "argmax" { axis: i64, select_last_index: bool }
    ArgMin = "argmin" { axis: i64, select_last_index: bool }
    PrefixScanSum = "prefix_scan_sum" { axis: i64, exclusive: bool, reverse: bool }
    PrefixScan = "prefix_scan" { scan: PrefixScanSum, kind: Name<ScanKind> = Name::new("product") }
    TopK = "topk" { k: Size = Size::Fixed(1), axis: i64, largest: bool = true }
    NonZero = "nonzero" {}
    Unique = "unique_rows" { sorted: bool = true }
    NonMaxSuppression = "suppress_boxes" { center_point_box: bool, limit: Size = Size::Fixed(0) }
    Determinant = "determinant" {}

    Dot = "dot" {}
    QuantDot = "quant_dot" {}
    BlockDot = "block_dot" { block: usize = 32, rounds_left: bool }
    Convolution = "convolution" {
        padding: Vec<usize> = vec![0, 0],
        stride: Vec<usize> = vec![1, 1],
        dilation: Vec<usize> = vec![1, 1],
        group: usize = 1,
        padding_mode: Name<PaddingMode> = Name::new("explicit"),
    }
    QuantConvolution = "quant_convolution" { convolution: Convolution }
    Attention = "attention" {
        query_scale: Float = Float::Finite(1.0),
        scale: Float = Float::Finite(1.0),
        fill: Float = Float::Finite(0.0),
        zero_masked_rows: bool,
        zero_nan_rows: bool,
        order: Vec<usize> = vec![0, 1, 2, 3],
    }
    CachedAttention = "cached_attention" {
        capacity: Size = Size::Fixed(0),
        query_scale: Float = Float::Finite(1.0),
        scale: Float = Float::Finite(1.0),
        fill: Float = Float::Finite(0.0),
        zero_masked_rows: bool = true,
        zero_nan_rows: bool,
        causal: bool,
        window: usize,
        softcap: Float = Float::Finite(0.0),
        rotary: bool,
        interleaved: bool,
        sinks: bool,
    }
    Sample = "sample" {}
    Pooling = "pooling" {
        mode: Name<PoolingMode> = Name::new("average"),
        padding: Vec<usize> = vec![0, 0],
        padding_mode: Name<PaddingMode> = Name::new("explicit"),
        stride: Vec<usize> = vec![1, 1],
        lengths: Vec<usize> = vec![1, 1],
        dilations: Vec<usize> = vec![1, 1],
        ceil_mode: bool,
        count_include_pad: bool,
        lp_order: i64 = 2,
        dyn_global: bool,
    }
    PoolingIndices = "pooling_indices" { pooling: Pooling, column_major: bool }
    Recurrent = "recurrent" {
        reverse: Vec<bool>,
        hidden: Vec<Expression>,
        cell: Vec<Expression>,
        reset: Vec<Expression>,
    }
    Dft = "dft" { length: Size = Size::Fixed(1), inverse: bool, one_sided: bool }
    WeightedGather = "weighted_gather" { axis: i64 }
    RoiAlign = "roi_align" {
        height: usize = 1,
        width: usize = 1,
        sampling_ratio: usize,
        spatial_scale: Float = Float::Finite(1.0),
        half_pixel: bool = true,
        takes_max: bool,
    }
    TreeEnsemble = "tree_ensemble" { combine: Name<Binary> = Name::new("add") }


    Pointwise = "fused_pointwise" { body: Expression, order: Vec<usize> }
    FusedReduce = "fused_reduce" { axes: Vec<usize>, body: Expression, collapse: bool, order: Vec<usize> }
    FusedDot = "fused_dot" { epilogue: Expression }
    FusedBlockDot = "fused_block_dot" { product: BlockDot, epilogue: Expression }
    FusedConvolution = "fused_convolution" { convolution: Convolution, epilogue: Expression }
    Projection = "projection" {
        prologue: Expression,
        prologue_inputs: usize,
        block: usize,
        gated: bool,
        epilogue: Expression,
    }
    NormalizedDot = "normalized_dot" {
        epsilon: Float = Float::Finite(1e-5),
        center: bool = true,
        keeps_normalized: bool,
        epilogue: Expression,
    }
    PointwiseDepthwise = "pointwise_depthwise" {
        pointwise_epilogue: Expression,
        pointwise_inputs: usize = 2,
        padding: Vec<usize> = vec![0, 0],
        stride: Vec<usize> = vec![1, 1],
        dilation: Vec<usize> = vec![1, 1],
        epilogue: Expression,
    }
    UpsampledConvolution = "upsampled_convolution" { epilogue: Expression }

    Assert = "assert" { condition: Size = Size::Fixed(1), message: String, shown: Vec<Size> }
    BindSizes = "bind_sizes" { binds: Vec<SymbolIndex>, values: Vec<Size> }
    Call = "call" { body: BodyIndex }
    If = "if" { branches: [BodyIndex; 2], results: Vec<Shape>, binds: Vec<SymbolIndex> }
    While = "while" { body: BodyIndex, carried: usize, results: Vec<Shape>, binds: Vec<SymbolIndex> }
    Custom = "custom" { registered: Name<Registered>, buffers: Vec<Option<Shape>>, result: Shape }
    Unknown = "unknown" { op: String }
}
