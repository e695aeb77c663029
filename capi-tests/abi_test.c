/* The published binary interface, frozen. A declaration here that disagrees with the headers does not compile,
 * and check_symbols.cmake sees that the library exports exactly these. Lines may be added, but never changed. */
#include "check.h"

/* Two declarations of one object must agree in type. */
#define CALLBACK(name, result, ...) extern name name##_frozen; extern result (*name##_frozen)(__VA_ARGS__)
#define HANDLE(kind)                                                                                \
    extern migraphx_##kind##_t kind##_frozen; extern struct migraphx_##kind *kind##_frozen;         \
    extern const_migraphx_##kind##_t kind##_lent; extern const struct migraphx_##kind *kind##_lent

HANDLE(optimals); HANDLE(dynamic_dimension); HANDLE(dynamic_dimensions); HANDLE(shape); HANDLE(argument);
HANDLE(target); HANDLE(program_parameter_shapes); HANDLE(program_parameters); HANDLE(arguments); HANDLE(shapes);
HANDLE(instruction); HANDLE(instructions); HANDLE(modules); HANDLE(module); HANDLE(trace_info); HANDLE(program);
HANDLE(operation); HANDLE(onnx_options); HANDLE(file_options); HANDLE(compile_options); HANDLE(tf_options);
HANDLE(quantize_op_names); HANDLE(quantize_int8_options); HANDLE(quantize_fp8_options); HANDLE(context);
HANDLE(experimental_custom_op); HANDLE(symbol_bounds);

/* Callbacks. */
CALLBACK(migraphx_experimental_custom_op_compute, migraphx_status, migraphx_argument_t, void *, char *, size_t,
    migraphx_context_t, migraphx_shape_t, migraphx_arguments_t);
CALLBACK(migraphx_experimental_custom_op_compute_shape, migraphx_status, migraphx_shape_t, void *, char *, size_t,
    migraphx_shapes_t);
CALLBACK(migraphx_experimental_custom_op_copy, migraphx_status, void **, void *);
CALLBACK(migraphx_experimental_custom_op_delete, migraphx_status, void *);
CALLBACK(migraphx_experimental_custom_op_output_alias, migraphx_status, size_t *, size_t *, void *, char *, size_t,
    migraphx_shapes_t);
CALLBACK(migraphx_experimental_custom_op_runs_on_offload_target, migraphx_status, bool *, void *, char *, size_t);
CALLBACK(migraphx_ext_log_callback_t, void, int, const char *, void *);
CALLBACK(migraphx_ext_poll_callback_t, bool, void *);
CALLBACK(migraphx_ext_progress_callback_t, bool, const char *, size_t, size_t, void *);
CALLBACK(migraphx_trace_callback_t, migraphx_status, migraphx_trace_info_t, void *);

/* Functions that MIGraphX 2.18 added. */
migraphx_status migraphx_compile_options_set_advance_backend_options(migraphx_compile_options_t, const char *, ...);
migraphx_status migraphx_compile_options_set_compile_mode(migraphx_compile_options_t, int8_t);
migraphx_status migraphx_dynamic_dimension_create_symbolic(migraphx_dynamic_dimension_t *, const char *,
    const_migraphx_symbol_bounds_t);
