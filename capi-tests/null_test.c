/* NULL in each pointer parameter of each function gives bad_param. check_symbols.cmake sees that no
 * function is missing here. */
#include "graphs.h"

/* The valid call succeeds, and each that has one argument replaced by NULL does not. */
#define NULLS_1(f, a) (OK(f(a)), BAD_PARAM(f(NULL)))
#define NULLS_2(f, a, b) (OK(f(a, b)), BAD_PARAM(f(NULL, b)), BAD_PARAM(f(a, NULL)))
#define NULLS_3(f, a, b, c) (NULLS_2_THEN(f, a, b, c), BAD_PARAM(f(a, b, NULL)))
#define NULLS_4(f, a, b, c, d) (NULLS_3_THEN(f, a, b, c, d), BAD_PARAM(f(a, b, c, NULL)))
#define NULLS_5(f, a, b, c, d, e) (NULLS_4_THEN(f, a, b, c, d, e), BAD_PARAM(f(a, b, c, d, NULL)))

/* The same, with trailing arguments that stay as they are. */
#define NULLS_1_THEN(f, a, ...) (OK(f(a, __VA_ARGS__)), BAD_PARAM(f(NULL, __VA_ARGS__)))
#define NULLS_2_THEN(f, a, b, ...) (NULLS_1_THEN(f, a, b, __VA_ARGS__), BAD_PARAM(f(a, NULL, __VA_ARGS__)))
#define NULLS_3_THEN(f, a, b, c, ...) \
    (NULLS_2_THEN(f, a, b, c, __VA_ARGS__), BAD_PARAM(f(a, b, NULL, __VA_ARGS__)))
#define NULLS_4_THEN(f, a, b, c, d, ...) \
    (NULLS_3_THEN(f, a, b, c, d, __VA_ARGS__), BAD_PARAM(f(a, b, c, NULL, __VA_ARGS__)))

