//! What each operator may be given, so that nothing in a model is ignored without its author knowing.
//!
//! A row covers every version of its operators, since exporters mix the forms of different opsets. An attribute is
//! listed only if the importer obeys it, refuses the values that it cannot obey, or it has no effect on the result
//! beyond rounding.

use std::collections::HashMap;
use std::sync::LazyLock;

use migraphx_ir::{Result, bail, ensure};

use super::proto::NodeProto;

pub(super) const DEFAULT_DOMAIN: &str = "ai.onnx";

/// Operators' names, the most inputs that they take, and their attributes. Spaces separate the names.
type Row = (&'static str, usize, &'static str);

const ANY: usize = usize::MAX;

#[rustfmt::skip]
const STANDARD: &[Row] = &[
    ("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Det Erf Exp Expm1 Floor GlobalAveragePool \
      GlobalMaxPool HardSwish Identity IsNaN Log Log1p Mish Neg NonZero Not OptionalGetElement OptionalHasElement \
      Reciprocal Relu Round SequenceLength Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh \
      DynamicQuantizeLinear MemcpyFromHost MemcpyToHost", 1, ""),
    ("BitwiseAnd BitwiseOr BitwiseXor Expand GreaterOrEqual LessOrEqual MatMul PRelu SequenceAt SequenceErase", 2, ""),
    ("SequenceInsert Tile Where", 3, ""),
    ("Max Mean Min SequenceConstruct Sum", ANY, ""),
    ("Add And Div Equal Greater Less Mul Or Pow Sub Xor", 2, "axis broadcast"),
    ("AffineGrid", 2, "align_corners"),
    ("ArgMax ArgMin", 1, "axis keepdims select_last_index"),
    ("Attention", 7, "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size \
                      scale softcap softmax_precision"),
    ("AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    ("BatchNormalization", 5, "epsilon is_test momentum spatial training_mode"),
    ("Bernoulli", 1, "dtype seed"),
    ("BitCast", 1, "to"),
    ("BitShift", 2, "direction"),
    ("BlackmanWindow HannWindow", 1, "output_datatype periodic"),
    ("Cast", 1, "round_mode saturate to"),
    ("CastLike", 2, "round_mode saturate"),
    ("CausalConvWithState", 4, "activation dilation"),
    ("Celu Elu LeakyRelu Swish ThresholdedRelu", 1, "alpha"),
    ("CenterCropPad Squeeze Unsqueeze", 2, "axes"),
    ("Clip", 3, "max min"),
    ("Col2Im", 3, "dilations pads strides"),
    ("Compress Gather GatherElements", 2, "axis"),
    ("Concat", ANY, "axis"),
    ("ConcatFromSequence", 1, "axis new_axis"),
    ("Constant", 0, "sparse_value value value_float value_floats value_int value_ints value_string value_strings"),
    ("ConstantFill", 1, "dtype extra_shape input_as_shape shape value"),
    ("ConstantOfShape", 1, "value"),
    ("Conv", 3, "auto_pad dilations group kernel_shape pads strides"),
    ("ConvInteger", 4, "auto_pad dilations group kernel_shape pads strides"),
    ("ConvTranspose", 3, "auto_pad dilations group kernel_shape output_padding output_shape pads strides"),
    ("Crop", 1, "border scale"),
    ("CumProd CumSum", 2, "exclusive reverse"),
    ("DeformConv", 5, "dilations group kernel_shape offset_group pads strides"),
    ("DepthToSpace SpaceToDepth", 1, "blocksize mode"),
    ("DequantizeLinear", 3, "axis block_size output_dtype"),
    ("DFT", 3, "axis inverse onesided"),
    ("Dropout", 3, "is_test ratio seed"),
    ("DynamicSlice", 4, ""),
    ("Einsum", ANY, "equation"),
    ("EyeLike", 1, "dtype k"),
    ("Flatten Hardmax LogCumSumExp LogSoftmax Softmax", 1, "axis"),
    ("GatherND", 2, "batch_dims"),
    ("GeGLU", 2, "approximate"),
    ("Gelu", 1, "approximate"),
    ("Gemm", 3, "alpha beta broadcast transA transB"),
    ("GivenTensorFill", 1, "extra_shape input_as_shape shape values"),
    ("GlobalLpPool", 1, "p"),
    ("GridSample", 2, "align_corners mode padding_mode"),
    ("GroupedMatMul", 4, "transB"),
    ("GroupNormalization", 3, "epsilon num_groups stash_type"),
    ("GRU", 6, "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset \
                output_sequence"),
    ("HammingWindow", 1, "alpha beta output_datatype periodic"),
    ("Affine HardSigmoid ParametricSoftplus ScaledTanh", 1, "alpha beta"),
    ("If", 1, "else_branch then_branch"),
    ("ImageScaler", 1, "bias scale"),
    ("InstanceNormalization", 3, "epsilon"),
    ("IsInf", 1, "detect_negative detect_positive"),
    ("LayerNormalization", 3, "axis epsilon stash_type"),
    ("LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"),
    ("Loop SequenceMap", ANY, "body"),
    ("LpNormalization", 1, "axis p"),
    ("LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides"),
    ("LRN", 1, "alpha beta bias size"),
    ("LSTM", 8, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout \
                 output_sequence"),
    ("MatMulInteger", 4, ""),
    ("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"),
    ("MaxRoiPool", 2, "pooled_shape spatial_scale"),
    ("MaxUnpool", 3, "kernel_shape pads strides"),
    ("MeanVarianceNormalization", 1, "axes epsilon"),
    ("MelWeightMatrix", 5, "output_datatype"),
    ("Mod", 2, "fmod"),
    ("Multinomial", 1, "dtype sample_size seed"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 3, "ignore_index reduction"),
    ("NonMaxSuppression", 5, "center_point_box"),
    ("OneHot Scatter", 3, "axis"),
    ("Optional", 1, "type"),
    ("Pack", 1, "axis bits group_size output_type radix"),
    ("Pad", 4, "mode paddings pads value"),
    ("QLinearConv", 9, "auto_pad dilations group kernel_shape pads strides"),
    ("QLinearMatMul", 8, ""),
    ("QuantizeLinear", 3, "axis block_size output_dtype precision saturate"),
    ("RandomNormal", 0, "dtype mean scale seed shape"),
    ("RandomNormalLike", 1, "dtype mean scale seed"),
    ("RandomUniform", 0, "dtype high low seed shape"),
    ("RandomUniformLike", 1, "dtype high low seed"),
    ("Range", 3, "stash_type"),
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum \
      ReduceSumSquare", 2, "axes keepdims noop_with_empty_axes"),
    ("Reshape", 2, "allowzero shape"),
    ("Resize", 4, "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
                   keep_aspect_ratio_policy mode nearest_mode"),
    ("ReverseSequence", 2, "batch_axis time_axis"),
    ("RMSNormalization SimplifiedLayerNormalization", 2, "axis epsilon stash_type"),
    ("RNN", 6, "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"),
    ("RoiAlign", 3, "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"),
    ("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim"),
    ("Scale", 1, "scale"),
    ("Scan", ANY, "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes \
                   scan_output_directions"),
    ("ScatterElements", 3, "axis reduction"),
    ("ScatterND", 3, "reduction"),
    ("Selu", 1, "alpha gamma"),
    ("SequenceEmpty", 0, "dtype"),
    ("Shape", 1, "end start"),
    ("Shrink", 1, "bias lambd"),
    ("Slice", 5, "axes ends starts"),
    ("Split", 2, "axis num_outputs split"),
    ("SplitToSequence", 2, "axis keepdims"),
    ("STFT", 4, "onesided"),
    ("SwiGLU", 2, "alpha"),
    ("TensorScatter", 3, "axis mode"),
    ("TfIdfVectorizer", 1, "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes \
                            pool_int64s pool_strings weights"),
    ("TopK", 2, "axis k largest sorted"),
    ("Transpose", 1, "perm"),
    ("Trilu", 2, "upper"),
    ("Unique", 1, "axis sorted"),
    ("Unpack", 2, "axis bits group_size radix"),
    ("Upsample", 2, "height_scale mode scales width_scale"),
];

#[rustfmt::skip]
const MICROSOFT: &[Row] = &[
    ("Gelu", 1, ""),
    ("BiasGelu BiasSplitGelu FastGelu", 2, ""),
    ("BiasAdd", 3, ""),
    ("Attention", 7, "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes \
                      rotary_embedding_dim scale unidirectional"),
    ("DequantizeLinear QuantizeLinear", 3, "axis"),
    ("DynamicQuantizeLSTM", 12, "activation_alpha activation_beta activations clip direction hidden_size input_forget"),
    ("DynamicQuantizeMatMul", 5, ""),
    ("EmbedLayerNormalization", 9, "epsilon mask_index_type"),
    ("FusedConv", 4, "activation activation_params auto_pad dilations group kernel_shape pads strides"),
    ("FusedGemm", 3, "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"),
    ("FusedMatMul", 2, "alpha transA transB transBatchA transBatchB"),
    ("GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis"),
    ("GemmFastGelu", 3, ""),
    ("GroupNorm", 3, "activation channels_last epsilon groups"),
    ("GroupQueryAttention", 17, "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads \
                                 local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output \
                                 rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type"),
    ("MatMulBnb4", 3, "K N block_size quant_type training_mode transB"),
    ("MatMulIntegerToFloat", 7, ""),
    ("MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked"),
    ("MoE", 8, "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion \
                swiglu_limit swiglu_limit_after_activation use_sparse_mixer"),
    ("MultiHeadAttention", 10, "mask_filter_value num_heads scale unidirectional"),
    ("NhwcConv", 3, "auto_pad dilations group kernel_shape pads strides"),
    ("NhwcMaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads strides"),
    ("QAttention", 9, "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"),
    ("QEmbedLayerNormalization", 18, "epsilon"),
    ("QGemm", 9, "alpha transA transB"),
    ("QLinearAdd QLinearMul", 8, ""),
    ("QLinearAveragePool", 5, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
    ("QLinearConcat", ANY, "axis"),
    ("QLinearConv", 9, "auto_pad channels_last dilations group kernel_shape pads strides"),
    ("QLinearGlobalAveragePool", 5, "channels_last"),
    ("QLinearLeakyRelu", 5, "alpha"),
    ("QLinearSigmoid", 5, ""),
    ("QLinearSoftmax", 5, "axis opset"),
    ("QLinearWhere", 9, ""),
    ("QMoE", 21, "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits \
                  fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights \
                  quant_type swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer \
                  weights_prepacked"),
    ("QuickGelu", 1, "alpha"),
    ("RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    ("SkipGroupNorm", 5, "activation channels_last epsilon groups"),
    ("SkipLayerNormalization", 5, "epsilon"),
    ("SkipSimplifiedLayerNormalization", 4, "epsilon"),
];

#[rustfmt::skip]
const MICROSCALING: &[Row] = &[
    ("DynamicScale", 1, "group_dim group_size output_dtype scale_selection_method zero_point_selection_method"),
    ("MXFixNeuron MXQuantizeDequantize", 1, "axis block_size element_dtype rounding_mode"),
];

const ATEN: &[Row] = &[("ATen", ANY, "mode operator overload_name scale_grad_by_freq sparse")];

#[rustfmt::skip]
const CLASSICAL: &[Row] = &[
    ("ArrayFeatureExtractor", 2, ""),
    ("Binarizer", 1, "threshold"),
    ("FeatureVectorizer", ANY, "inputdimensions"),
    ("Imputer", 1, "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"),
    ("LabelEncoder", 1, "classes_strings default_float default_int64 default_string default_tensor keys_floats \
                         keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor"),
    ("LinearClassifier", 1, "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"),
    ("LinearRegressor", 1, "coefficients intercepts post_transform targets"),
    ("Normalizer", 1, "norm"),
    ("OneHotEncoder", 1, "cats_int64s cats_strings zeros"),
    ("SVMClassifier", 1, "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform \
                          prob_a prob_b rho support_vectors vectors_per_class"),
    ("SVMRegressor", 1, "coefficients kernel_params kernel_type n_supports one_class post_transform rho \
                         support_vectors"),
    ("Scaler", 1, "offset scale"),
    ("TreeEnsemble", 1, "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs \
                         nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true \
                         nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"),
    ("TreeEnsembleClassifier", 1, "base_values base_values_as_tensor class_ids class_nodeids class_treeids \
        class_weights class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids \
        nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes \
        nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform"),
    ("TreeEnsembleRegressor", 1, "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids \
        nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes \
        nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids \
        target_nodeids target_treeids target_weights target_weights_as_tensor"),
    ("ZipMap", 1, "classlabels_int64s classlabels_strings"),
];

const PREVIEW: &[Row] = &[("FlexAttention", 3, "prob_mod scale score_mod softmax_precision")];

const TRAINING: &[Row] = &[
    ("Adagrad", ANY, "decay_factor epsilon norm_coefficient"),
    ("Adam", ANY, "alpha beta epsilon norm_coefficient norm_coefficient_post"),
    ("Momentum", ANY, "alpha beta mode norm_coefficient"),
];

/// Each domain, the newest opset of it whose meanings are known, and its operators.
const DOMAINS: &[(&str, i64, &[&[Row]])] = &[
    (DEFAULT_DOMAIN, 29, &[STANDARD, ATEN, MICROSCALING]),
    ("ai.onnx.ml", 5, &[CLASSICAL]),
    ("ai.onnx.preview", 1, &[PREVIEW]),
    ("ai.onnx.preview.training", 1, &[TRAINING]),
    ("com.amd.quark", 1, &[MICROSCALING]),
    ("com.microsoft", 1, &[MICROSOFT]),
    ("org.pytorch.aten", 1, &[ATEN]),
];

struct Schema {
    most_inputs: usize,
    attributes: Vec<&'static str>,
}

/// By domain, then by name.
static SCHEMAS: LazyLock<HashMap<&str, HashMap<&str, Schema>>> = LazyLock::new(|| {
    let mut schemas = HashMap::<_, HashMap<_, _>>::new();
    for &(domain, _, tables) in DOMAINS {
        for &(names, most_inputs, attributes) in tables.iter().copied().flatten() {
            for name in names.split_whitespace() {
                let schema = Schema { most_inputs, attributes: attributes.split_whitespace().collect() };
                schemas.entry(domain).or_default().insert(name, schema);
            }
        }
    }
    schemas
});

/// `domain`, with the empty name of the default one spelt out.
pub(super) fn full_domain(domain: &str) -> &str {
    if domain.is_empty() { DEFAULT_DOMAIN } else { domain }
}

pub(super) fn is_default_domain(domain: &str) -> bool {
    full_domain(domain) == DEFAULT_DOMAIN
}

/// Whether the operator can be imported.
pub(super) fn is_declared(domain: &str, op_type: &str) -> bool {
    SCHEMAS.get(full_domain(domain)).is_some_and(|schemas| schemas.contains_key(op_type))
}

/// The most inputs of a declared operator, and its attributes.
#[cfg(test)]
pub(super) fn signature(domain: &str, op_type: &str) -> (usize, &'static [&'static str]) {
    let schema = &SCHEMAS[domain][op_type];
    (schema.most_inputs, &schema.attributes)
}

/// Refuses an opset in which an operator may mean something else than it does in those that are known.
pub(super) fn check_opset(domain: &str, version: i64) -> Result<()> {
    ensure!(version > 0, "opset {version} does not exist");
    match DOMAINS.iter().find(|(name, ..)| *name == full_domain(domain)) {
        Some((name, newest, _)) if version > *newest => bail!(
            Unsupported,
            "opset {version} of {name} is newer than this library knows; export the model for opset {newest} or lower"
        ),
        _ => Ok(()),
    }
}

/// Refuses an attribute of `node` that is not among `known`, or is given twice.
pub(super) fn check_attributes(node: &NodeProto, known: &[&str]) -> Result<()> {
    for (position, attribute) in node.attribute.iter().enumerate() {
        let name = attribute.name();
        // ONNX leaves names that start with two underscores to tools. `consumed_inputs` was a hint about memory.
        if name.starts_with("__") || name == "consumed_inputs" {
            continue;
        }
        if !known.contains(&name) {
            let list = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            bail!(Unsupported, "attribute {name} is not known; the operator has {list}");
        }
        let is_repeated = node.attribute[..position].iter().any(|earlier| earlier.name() == name);
        ensure!(!is_repeated, "attribute {name} is given twice");
    }
    Ok(())
}

/// Refuses the attributes and inputs of `node` that its operator does not have.
pub(super) fn check_node(node: &NodeProto) -> Result<()> {
    let schemas = SCHEMAS.get(full_domain(node.domain()));
    let Some(Schema { most_inputs, attributes }) = schemas.and_then(|schemas| schemas.get(node.op_type()))
    else {
        bail!(Internal, "the operator has no schema");
    };
    if let Some(name) = node.input.iter().skip(*most_inputs).find(|name| !name.is_empty()) {
        bail!(Unsupported, "input \"{name}\" is not known; the operator takes at most {most_inputs}");
    }
    check_attributes(node, attributes)
}