migraphx_status migraphx_dynamic_dimension_is_symbolic(bool *, const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_onnx_options_set_dim_param(migraphx_onnx_options_t, const char *,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_symbol_bounds_add(migraphx_symbol_bounds_t, const char *, const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_symbol_bounds_assign_to(migraphx_symbol_bounds_t, const_migraphx_symbol_bounds_t);
migraphx_status migraphx_symbol_bounds_create(migraphx_symbol_bounds_t *);
migraphx_status migraphx_symbol_bounds_destroy(migraphx_symbol_bounds_t);
migraphx_status migraphx_target_create_with_options(migraphx_target_t *, const char *, const char *, ...);

/* Functions. */
migraphx_status migraphx_argument_assign_to(migraphx_argument_t, const_migraphx_argument_t);
migraphx_status migraphx_argument_buffer(char **, const_migraphx_argument_t);
migraphx_status migraphx_argument_create(migraphx_argument_t *, const_migraphx_shape_t, void *);
migraphx_status migraphx_argument_create_empty(migraphx_argument_t *, const_migraphx_shape_t);
migraphx_status migraphx_argument_destroy(migraphx_argument_t);
migraphx_status migraphx_argument_equal(bool *, const_migraphx_argument_t, const_migraphx_argument_t);
migraphx_status migraphx_argument_generate(migraphx_argument_t *, const_migraphx_shape_t, size_t);
migraphx_status migraphx_argument_load(migraphx_argument_t *, const char *);
migraphx_status migraphx_argument_save(const_migraphx_argument_t, const char *);
migraphx_status migraphx_argument_shape(const_migraphx_shape_t *, const_migraphx_argument_t);
migraphx_status migraphx_arguments_assign_to(migraphx_arguments_t, const_migraphx_arguments_t);
migraphx_status migraphx_arguments_destroy(migraphx_arguments_t);
migraphx_status migraphx_arguments_get(const_migraphx_argument_t *, migraphx_arguments_t, size_t);
migraphx_status migraphx_arguments_size(size_t *, migraphx_arguments_t);
migraphx_status migraphx_compile_options_assign_to(migraphx_compile_options_t, const_migraphx_compile_options_t);
migraphx_status migraphx_compile_options_create(migraphx_compile_options_t *);
migraphx_status migraphx_compile_options_destroy(migraphx_compile_options_t);
migraphx_status migraphx_compile_options_set_exhaustive_tune_flag(migraphx_compile_options_t, bool);
migraphx_status migraphx_compile_options_set_fast_math(migraphx_compile_options_t, bool);
migraphx_status migraphx_compile_options_set_offload_copy(migraphx_compile_options_t, bool);
migraphx_status migraphx_context_finish(const_migraphx_context_t);
migraphx_status migraphx_context_get_queue(void **, migraphx_context_t);
migraphx_status migraphx_dynamic_dimension_assign_to(migraphx_dynamic_dimension_t, const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_dynamic_dimension_create_min_max(migraphx_dynamic_dimension_t *, size_t, size_t);
migraphx_status migraphx_dynamic_dimension_create_min_max_optimals(migraphx_dynamic_dimension_t *, size_t, size_t,
    migraphx_optimals_t);
migraphx_status migraphx_dynamic_dimension_destroy(migraphx_dynamic_dimension_t);
migraphx_status migraphx_dynamic_dimension_equal(bool *, const_migraphx_dynamic_dimension_t,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_dynamic_dimension_is_fixed(bool *, const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_dynamic_dimensions_assign_to(migraphx_dynamic_dimensions_t,
    const_migraphx_dynamic_dimensions_t);
migraphx_status migraphx_dynamic_dimensions_create(migraphx_dynamic_dimensions_t *,
    const const_migraphx_dynamic_dimension_t *, size_t);
migraphx_status migraphx_dynamic_dimensions_destroy(migraphx_dynamic_dimensions_t);
migraphx_status migraphx_dynamic_dimensions_get(const_migraphx_dynamic_dimension_t *, migraphx_dynamic_dimensions_t,
    size_t);
migraphx_status migraphx_dynamic_dimensions_size(size_t *, migraphx_dynamic_dimensions_t);
migraphx_status migraphx_experimental_custom_op_assign_to(migraphx_experimental_custom_op_t,
    const_migraphx_experimental_custom_op_t);
migraphx_status migraphx_experimental_custom_op_create(migraphx_experimental_custom_op_t *, void *,
    migraphx_experimental_custom_op_copy, migraphx_experimental_custom_op_delete, const char *, const char *);
migraphx_status migraphx_experimental_custom_op_destroy(migraphx_experimental_custom_op_t);
migraphx_status migraphx_experimental_custom_op_register(migraphx_experimental_custom_op_t);
migraphx_status migraphx_experimental_custom_op_set_compute(migraphx_experimental_custom_op_t,
    migraphx_experimental_custom_op_compute);
migraphx_status migraphx_experimental_custom_op_set_compute_shape(migraphx_experimental_custom_op_t,
    migraphx_experimental_custom_op_compute_shape);
migraphx_status migraphx_experimental_custom_op_set_output_alias(migraphx_experimental_custom_op_t,
    migraphx_experimental_custom_op_output_alias);
migraphx_status migraphx_experimental_custom_op_set_runs_on_offload_target(migraphx_experimental_custom_op_t,
    migraphx_experimental_custom_op_runs_on_offload_target);
migraphx_status migraphx_file_options_assign_to(migraphx_file_options_t, const_migraphx_file_options_t);
migraphx_status migraphx_file_options_create(migraphx_file_options_t *);
migraphx_status migraphx_file_options_destroy(migraphx_file_options_t);
migraphx_status migraphx_file_options_set_file_format(migraphx_file_options_t, const char *);
migraphx_status migraphx_get_onnx_operator_name_at_index(char **, size_t);
migraphx_status migraphx_get_onnx_operators_size(size_t *);
migraphx_status migraphx_instruction_assign_to(migraphx_instruction_t, const_migraphx_instruction_t);
migraphx_status migraphx_instruction_destroy(migraphx_instruction_t);
migraphx_status migraphx_instructions_assign_to(migraphx_instructions_t, const_migraphx_instructions_t);
migraphx_status migraphx_instructions_create(migraphx_instructions_t *, const const_migraphx_instruction_t *, size_t);
migraphx_status migraphx_instructions_destroy(migraphx_instructions_t);
migraphx_status migraphx_load(migraphx_program_t *, const char *, migraphx_file_options_t);
migraphx_status migraphx_module_add_allocation(migraphx_instruction_t *, migraphx_module_t, const_migraphx_shape_t);
migraphx_status migraphx_module_add_instruction(migraphx_instruction_t *, migraphx_module_t, migraphx_operation_t,
    migraphx_instructions_t);
migraphx_status migraphx_module_add_instruction_with_mod_args(migraphx_instruction_t *, migraphx_module_t,
    migraphx_operation_t, migraphx_instructions_t, migraphx_modules_t);
migraphx_status migraphx_module_add_literal(migraphx_instruction_t *, migraphx_module_t, const_migraphx_shape_t,
    const char *);
migraphx_status migraphx_module_add_parameter(migraphx_instruction_t *, migraphx_module_t, const char *,
    const_migraphx_shape_t);
migraphx_status migraphx_module_add_return(migraphx_instruction_t *, migraphx_module_t, migraphx_instructions_t);
migraphx_status migraphx_module_create(migraphx_module_t *, char *);
migraphx_status migraphx_module_print(const_migraphx_module_t);
migraphx_status migraphx_modules_assign_to(migraphx_modules_t, const_migraphx_modules_t);
migraphx_status migraphx_modules_create(migraphx_modules_t *, migraphx_module_t *, size_t);
migraphx_status migraphx_modules_destroy(migraphx_modules_t);
migraphx_status migraphx_onnx_options_assign_to(migraphx_onnx_options_t, const_migraphx_onnx_options_t);
migraphx_status migraphx_onnx_options_create(migraphx_onnx_options_t *);
migraphx_status migraphx_onnx_options_destroy(migraphx_onnx_options_t);
migraphx_status migraphx_onnx_options_set_default_dim_value(migraphx_onnx_options_t, size_t);
migraphx_status migraphx_onnx_options_set_default_dyn_dim_value(migraphx_onnx_options_t,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_onnx_options_set_default_loop_iterations(migraphx_onnx_options_t, int64_t);
migraphx_status migraphx_onnx_options_set_dyn_input_parameter_shape(migraphx_onnx_options_t, const char *,
    migraphx_dynamic_dimensions_t);
migraphx_status migraphx_onnx_options_set_external_data_path(migraphx_onnx_options_t, const char *);
migraphx_status migraphx_onnx_options_set_input_parameter_shape(migraphx_onnx_options_t, const char *, size_t *,
    size_t);
migraphx_status migraphx_onnx_options_set_limit_loop_iterations(migraphx_onnx_options_t, int64_t);
migraphx_status migraphx_onnx_options_set_use_debug_symbols(migraphx_onnx_options_t, bool);
migraphx_status migraphx_operation_assign_to(migraphx_operation_t, const_migraphx_operation_t);
migraphx_status migraphx_operation_create(migraphx_operation_t *, const char *, const char *, ...);
migraphx_status migraphx_operation_destroy(migraphx_operation_t);
migraphx_status migraphx_operation_name(char *, size_t, migraphx_operation_t);
migraphx_status migraphx_optimals_assign_to(migraphx_optimals_t, const_migraphx_optimals_t);
migraphx_status migraphx_optimals_create(migraphx_optimals_t *, const size_t *, size_t);
migraphx_status migraphx_optimals_destroy(migraphx_optimals_t);
migraphx_status migraphx_parse_onnx(migraphx_program_t *, const char *, migraphx_onnx_options_t);
migraphx_status migraphx_parse_onnx_buffer(migraphx_program_t *, const void *, size_t, migraphx_onnx_options_t);
migraphx_status migraphx_parse_tf(migraphx_program_t *, const char *, migraphx_tf_options_t);
migraphx_status migraphx_parse_tf_buffer(migraphx_program_t *, const void *, size_t, migraphx_tf_options_t);
migraphx_status migraphx_program_assign_to(migraphx_program_t, const_migraphx_program_t);
migraphx_status migraphx_program_compile(migraphx_program_t, migraphx_target_t, migraphx_compile_options_t);
migraphx_status migraphx_program_create(migraphx_program_t *);
migraphx_status migraphx_program_create_module(migraphx_module_t *, migraphx_program_t, const char *);
migraphx_status migraphx_program_destroy(migraphx_program_t);
migraphx_status migraphx_program_equal(bool *, const_migraphx_program_t, const_migraphx_program_t);
migraphx_status migraphx_program_experimental_get_context(migraphx_context_t *, const_migraphx_program_t);
migraphx_status migraphx_program_get_main_module(migraphx_module_t *, migraphx_program_t);
migraphx_status migraphx_program_get_output_shapes(migraphx_shapes_t *, migraphx_program_t);
migraphx_status migraphx_program_get_parameter_shapes(migraphx_program_parameter_shapes_t *, migraphx_program_t);
migraphx_status migraphx_program_parameter_shapes_assign_to(migraphx_program_parameter_shapes_t,
    const_migraphx_program_parameter_shapes_t);
migraphx_status migraphx_program_parameter_shapes_destroy(migraphx_program_parameter_shapes_t);
migraphx_status migraphx_program_parameter_shapes_get(const_migraphx_shape_t *, migraphx_program_parameter_shapes_t,
    const char *);
migraphx_status migraphx_program_parameter_shapes_names(const char **, migraphx_program_parameter_shapes_t);
migraphx_status migraphx_program_parameter_shapes_size(size_t *, migraphx_program_parameter_shapes_t);
migraphx_status migraphx_program_parameters_add(migraphx_program_parameters_t, const char *, const_migraphx_argument_t);
migraphx_status migraphx_program_parameters_assign_to(migraphx_program_parameters_t,
    const_migraphx_program_parameters_t);
migraphx_status migraphx_program_parameters_create(migraphx_program_parameters_t *);
migraphx_status migraphx_program_parameters_destroy(migraphx_program_parameters_t);
migraphx_status migraphx_program_print(const_migraphx_program_t);
migraphx_status migraphx_program_run(migraphx_arguments_t *, migraphx_program_t, migraphx_program_parameters_t);
migraphx_status migraphx_program_run_async(migraphx_arguments_t *, migraphx_program_t, migraphx_program_parameters_t,
    void *, const char *);
migraphx_status migraphx_program_run_trace(migraphx_arguments_t *, migraphx_program_t, migraphx_program_parameters_t,
    migraphx_trace_callback_t, void *);
migraphx_status migraphx_program_sort(migraphx_program_t);
migraphx_status migraphx_program_write_netron_output(const_migraphx_program_t, const char *);
migraphx_status migraphx_quantize_bf16(migraphx_program_t);
migraphx_status migraphx_quantize_bf16_with_op_names(migraphx_program_t, migraphx_quantize_op_names_t);
migraphx_status migraphx_quantize_fp16(migraphx_program_t);
migraphx_status migraphx_quantize_fp16_with_op_names(migraphx_program_t, migraphx_quantize_op_names_t);
migraphx_status migraphx_quantize_fp8(migraphx_program_t, migraphx_target_t, migraphx_quantize_fp8_options_t);
migraphx_status migraphx_quantize_fp8_options_add_calibration_data(migraphx_quantize_fp8_options_t,
    migraphx_program_parameters_t);
migraphx_status migraphx_quantize_fp8_options_assign_to(migraphx_quantize_fp8_options_t,
    const_migraphx_quantize_fp8_options_t);
migraphx_status migraphx_quantize_fp8_options_create(migraphx_quantize_fp8_options_t *);
migraphx_status migraphx_quantize_fp8_options_destroy(migraphx_quantize_fp8_options_t);
migraphx_status migraphx_quantize_int8(migraphx_program_t, migraphx_target_t, migraphx_quantize_int8_options_t);
migraphx_status migraphx_quantize_int8_options_add_calibration_data(migraphx_quantize_int8_options_t,
    migraphx_program_parameters_t);
migraphx_status migraphx_quantize_int8_options_add_op_name(migraphx_quantize_int8_options_t, const char *);
migraphx_status migraphx_quantize_int8_options_assign_to(migraphx_quantize_int8_options_t,
    const_migraphx_quantize_int8_options_t);
migraphx_status migraphx_quantize_int8_options_create(migraphx_quantize_int8_options_t *);
migraphx_status migraphx_quantize_int8_options_destroy(migraphx_quantize_int8_options_t);
migraphx_status migraphx_quantize_op_names_add(migraphx_quantize_op_names_t, const char *);
migraphx_status migraphx_quantize_op_names_assign_to(migraphx_quantize_op_names_t, const_migraphx_quantize_op_names_t);
migraphx_status migraphx_quantize_op_names_create(migraphx_quantize_op_names_t *);
migraphx_status migraphx_quantize_op_names_destroy(migraphx_quantize_op_names_t);
migraphx_status migraphx_save(migraphx_program_t, const char *, migraphx_file_options_t);
migraphx_status migraphx_shape_assign_to(migraphx_shape_t, const_migraphx_shape_t);
migraphx_status migraphx_shape_bytes(size_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_create(migraphx_shape_t *, migraphx_shape_datatype_t, size_t *, size_t);
migraphx_status migraphx_shape_create_dynamic(migraphx_shape_t *, migraphx_shape_datatype_t,
    migraphx_dynamic_dimensions_t);
migraphx_status migraphx_shape_create_scalar(migraphx_shape_t *, migraphx_shape_datatype_t);
migraphx_status migraphx_shape_create_with_strides(migraphx_shape_t *, migraphx_shape_datatype_t, size_t *, size_t,
    size_t *, size_t);
migraphx_status migraphx_shape_destroy(migraphx_shape_t);
migraphx_status migraphx_shape_dyn_dims(migraphx_dynamic_dimensions_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_dynamic(bool *, const_migraphx_shape_t);
migraphx_status migraphx_shape_elements(size_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_equal(bool *, const_migraphx_shape_t, const_migraphx_shape_t);
migraphx_status migraphx_shape_index(size_t *, const_migraphx_shape_t, size_t);
migraphx_status migraphx_shape_lengths(const size_t **, size_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_ndim(size_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_standard(bool *, const_migraphx_shape_t);
migraphx_status migraphx_shape_strides(const size_t **, size_t *, const_migraphx_shape_t);
migraphx_status migraphx_shape_type(migraphx_shape_datatype_t *, const_migraphx_shape_t);
migraphx_status migraphx_shapes_assign_to(migraphx_shapes_t, const_migraphx_shapes_t);
migraphx_status migraphx_shapes_destroy(migraphx_shapes_t);
migraphx_status migraphx_shapes_get(const_migraphx_shape_t *, migraphx_shapes_t, size_t);
migraphx_status migraphx_shapes_size(size_t *, migraphx_shapes_t);
migraphx_status migraphx_target_assign_to(migraphx_target_t, const_migraphx_target_t);
migraphx_status migraphx_target_create(migraphx_target_t *, const char *);
migraphx_status migraphx_target_destroy(migraphx_target_t);
migraphx_status migraphx_tf_options_assign_to(migraphx_tf_options_t, const_migraphx_tf_options_t);
migraphx_status migraphx_tf_options_create(migraphx_tf_options_t *);
migraphx_status migraphx_tf_options_destroy(migraphx_tf_options_t);
migraphx_status migraphx_tf_options_set_default_dim_value(migraphx_tf_options_t, size_t);
migraphx_status migraphx_tf_options_set_input_parameter_shape(migraphx_tf_options_t, const char *, size_t *, size_t);
migraphx_status migraphx_tf_options_set_nhwc(migraphx_tf_options_t, bool);
migraphx_status migraphx_tf_options_set_output_names(migraphx_tf_options_t, const char **, size_t);
migraphx_status migraphx_trace_info_assign_to(migraphx_trace_info_t, const_migraphx_trace_info_t);
migraphx_status migraphx_trace_info_create(migraphx_trace_info_t *);
migraphx_status migraphx_trace_info_destroy(migraphx_trace_info_t);
migraphx_status migraphx_trace_info_get_index(size_t *, const_migraphx_trace_info_t);
migraphx_status migraphx_trace_info_get_name(const char **, const_migraphx_trace_info_t);
migraphx_status migraphx_trace_info_get_result(const_migraphx_argument_t *, const_migraphx_trace_info_t);
migraphx_status migraphx_ext_add_package_folder(const char *);
migraphx_status migraphx_ext_argument_from_doubles(migraphx_argument_t *, const_migraphx_shape_t, const double *,
    size_t);
migraphx_status migraphx_ext_argument_from_gpu(migraphx_argument_t *, const_migraphx_argument_t);
migraphx_status migraphx_ext_argument_get_device(int32_t *, size_t *, const_migraphx_argument_t);
migraphx_status migraphx_ext_argument_get_members(migraphx_arguments_t *, const_migraphx_argument_t);
migraphx_status migraphx_ext_argument_to_doubles(double *, const_migraphx_argument_t, size_t);
migraphx_status migraphx_ext_argument_to_gpu(migraphx_argument_t *, const_migraphx_argument_t, bool);
migraphx_status migraphx_ext_arguments_share(migraphx_argument_t *, char **, migraphx_arguments_t, size_t);
migraphx_status migraphx_ext_autocast_fp8(migraphx_program_t);
migraphx_status migraphx_ext_compile_options_set_device(migraphx_compile_options_t, size_t);
migraphx_status migraphx_ext_compile_options_set_progress_callback(migraphx_compile_options_t,
    migraphx_ext_progress_callback_t, void *);
migraphx_status migraphx_ext_compile_options_set_threads(migraphx_compile_options_t, size_t);
migraphx_status migraphx_ext_dynamic_dimension_get_expression(migraphx_ext_strings_t *,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_ext_dynamic_dimension_get_optimals(const size_t **, size_t *,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_ext_dynamic_dimension_get_range(size_t *, size_t *, const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_ext_generator_add_message(migraphx_ext_generator_t, uint64_t, const char *, const char *);
migraphx_status migraphx_ext_generator_add_sequence(uint64_t *, migraphx_ext_generator_t);
migraphx_status migraphx_ext_generator_decode(migraphx_ext_strings_t *, migraphx_ext_generator_t, const uint32_t *,
    size_t);
migraphx_status migraphx_ext_generator_destroy(migraphx_ext_generator_t);
migraphx_status migraphx_ext_generator_encode(const uint32_t **, size_t *, migraphx_ext_generator_t, const char *);
migraphx_status migraphx_ext_generator_get_context(size_t *, migraphx_ext_generator_t);
migraphx_status migraphx_ext_generator_get_end_tokens(const uint32_t **, size_t *, migraphx_ext_generator_t);
migraphx_status migraphx_ext_generator_get_program(migraphx_program_t *, migraphx_ext_generator_t);
migraphx_status migraphx_ext_generator_get_sequence_tokens(const uint32_t **, size_t *, migraphx_ext_generator_t,
    uint64_t);
migraphx_status migraphx_ext_generator_get_token(migraphx_ext_token *, migraphx_ext_generator_t, size_t);
migraphx_status migraphx_ext_generator_open(migraphx_ext_generator_t *, const char *, migraphx_ext_session_options_t);
migraphx_status migraphx_ext_generator_remove_sequence(migraphx_ext_generator_t, uint64_t);
migraphx_status migraphx_ext_generator_say(migraphx_ext_generator_t, uint64_t, const char *, migraphx_ext_request_t);
migraphx_status migraphx_ext_generator_set_inputs(migraphx_ext_generator_t, uint64_t,
    const_migraphx_program_parameters_t, migraphx_ext_run_options_t);
migraphx_status migraphx_ext_generator_start(migraphx_ext_generator_t, uint64_t, const uint32_t *, size_t,
    migraphx_ext_request_t);
migraphx_status migraphx_ext_generator_step(size_t *, migraphx_ext_generator_t, migraphx_ext_run_options_t);
migraphx_status migraphx_ext_generator_stop(migraphx_ext_generator_t, uint64_t);
migraphx_status migraphx_ext_gpu_sync(void);
migraphx_status migraphx_ext_instruction_get_debug_symbols(migraphx_ext_strings_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_id(size_t *, const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_inputs(migraphx_instructions_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_literal(migraphx_argument_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_modules(migraphx_ext_strings_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_operation(migraphx_operation_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_shape(migraphx_shape_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instruction_get_users(migraphx_instructions_t *, const_migraphx_program_t,
    const_migraphx_instruction_t);
migraphx_status migraphx_ext_instructions_get(const_migraphx_instruction_t *, migraphx_instructions_t, size_t);
migraphx_status migraphx_ext_instructions_size(size_t *, migraphx_instructions_t);
migraphx_status migraphx_ext_is_macro(bool *, const char *);
migraphx_status migraphx_ext_keep_in_float(migraphx_program_t, const char *);
migraphx_status migraphx_ext_last_error(const char **);
migraphx_status migraphx_ext_load_buffer(migraphx_program_t *, const void *, size_t, migraphx_file_options_t);
migraphx_status migraphx_ext_module_add_literal(migraphx_instruction_t *, migraphx_module_t,
    const_migraphx_argument_t, const char *const *, size_t);
migraphx_status migraphx_ext_module_add_parameter(migraphx_instruction_t *, migraphx_module_t, const char *,
    const_migraphx_shape_t, const char *const *, size_t);
migraphx_status migraphx_ext_module_add_return(migraphx_instruction_t *, migraphx_module_t, migraphx_instructions_t,
    bool, const char *const *, size_t);
migraphx_status migraphx_ext_module_insert_instruction(migraphx_instruction_t *, migraphx_module_t,
    migraphx_operation_t, migraphx_instructions_t, migraphx_modules_t, const_migraphx_instruction_t,
    const char *const *, size_t);
migraphx_status migraphx_ext_module_insert_macro(migraphx_instructions_t *, migraphx_module_t, const char *,
    const char *, migraphx_instructions_t, migraphx_modules_t, const_migraphx_instruction_t, const char *const *,
    size_t);
migraphx_status migraphx_ext_onnx_options_set_dim_param(migraphx_onnx_options_t, const char *,
    const_migraphx_dynamic_dimension_t);
migraphx_status migraphx_ext_onnx_options_set_print_program_on_error(migraphx_onnx_options_t, bool);
migraphx_status migraphx_ext_onnx_options_set_skip_unknown_operators(migraphx_onnx_options_t, bool);
migraphx_status migraphx_ext_operation_get_attributes(migraphx_ext_strings_t *, const_migraphx_operation_t);
migraphx_status migraphx_ext_program_get_dimension_names(migraphx_ext_strings_t *, const_migraphx_program_t,
    const char *);
migraphx_status migraphx_ext_program_get_instructions(migraphx_instructions_t *, const_migraphx_program_t,
    const char *);
migraphx_status migraphx_ext_program_get_metadata(migraphx_ext_strings_t *, const_migraphx_program_t);
migraphx_status migraphx_ext_program_get_module_text(migraphx_ext_strings_t *, const_migraphx_program_t, const char *);
migraphx_status migraphx_ext_program_get_named_output_shapes(migraphx_program_parameter_shapes_t *,
    const_migraphx_program_t);
migraphx_status migraphx_ext_program_get_target(migraphx_ext_strings_t *, const_migraphx_program_t);
migraphx_status migraphx_ext_program_gpu_sync(const_migraphx_program_t);
migraphx_status migraphx_ext_program_is_capturing(bool *, const_migraphx_program_t, void *);
migraphx_status migraphx_ext_program_stream_wait(const_migraphx_program_t, void *, void *);
migraphx_status migraphx_ext_program_parameters_get(migraphx_argument_t *, const_migraphx_program_parameters_t,
    const char *);
migraphx_status migraphx_ext_program_render(migraphx_ext_strings_t *, const_migraphx_program_t, const char *);
migraphx_status migraphx_ext_program_run(migraphx_arguments_t *, migraphx_program_t, migraphx_program_parameters_t,
    migraphx_ext_run_options_t);
migraphx_status migraphx_ext_program_takes_device_memory(bool *, const_migraphx_program_t);
migraphx_status migraphx_ext_program_verify(migraphx_ext_verification_t *, const_migraphx_program_t,
    const_migraphx_program_t, migraphx_program_parameters_t, double);
migraphx_status migraphx_ext_quantize_auto(migraphx_ext_strings_t *, migraphx_program_t, const_migraphx_target_t,
    const const_migraphx_program_parameters_t *, size_t, double, const char *const *, size_t,
    migraphx_ext_progress_callback_t, void *);
migraphx_status migraphx_ext_quantize_int4_weights(migraphx_program_t);
migraphx_status migraphx_ext_request_create(migraphx_ext_request_t *);
migraphx_status migraphx_ext_request_destroy(migraphx_ext_request_t);
migraphx_status migraphx_ext_request_set_keep_logits(migraphx_ext_request_t, bool);
migraphx_status migraphx_ext_request_set_max_new_tokens(migraphx_ext_request_t, size_t);
migraphx_status migraphx_ext_request_set_repetition_penalty(migraphx_ext_request_t, float);
migraphx_status migraphx_ext_request_set_sampling(migraphx_ext_request_t, float, size_t, float);
migraphx_status migraphx_ext_request_set_seed(migraphx_ext_request_t, uint64_t);
migraphx_status migraphx_ext_request_set_stop_tokens(migraphx_ext_request_t, const uint32_t *, size_t, bool);
migraphx_status migraphx_ext_run_options_add_operator(migraphx_ext_run_options_t, const char *);
migraphx_status migraphx_ext_run_options_add_symbol(migraphx_ext_run_options_t, const char *);
migraphx_status migraphx_ext_run_options_cancel(migraphx_ext_run_options_t);
migraphx_status migraphx_ext_run_options_create(migraphx_ext_run_options_t *);
migraphx_status migraphx_ext_run_options_destroy(migraphx_ext_run_options_t);
migraphx_status migraphx_ext_run_options_set_any_strides(migraphx_ext_run_options_t, bool);
migraphx_status migraphx_ext_run_options_set_poll_callback(migraphx_ext_run_options_t, migraphx_ext_poll_callback_t,
    void *);
migraphx_status migraphx_ext_run_options_set_stream(migraphx_ext_run_options_t, void *);
migraphx_status migraphx_ext_run_options_set_timeout(migraphx_ext_run_options_t, double);
migraphx_status migraphx_ext_run_options_set_trace_callback(migraphx_ext_run_options_t, migraphx_trace_callback_t,
    void *);
migraphx_status migraphx_ext_save_buffer(migraphx_ext_strings_t *, const_migraphx_program_t, migraphx_file_options_t);
migraphx_status migraphx_ext_session_destroy(migraphx_ext_session_t);
migraphx_status migraphx_ext_session_get_inputs(migraphx_program_parameter_shapes_t *, migraphx_ext_session_t);
migraphx_status migraphx_ext_session_get_outputs(migraphx_program_parameter_shapes_t *, migraphx_ext_session_t);
migraphx_status migraphx_ext_session_get_program(migraphx_program_t *, migraphx_ext_session_t);
migraphx_status migraphx_ext_session_open(migraphx_ext_session_t *, const char *, migraphx_ext_session_options_t);
migraphx_status migraphx_ext_session_open_buffer(migraphx_ext_session_t *, const void *, size_t,
    migraphx_ext_session_options_t);
migraphx_status migraphx_ext_session_options_create(migraphx_ext_session_options_t *);
migraphx_status migraphx_ext_session_options_destroy(migraphx_ext_session_options_t);
migraphx_status migraphx_ext_session_options_set_device(migraphx_ext_session_options_t, size_t);
migraphx_status migraphx_ext_session_options_set_precision(migraphx_ext_session_options_t, const char *);
migraphx_status migraphx_ext_session_options_set_target(migraphx_ext_session_options_t, const char *);
migraphx_status migraphx_ext_session_options_set_threads(migraphx_ext_session_options_t, size_t);
migraphx_status migraphx_ext_session_read(migraphx_program_t *, const char *);
migraphx_status migraphx_ext_session_run(migraphx_program_parameters_t *, migraphx_ext_session_t,
    const_migraphx_program_parameters_t, migraphx_ext_run_options_t);
migraphx_status migraphx_ext_set_log_callback(migraphx_ext_log_callback_t, void *);
migraphx_status migraphx_ext_set_log_level(int);
migraphx_status migraphx_ext_shape_get_members(migraphx_shapes_t *, const_migraphx_shape_t);
migraphx_status migraphx_ext_strings_destroy(migraphx_ext_strings_t);
migraphx_status migraphx_ext_strings_get(const char **, size_t *, migraphx_ext_strings_t, size_t);
migraphx_status migraphx_ext_strings_size(size_t *, migraphx_ext_strings_t);
migraphx_status migraphx_ext_trace_info_get_module(migraphx_ext_strings_t *, const_migraphx_trace_info_t);
migraphx_status migraphx_ext_trace_info_get_symbols(migraphx_ext_strings_t *, const_migraphx_trace_info_t);
migraphx_status migraphx_ext_verification_destroy(migraphx_ext_verification_t);
migraphx_status migraphx_ext_verification_get_json(migraphx_ext_strings_t *, migraphx_ext_verification_t);
migraphx_status migraphx_ext_verification_passed(bool *, migraphx_ext_verification_t);
migraphx_status migraphx_ext_verification_write_html(migraphx_ext_verification_t, const char *);
migraphx_status migraphx_ext_version(const char **);

int main(void) {
    const int types[] = {
        migraphx_shape_tuple_type,       migraphx_shape_fp4x2_type,        migraphx_shape_bool_type,
        migraphx_shape_half_type,        migraphx_shape_float_type,        migraphx_shape_double_type,
        migraphx_shape_uint8_type,       migraphx_shape_int8_type,         migraphx_shape_uint16_type,
        migraphx_shape_int16_type,       migraphx_shape_int32_type,        migraphx_shape_int64_type,
        migraphx_shape_uint32_type,      migraphx_shape_uint64_type,       migraphx_shape_fp8e4m3fnuz_type,
        migraphx_shape_fp8e4m3fn_type,   migraphx_shape_fp8e5m2_type,      migraphx_shape_bf16_type,
        migraphx_shape_fp8e5m2fnuz_type,
    };
    for (int value = 0; value < 19; value++) CHECK(types[value] == value);
    CHECK(migraphx_status_success == 0 && migraphx_status_bad_param == 1);
    CHECK(migraphx_status_unknown_target == 3 && migraphx_status_unknown_error == 4);
    CHECK(sizeof(migraphx_status) == sizeof(int) && sizeof(migraphx_shape_datatype_t) == sizeof(int));
    return 0;
}