#define CHECK_HANDLE(kind, handle) \
    (OK(migraphx_##kind##_destroy(NULL)), NULLS_2(migraphx_##kind##_assign_to, handle, handle))

/* `checks` leave a new handle in `name`. */
#define MAKES(kind, name, checks) (checks, (void)KEEP(kind, name))

static const migraphx_shape_datatype_t FLOAT = migraphx_shape_float_type;
static size_t sizes[] = {1, 3};
static float values[3];
static size_t number;
static bool flag;
static const_migraphx_shape_t lent_shape;
static const size_t *lent_sizes;

static void dimensions(void) {
    migraphx_optimals_t optimals;
    migraphx_dynamic_dimension_t one;
    migraphx_dynamic_dimensions_t list;
    MAKES(optimals, optimals, NULLS_2_THEN(migraphx_optimals_create, &optimals, sizes, 2));
    MAKES(dynamic_dimension, one, NULLS_1_THEN(migraphx_dynamic_dimension_create_min_max, &one, 1, 4));
    MAKES(dynamic_dimension, one, NULLS_1_THEN(migraphx_dynamic_dimension_create_min_max_optimals, &one, 1, 4, optimals));
    BAD_PARAM(migraphx_dynamic_dimension_create_min_max_optimals(&one, 1, 4, NULL));
    NULLS_2(migraphx_dynamic_dimension_is_fixed, &flag, one);
    NULLS_3(migraphx_dynamic_dimension_equal, &flag, one, one);

    migraphx_symbol_bounds_t bounds;
    migraphx_ext_strings_t expression;
    MAKES(symbol_bounds, bounds, NULLS_1(migraphx_symbol_bounds_create, &bounds));
    NULLS_3(migraphx_symbol_bounds_add, bounds, "n", one);
    MAKES(dynamic_dimension, one, NULLS_3(migraphx_dynamic_dimension_create_symbolic, &one, "n", bounds));
    NULLS_2(migraphx_dynamic_dimension_is_symbolic, &flag, one);
    MAKES(ext_strings, expression, NULLS_2(migraphx_ext_dynamic_dimension_get_expression, &expression, one));
    CHECK_HANDLE(symbol_bounds, bounds);

    const_migraphx_dynamic_dimension_t elements[] = {one, NULL};
    MAKES(dynamic_dimensions, list, NULLS_2_THEN(migraphx_dynamic_dimensions_create, &list, elements, 1));
    BAD_PARAM(migraphx_dynamic_dimensions_create(&list, elements, 2));
    NULLS_2(migraphx_dynamic_dimensions_size, &number, list);
    NULLS_2_THEN(migraphx_dynamic_dimensions_get, elements, list, 0);
    CHECK_HANDLE(optimals, optimals);
    CHECK_HANDLE(dynamic_dimension, one);
    CHECK_HANDLE(dynamic_dimensions, list);
}

static void shapes(void) {
    migraphx_dynamic_dimensions_t ranges = KEEP(dynamic_dimensions, rows_of_three(1, 4));
    migraphx_shape_t shape;
    migraphx_shape_datatype_t type;
    MAKES(shape, shape, NULLS_1_THEN(migraphx_shape_create_dynamic, &shape, FLOAT, ranges));
    BAD_PARAM(migraphx_shape_create_dynamic(&shape, FLOAT, NULL));
    MAKES(dynamic_dimensions, ranges, NULLS_2(migraphx_shape_dyn_dims, &ranges, shape));
    MAKES(shape, shape, NULLS_1_THEN(migraphx_shape_create_scalar, &shape, FLOAT));
    MAKES(shape, shape, NULLS_1_THEN(migraphx_shape_create_with_strides, &shape, FLOAT, sizes, 2, sizes, 2));
    BAD_PARAM(migraphx_shape_create_with_strides(&shape, FLOAT, NULL, 2, sizes, 2));
    BAD_PARAM(migraphx_shape_create_with_strides(&shape, FLOAT, sizes, 2, NULL, 2));
    MAKES(shape, shape, NULLS_1_THEN(migraphx_shape_create, &shape, FLOAT, sizes, 2));
    BAD_PARAM(migraphx_shape_create(&shape, FLOAT, NULL, 2));
    NULLS_3(migraphx_shape_lengths, &lent_sizes, &number, shape);
    NULLS_3(migraphx_shape_strides, &lent_sizes, &number, shape);
    NULLS_2(migraphx_shape_type, &type, shape);
    NULLS_2(migraphx_shape_elements, &number, shape);
    NULLS_2(migraphx_shape_bytes, &number, shape);
    NULLS_2(migraphx_shape_ndim, &number, shape);
    NULLS_3(migraphx_shape_equal, &flag, shape, shape);
    NULLS_2(migraphx_shape_standard, &flag, shape);
    NULLS_2(migraphx_shape_dynamic, &flag, shape);
    NULLS_2_THEN(migraphx_shape_index, &number, shape, 0);
    CHECK_HANDLE(shape, shape);
}

static void arguments(void) {
    migraphx_shape_t shape = KEEP(shape, float_shape(sizes, 2));
    migraphx_argument_t argument;
    migraphx_program_parameters_t parameters;
    char *buffer;
    MAKES(argument, argument, NULLS_2_THEN(migraphx_argument_create, &argument, shape, values));
    MAKES(argument, argument, NULLS_2(migraphx_argument_create_empty, &argument, shape));
    MAKES(argument, argument, NULLS_2_THEN(migraphx_argument_generate, &argument, shape, 0));
    NULLS_2(migraphx_argument_shape, &lent_shape, argument);
    NULLS_2(migraphx_argument_buffer, &buffer, argument);
    NULLS_3(migraphx_argument_equal, &flag, argument, argument);
    MAKES(program_parameters, parameters, NULLS_1(migraphx_program_parameters_create, &parameters));
    NULLS_3(migraphx_program_parameters_add, parameters, "x", argument);

    migraphx_arguments_t members;
    migraphx_shapes_t member_shapes;
    double doubles[3] = {0};
    MAKES(arguments, members, NULLS_2(migraphx_ext_argument_get_members, &members, argument));
    MAKES(shapes, member_shapes, NULLS_2(migraphx_ext_shape_get_members, &member_shapes, shape));
    MAKES(argument, argument, NULLS_3_THEN(migraphx_ext_argument_from_doubles, &argument, shape, doubles, 3));
    NULLS_2_THEN(migraphx_ext_argument_to_doubles, doubles, argument, 3);
    int32_t device_type;
    size_t device;
    NULLS_3(migraphx_ext_argument_get_device, &device_type, &device, argument);
    /* The valid calls need a GPU; see gpu_test.c. */
    BAD_PARAM(migraphx_ext_argument_to_gpu(NULL, argument, false));
    BAD_PARAM(migraphx_ext_argument_to_gpu(&argument, NULL, false));
    BAD_PARAM(migraphx_ext_argument_from_gpu(NULL, argument));
    BAD_PARAM(migraphx_ext_argument_from_gpu(&argument, NULL));
    CHECK_HANDLE(argument, argument);
    CHECK_HANDLE(program_parameters, parameters);
}

static void parsing(void) {
    char bytes[1024], *name;
    size_t size = read_all(fopen(AFFINE, "rb"), bytes, sizeof bytes);
    migraphx_dynamic_dimensions_t ranges = KEEP(dynamic_dimensions, rows_of_three(1, 4));
    migraphx_dynamic_dimension_t one = KEEP(dynamic_dimension, range(1, 4));
    migraphx_onnx_options_t options;
    migraphx_program_t program;
    MAKES(onnx_options, options, NULLS_1(migraphx_onnx_options_create, &options));
    MAKES(program, program, NULLS_3(migraphx_parse_onnx, &program, AFFINE, options));
    MAKES(program, program, NULLS_2_THEN(migraphx_parse_onnx_buffer, &program, bytes, size, options));
    BAD_PARAM(migraphx_parse_onnx_buffer(&program, bytes, size, NULL));
    NULLS_3_THEN(migraphx_onnx_options_set_input_parameter_shape, options, "x", sizes, 2);
    NULLS_3(migraphx_onnx_options_set_dyn_input_parameter_shape, options, "x", ranges);
    NULLS_1_THEN(migraphx_onnx_options_set_default_dim_value, options, 1);
    NULLS_2(migraphx_onnx_options_set_default_dyn_dim_value, options, one);
    NULLS_2(migraphx_onnx_options_set_external_data_path, options, MODELS);
    NULLS_1_THEN(migraphx_onnx_options_set_use_debug_symbols, options, true);
    NULLS_1_THEN(migraphx_onnx_options_set_default_loop_iterations, options, 1);
    NULLS_1_THEN(migraphx_onnx_options_set_limit_loop_iterations, options, 1);
    NULLS_3(migraphx_onnx_options_set_dim_param, options, "batch", one);
    NULLS_3(migraphx_ext_onnx_options_set_dim_param, options, "batch", one);
    NULLS_1_THEN(migraphx_ext_onnx_options_set_skip_unknown_operators, options, true);
    NULLS_1_THEN(migraphx_ext_onnx_options_set_print_program_on_error, options, true);
    NULLS_3(migraphx_ext_dynamic_dimension_get_range, &number, &number, one);
    NULLS_3(migraphx_ext_dynamic_dimension_get_optimals, &lent_sizes, &number, one);
    NULLS_1(migraphx_get_onnx_operators_size, &number);
    NULLS_1_THEN(migraphx_get_onnx_operator_name_at_index, &name, 0);
    CHECK_HANDLE(onnx_options, options);
}

static void describing(void) {
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    migraphx_program_parameter_shapes_t inputs;
    migraphx_shapes_t outputs;
    const char *names[2];
    MAKES(program_parameter_shapes, inputs, NULLS_2(migraphx_ext_program_get_named_output_shapes, &inputs, program));
    MAKES(program_parameter_shapes, inputs, NULLS_2(migraphx_program_get_parameter_shapes, &inputs, program));
    NULLS_2(migraphx_program_parameter_shapes_size, &number, inputs);
    NULLS_3(migraphx_program_parameter_shapes_get, &lent_shape, inputs, "x");
    NULLS_2(migraphx_program_parameter_shapes_names, names, inputs);
    MAKES(shapes, outputs, NULLS_2(migraphx_program_get_output_shapes, &outputs, program));
    NULLS_2(migraphx_shapes_size, &number, outputs);
    NULLS_2_THEN(migraphx_shapes_get, &lent_shape, outputs, 0);
    NULLS_1(migraphx_program_print, program);
    NULLS_3(migraphx_program_equal, &flag, program, program);
    MAKES(program, program, NULLS_1(migraphx_program_create, &program));
    NULLS_1(migraphx_ext_last_error, names);
    NULLS_1(migraphx_ext_version, names);
    NULLS_1(migraphx_ext_add_package_folder, "packages");
    CHECK_HANDLE(program, program);
    CHECK_HANDLE(program_parameter_shapes, inputs);
    CHECK_HANDLE(shapes, outputs);
}

static void quantizing(void) {
    migraphx_onnx_options_t named = onnx_options();
    OK(migraphx_onnx_options_set_use_debug_symbols(named, true));
    migraphx_program_t program = KEEP(program, parse_affine(named));
    migraphx_quantize_op_names_t names;
    MAKES(quantize_op_names, names, NULLS_1(migraphx_quantize_op_names_create, &names));
    NULLS_2(migraphx_quantize_op_names_add, names, "mul");
    NULLS_1(migraphx_quantize_fp16, program);
    NULLS_1(migraphx_quantize_bf16, program);
    NULLS_2(migraphx_quantize_fp16_with_op_names, program, names);
    NULLS_2(migraphx_quantize_bf16_with_op_names, program, names);
    CHECK_HANDLE(quantize_op_names, names);

    migraphx_target_t target;
    migraphx_program_parameters_t sample = KEEP(program_parameters, affine_inputs(values, 3));
    migraphx_quantize_int8_options_t int8;
    migraphx_quantize_fp8_options_t fp8;
    MAKES(target, target, OK(migraphx_target_create(&target, "ref")));
    MAKES(quantize_int8_options, int8, NULLS_1(migraphx_quantize_int8_options_create, &int8));
    NULLS_2(migraphx_quantize_int8_options_add_op_name, int8, "dot");
    NULLS_2(migraphx_quantize_int8_options_add_calibration_data, int8, sample);
    NULLS_3(migraphx_quantize_int8, program, target, int8);
    MAKES(quantize_fp8_options, fp8, NULLS_1(migraphx_quantize_fp8_options_create, &fp8));
    NULLS_2(migraphx_quantize_fp8_options_add_calibration_data, fp8, sample);
    NULLS_3(migraphx_quantize_fp8, program, target, fp8);
    NULLS_2(migraphx_ext_keep_in_float, program, "z");
    NULLS_1(migraphx_ext_quantize_int4_weights, program);
    NULLS_1(migraphx_ext_autocast_fp8, program);
    /* The valid call is in quantize_test.c. */
    migraphx_ext_strings_t report;
    const_migraphx_program_parameters_t samples[] = {sample, NULL};
    BAD_PARAM(migraphx_ext_quantize_auto(NULL, program, target, samples, 1, 1, NULL, 0, NULL, NULL));
    BAD_PARAM(migraphx_ext_quantize_auto(&report, NULL, target, samples, 1, 1, NULL, 0, NULL, NULL));
    BAD_PARAM(migraphx_ext_quantize_auto(&report, program, NULL, samples, 1, 1, NULL, 0, NULL, NULL));
    BAD_PARAM(migraphx_ext_quantize_auto(&report, program, target, samples, 2, 1, NULL, 0, NULL, NULL));
    BAD_PARAM(migraphx_ext_quantize_auto(&report, program, target, samples, 1, 1, NULL, 1, NULL, NULL));
    CHECK_HANDLE(quantize_int8_options, int8);
    CHECK_HANDLE(quantize_fp8_options, fp8);
}

static migraphx_status go_on(migraphx_trace_info_t info, void *data) {
    (void)info, (void)data;
    return migraphx_status_success;
}

static void tracing(void) {
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    migraphx_program_parameters_t parameters = KEEP(program_parameters, affine_inputs(values, 3));
    migraphx_arguments_t results;
    migraphx_trace_info_t info;
    const_migraphx_argument_t result;
    const char *name;
    MAKES(arguments, results, NULLS_3_THEN(migraphx_program_run_trace, &results, program, parameters, go_on, NULL));
    BAD_PARAM(migraphx_program_run_trace(&results, program, parameters, NULL, NULL));
    MAKES(trace_info, info, NULLS_1(migraphx_trace_info_create, &info));
    NULLS_2(migraphx_trace_info_get_index, &number, info);
    NULLS_2(migraphx_trace_info_get_name, &name, info);
    NULLS_2(migraphx_trace_info_get_result, &result, info);
    CHECK_HANDLE(trace_info, info);

    migraphx_ext_strings_t text;
    migraphx_ext_run_options_t options;
    MAKES(ext_strings, text, NULLS_2(migraphx_ext_trace_info_get_symbols, &text, info));
    MAKES(ext_strings, text, NULLS_2(migraphx_ext_trace_info_get_module, &text, info));
    MAKES(ext_run_options, options, NULLS_1(migraphx_ext_run_options_create, &options));
    NULLS_1_THEN(migraphx_ext_run_options_set_stream, options, NULL);
    NULLS_1_THEN(migraphx_ext_run_options_set_trace_callback, options, go_on, NULL);
    NULLS_2(migraphx_ext_run_options_add_operator, options, "add");
    NULLS_2(migraphx_ext_run_options_add_symbol, options, "shift");
    MAKES(arguments, results, NULLS_4(migraphx_ext_program_run, &results, program, parameters, options));
    NULLS_1_THEN(migraphx_ext_run_options_set_timeout, options, 1);
    NULLS_1_THEN(migraphx_ext_run_options_set_poll_callback, options, NULL, NULL);
    NULLS_1_THEN(migraphx_ext_run_options_set_any_strides, options, true);
    NULLS_1(migraphx_ext_run_options_cancel, options);
    OK(migraphx_ext_run_options_destroy(NULL));
}

static void verifying(void) {
    migraphx_onnx_options_t options = onnx_options();
    OK(migraphx_onnx_options_set_use_debug_symbols(options, true));
    migraphx_program_t program = KEEP(program, parse_affine(options));
    migraphx_program_parameters_t parameters = KEEP(program_parameters, affine_inputs(values, 3));
    migraphx_ext_verification_t found;
    migraphx_ext_strings_t text;
    MAKES(ext_verification, found, NULLS_4_THEN(migraphx_ext_program_verify, &found, program, program, parameters, -1));
    NULLS_2(migraphx_ext_verification_passed, &flag, found);
    MAKES(ext_strings, text, NULLS_2(migraphx_ext_verification_get_json, &text, found));
    NULLS_2(migraphx_ext_verification_write_html, found, "null_test.html");
    OK(migraphx_ext_verification_destroy(NULL));
}

static void sessions(void) {
    migraphx_ext_session_options_t options;
    migraphx_ext_session_t session;
    migraphx_program_parameter_shapes_t listed;
    migraphx_program_parameters_t results, inputs = KEEP(program_parameters, affine_inputs(values, 3));
    migraphx_program_t program;
    migraphx_argument_t y;
    migraphx_ext_strings_t text;
    static char bytes[4096];
    size_t size = read_all(fopen(AFFINE, "rb"), bytes, sizeof bytes);
    MAKES(ext_session_options, options, NULLS_1(migraphx_ext_session_options_create, &options));
    NULLS_2(migraphx_ext_session_options_set_target, options, "ref");
    NULLS_2(migraphx_ext_session_options_set_precision, options, "fp32");
    NULLS_1_THEN(migraphx_ext_session_options_set_device, options, 0);
    NULLS_1_THEN(migraphx_ext_session_options_set_threads, options, 1);
    MAKES(ext_session, session, NULLS_2_THEN(migraphx_ext_session_open, &session, AFFINE, options));
    MAKES(ext_session, session, NULLS_2_THEN(migraphx_ext_session_open_buffer, &session, bytes, size, options));
    MAKES(program, program, NULLS_2(migraphx_ext_session_read, &program, AFFINE));
    MAKES(program, program, NULLS_2(migraphx_ext_session_get_program, &program, session));
    MAKES(program_parameter_shapes, listed, NULLS_2(migraphx_ext_session_get_inputs, &listed, session));
    MAKES(program_parameter_shapes, listed, NULLS_2(migraphx_ext_session_get_outputs, &listed, session));
    MAKES(program_parameters, results, NULLS_3_THEN(migraphx_ext_session_run, &results, session, inputs, NULL));
    NULLS_1(migraphx_ext_program_gpu_sync, program);
    NULLS_2_THEN(migraphx_ext_program_is_capturing, &flag, program, NULL);
    NULLS_1_THEN(migraphx_ext_program_stream_wait, program, NULL, NULL);
    MAKES(argument, y, NULLS_3(migraphx_ext_program_parameters_get, &y, results, "y"));
    MAKES(ext_strings, text, NULLS_3(migraphx_ext_program_get_dimension_names, &text, program, "x"));
    MAKES(ext_strings, text, NULLS_2(migraphx_ext_program_get_metadata, &text, program));
    OK(migraphx_ext_session_options_destroy(NULL));
    OK(migraphx_ext_session_destroy(NULL));
}

static void running(void) {
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    migraphx_target_t target;
    migraphx_compile_options_t options;
    MAKES(target, target, NULLS_2(migraphx_target_create, &target, "ref"));
    MAKES(compile_options, options, NULLS_1(migraphx_compile_options_create, &options));
    NULLS_1_THEN(migraphx_compile_options_set_offload_copy, options, true);
    NULLS_1_THEN(migraphx_compile_options_set_fast_math, options, true);
    NULLS_1_THEN(migraphx_compile_options_set_compile_mode, options, migraphx_compile_mode_balanced);
    NULLS_1_THEN(migraphx_compile_options_set_advance_backend_options, options, NULL);
    MAKES(target, target, NULLS_2_THEN(migraphx_target_create_with_options, &target, "ref", NULL));
    NULLS_1_THEN(migraphx_compile_options_set_exhaustive_tune_flag, options, true);
    NULLS_1_THEN(migraphx_ext_compile_options_set_progress_callback, options, NULL, NULL);
    NULLS_1_THEN(migraphx_ext_compile_options_set_threads, options, 1);
    NULLS_1_THEN(migraphx_ext_compile_options_set_device, options, 0);
    NULLS_3(migraphx_program_compile, program, target, options);

    migraphx_program_parameters_t parameters = KEEP(program_parameters, affine_inputs(values, 3));
    migraphx_arguments_t results;
    const_migraphx_argument_t result;
    migraphx_context_t context;
    void *stream = NULL;
    MAKES(arguments, results, NULLS_3(migraphx_program_run, &results, program, parameters));
    /* The default stream is NULL, and needs no type name. */
    MAKES(arguments, results, NULLS_3_THEN(migraphx_program_run_async, &results, program, parameters, stream, NULL));
    NULLS_2(migraphx_arguments_size, &number, results);
    NULLS_2_THEN(migraphx_arguments_get, &result, results, 0);
    migraphx_argument_t shared;
    char *shared_buffer;
    MAKES(argument, shared, NULLS_3_THEN(migraphx_ext_arguments_share, &shared, &shared_buffer, results, 0));
    NULLS_2(migraphx_program_experimental_get_context, &context, program);
    NULLS_1(migraphx_context_finish, context);
    NULLS_2(migraphx_context_get_queue, &stream, context);
    CHECK(last_error_has("migraphx_context_get_queue: Error: Bad parameter context: Null pointer"));
    CHECK_HANDLE(target, target);
    CHECK_HANDLE(compile_options, options);
    CHECK_HANDLE(arguments, results);
}

static void tensorflow(void) {
    char bytes[1024];
    size_t size = read_all(fopen(IMAGES, "rb"), bytes, sizeof bytes);
    const char *names[] = {"rectified", NULL};
    migraphx_tf_options_t options;
    migraphx_program_t program;
    MAKES(tf_options, options, NULLS_1(migraphx_tf_options_create, &options));
    MAKES(program, program, NULLS_3(migraphx_parse_tf, &program, IMAGES, options));
    MAKES(program, program, NULLS_2_THEN(migraphx_parse_tf_buffer, &program, bytes, size, options));
    BAD_PARAM(migraphx_parse_tf_buffer(&program, bytes, size, NULL));
    NULLS_1_THEN(migraphx_tf_options_set_nhwc, options, true);
    NULLS_1_THEN(migraphx_tf_options_set_default_dim_value, options, 2);
    NULLS_3_THEN(migraphx_tf_options_set_input_parameter_shape, options, "x", sizes, 2);
    NULLS_2_THEN(migraphx_tf_options_set_output_names, options, names, 1);
    BAD_PARAM(migraphx_tf_options_set_output_names(options, names, 2));
    CHECK_HANDLE(tf_options, options);
}

static void files(void) {
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    migraphx_argument_t argument = floats(FLOATS(1));
    migraphx_file_options_t options;
    migraphx_ext_strings_t saved;
    const char *bytes, *file = "null_test.saved";
    MAKES(file_options, options, NULLS_1(migraphx_file_options_create, &options));
    NULLS_2(migraphx_file_options_set_file_format, options, "json");
    NULLS_2(migraphx_program_write_netron_output, program, file);
    NULLS_3(migraphx_save, program, file, options);
    MAKES(program, program, NULLS_3(migraphx_load, &program, file, options));
    NULLS_2(migraphx_argument_save, argument, file);
    MAKES(argument, argument, NULLS_2(migraphx_argument_load, &argument, file));
    MAKES(ext_strings, saved, NULLS_2(migraphx_ext_program_get_target, &saved, program));
    MAKES(ext_strings, saved, NULLS_3(migraphx_ext_program_render, &saved, program, "text"));
    MAKES(ext_strings, saved, NULLS_3(migraphx_ext_save_buffer, &saved, program, options));
    NULLS_2(migraphx_ext_program_takes_device_memory, &flag, program);
    NULLS_2(migraphx_ext_strings_size, &number, saved);
    NULLS_3_THEN(migraphx_ext_strings_get, &bytes, &number, saved, 0);
    MAKES(program, program, NULLS_2_THEN(migraphx_ext_load_buffer, &program, bytes, number, options));
    BAD_PARAM(migraphx_ext_load_buffer(&program, bytes, number, NULL));
    OK(migraphx_ext_strings_destroy(NULL));
    CHECK_HANDLE(file_options, options);
    CHECK(remove(file) == 0);
}

static void building(void) {
    migraphx_program_t program = new_program();
    migraphx_shape_t shape = KEEP(shape, float_shape(sizes, 2));
    migraphx_argument_t one = floats(FLOATS(1));
    migraphx_module_t module;
    migraphx_modules_t none;
    migraphx_operation_t op;
    migraphx_instruction_t x;
    migraphx_instructions_t args;
    char name[] = "other";
    NULLS_2(migraphx_module_create, &module, name);
    NULLS_3(migraphx_program_create_module, &module, program, name);
    NULLS_2(migraphx_program_get_main_module, &module, program);
    MAKES(modules, none, NULLS_2_THEN(migraphx_modules_create, &none, &module, 1));
    MAKES(modules, none, OK(migraphx_modules_create(&none, NULL, 0)));
    MAKES(operation, op, NULLS_2_THEN(migraphx_operation_create, &op, "neg", NULL));
    NULLS_1_THEN(migraphx_operation_name, name, sizeof name, op);
    BAD_PARAM(migraphx_operation_name(name, sizeof name, NULL));
    MAKES(instruction, x, NULLS_4(migraphx_module_add_literal, &x, module, shape, (const char *)values));
    MAKES(instruction, x, NULLS_3(migraphx_module_add_allocation, &x, module, shape));
    MAKES(instruction, x, NULLS_4(migraphx_module_add_parameter, &x, module, "x", shape));
    const_migraphx_instruction_t listed[] = {x};
    MAKES(instructions, args, NULLS_2_THEN(migraphx_instructions_create, &args, listed, 1));
    MAKES(instruction, x, NULLS_4(migraphx_module_add_instruction, &x, module, op, args));
    MAKES(instruction, x, NULLS_5(migraphx_module_add_instruction_with_mod_args, &x, module, op, args, none));
    MAKES(instruction, x, NULLS_3(migraphx_module_add_return, &x, module, args));
    MAKES(instruction, x, NULLS_3_THEN(migraphx_ext_module_add_return, &x, module, args, true, NULL, 0));
    MAKES(instruction, x, NULLS_4_THEN(migraphx_ext_module_add_parameter, &x, module, "y", shape, NULL, 0));
    MAKES(instruction, x,
          NULLS_4_THEN(migraphx_ext_module_insert_instruction, &x, module, op, args, none, NULL, NULL, 0));
    BAD_PARAM(migraphx_ext_module_insert_instruction(&x, module, op, args, NULL, NULL, NULL, 0));
    MAKES(instruction, x, NULLS_3_THEN(migraphx_ext_module_add_literal, &x, module, one, NULL, 0));
    BAD_PARAM(migraphx_ext_module_add_literal(&x, module, one, NULL, 1));
    migraphx_instructions_t made;
    MAKES(instructions, made,
          NULLS_3_THEN(migraphx_ext_module_insert_macro, &made, module, "gelu_erf", "{}", args, none, NULL, NULL, 0));
    NULLS_2(migraphx_ext_is_macro, &flag, "gelu_erf");
    BAD_PARAM(migraphx_ext_module_insert_macro(&made, module, "gelu_erf", "{}", NULL, none, NULL, NULL, 0));
    NULLS_1(migraphx_module_print, module);
    NULLS_1(migraphx_program_sort, program);
    CHECK_HANDLE(modules, none);
    CHECK_HANDLE(operation, op);
    CHECK_HANDLE(instruction, x);
    CHECK_HANDLE(instructions, args);
}

static void walking(void) {
    migraphx_program_t program = new_program();
    migraphx_instruction_t x = literal(main_module(program), FLOATS(1));
    migraphx_instructions_t list;
    migraphx_ext_strings_t text;
    migraphx_operation_t op;
    migraphx_shape_t shape;
    migraphx_argument_t value;
    const_migraphx_instruction_t lent;
    MAKES(instructions, list, NULLS_3(migraphx_ext_instruction_get_inputs, &list, program, x));
    MAKES(instructions, list, NULLS_3(migraphx_ext_instruction_get_users, &list, program, x));
    MAKES(instructions, list, NULLS_3(migraphx_ext_program_get_instructions, &list, program, "main"));
    NULLS_2(migraphx_ext_instructions_size, &number, list);
    NULLS_2_THEN(migraphx_ext_instructions_get, &lent, list, 0);
    NULLS_2(migraphx_ext_instruction_get_id, &number, x);
    MAKES(operation, op, NULLS_3(migraphx_ext_instruction_get_operation, &op, program, x));
    MAKES(shape, shape, NULLS_3(migraphx_ext_instruction_get_shape, &shape, program, x));
    MAKES(argument, value, NULLS_3(migraphx_ext_instruction_get_literal, &value, program, x));
    MAKES(ext_strings, text, NULLS_3(migraphx_ext_instruction_get_modules, &text, program, x));
    MAKES(ext_strings, text, NULLS_3(migraphx_ext_instruction_get_debug_symbols, &text, program, x));
    MAKES(ext_strings, text, NULLS_3(migraphx_ext_program_get_module_text, &text, program, "main"));
    MAKES(ext_strings, text, NULLS_2(migraphx_ext_operation_get_attributes, &text, op));
}

static migraphx_status same_object(void **out, void *input) {
    *out = input;
    return migraphx_status_success;
}

static void custom_operators(void) {
    migraphx_experimental_custom_op_t op;
    MAKES(experimental_custom_op, op,
          NULLS_1_THEN(migraphx_experimental_custom_op_create, &op, NULL, same_object, NULL, NULL, "null"));
    BAD_PARAM(migraphx_experimental_custom_op_create(&op, NULL, NULL, NULL, NULL, "null"));
    BAD_PARAM(migraphx_experimental_custom_op_create(&op, NULL, same_object, NULL, NULL, NULL));
    BAD_PARAM(migraphx_experimental_custom_op_set_compute(op, NULL));
    BAD_PARAM(migraphx_experimental_custom_op_set_compute_shape(op, NULL));
    BAD_PARAM(migraphx_experimental_custom_op_set_output_alias(op, NULL));
    BAD_PARAM(migraphx_experimental_custom_op_set_runs_on_offload_target(op, NULL));
    NULLS_1(migraphx_experimental_custom_op_register, op);
    CHECK_HANDLE(experimental_custom_op, op);
}

/* migraphx_ext_set_log_callback takes NULL, and migraphx_ext_set_log_level and migraphx_ext_gpu_sync no pointer. */
static void generating(void) {
    migraphx_ext_request_t request;
    migraphx_ext_generator_t generator;
    migraphx_ext_token token;
    migraphx_program_t program;
    migraphx_ext_strings_t text;
    uint64_t sequence;
    const uint32_t ids[] = {5}, *lent;
    NEW(program_parameters, inputs, migraphx_program_parameters_create(&inputs));
    NEW(ext_session_options, options, migraphx_ext_session_options_create(&options));
    OK(migraphx_ext_session_options_set_target(options, "ref"));
    MAKES(ext_request, request, NULLS_1(migraphx_ext_request_create, &request));
    NULLS_1_THEN(migraphx_ext_request_set_max_new_tokens, request, 2);
    NULLS_1_THEN(migraphx_ext_request_set_sampling, request, 0, 0, 1);
    NULLS_1_THEN(migraphx_ext_request_set_repetition_penalty, request, 1);
    NULLS_1_THEN(migraphx_ext_request_set_seed, request, 1);
    NULLS_2_THEN(migraphx_ext_request_set_stop_tokens, request, ids, 1, true);
    NULLS_1_THEN(migraphx_ext_request_set_keep_logits, request, true);
    MAKES(ext_generator, generator, NULLS_2_THEN(migraphx_ext_generator_open, &generator, DECODER, options));
    MAKES(program, program, NULLS_2(migraphx_ext_generator_get_program, &program, generator));
    NULLS_2(migraphx_ext_generator_get_context, &number, generator);
    NULLS_3(migraphx_ext_generator_get_end_tokens, &lent, &number, generator);
    NULLS_4(migraphx_ext_generator_encode, &lent, &number, generator, "a");
    MAKES(ext_strings, text, NULLS_3_THEN(migraphx_ext_generator_decode, &text, generator, ids, 1));
    NULLS_2(migraphx_ext_generator_add_sequence, &sequence, generator);
    NULLS_1_THEN(migraphx_ext_generator_set_inputs, generator, sequence, inputs, NULL);
    BAD_PARAM(migraphx_ext_generator_set_inputs(generator, sequence, NULL, NULL));
    NULLS_1_THEN(migraphx_ext_generator_add_message, generator, sequence, "system", "a");
    BAD_PARAM(migraphx_ext_generator_add_message(generator, sequence, NULL, "a"));
    BAD_PARAM(migraphx_ext_generator_add_message(generator, sequence, "system", NULL));
    NULLS_1_THEN(migraphx_ext_generator_say, generator, sequence, "a", request);
    BAD_PARAM(migraphx_ext_generator_say(generator, sequence, NULL, request));
    NULLS_1_THEN(migraphx_ext_generator_start, generator, sequence, ids, 1, request);
    BAD_PARAM(migraphx_ext_generator_start(generator, sequence, NULL, 1, request));
    NULLS_2_THEN(migraphx_ext_generator_step, &number, generator, NULL);
    NULLS_2_THEN(migraphx_ext_generator_get_token, &token, generator, 0);
    NULLS_3_THEN(migraphx_ext_generator_get_sequence_tokens, &lent, &number, generator, sequence);
    NULLS_1_THEN(migraphx_ext_generator_stop, generator, sequence);
    NULLS_1_THEN(migraphx_ext_generator_remove_sequence, generator, sequence);
    OK(migraphx_ext_request_destroy(NULL));
    OK(migraphx_ext_generator_destroy(NULL));
}

int main(void) {
    tensorflow();
    files();
    building();
    walking();
    custom_operators();
    dimensions();
    shapes();
    arguments();
    parsing();
    describing();
    quantizing();
    tracing();
    verifying();
    sessions();
    generating();
    running();
    return 0;
}
