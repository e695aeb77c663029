#include "graphs.h"

typedef migraphx_status (*quantizer)(migraphx_program_t);
typedef migraphx_status (*selective_quantizer)(migraphx_program_t, migraphx_quantize_op_names_t);

/* Whether the affine model maps x[0] to `y`. Destroys the program. */
static bool first_maps(migraphx_program_t program, float x, float y) {
    OK(compile(program, "ref", false));
    bool matches = maps(program, FLOATS(x, 1, 1), FLOATS(y, 2.5, -2.5));
    OK(migraphx_program_destroy(program));
    return matches;
}

static migraphx_program_t quantized(selective_quantizer quantize, const char *name) {
    migraphx_program_t program = parse_affine(onnx_options());
    migraphx_quantize_op_names_t names, copy;
    OK(migraphx_quantize_op_names_create(&names));
    OK(migraphx_quantize_op_names_create(&copy));
    if (name) OK(migraphx_quantize_op_names_add(names, name));
    OK(migraphx_quantize_op_names_assign_to(copy, names));
    OK(migraphx_quantize_op_names_destroy(names));
    OK(quantize(program, copy));
    OK(migraphx_quantize_op_names_destroy(copy));
    return program;
}

/* From `limit` up, the type has only even numbers, so limit + 0.25 rounds to limit. */
static void only_the_named_operators_round(quantizer all, selective_quantizer some, float limit) {
    const float x = limit + 0.25f;
    migraphx_program_t program = parse_affine(onnx_options());
    OK(all(program));
    CHECK(first_maps(program, x, limit));
    CHECK(first_maps(quantized(some, NULL), x, limit));
    CHECK(first_maps(quantized(some, "all"), x, limit));
    CHECK(first_maps(quantized(some, "mul"), x, limit + 0.5f));
    CHECK(first_maps(quantized(some, "dot"), x, limit + 0.75f));
}

/* The product of a 1 x 2 parameter x with the weights {64, 1}. */
static migraphx_program_t weighted_sum(void) {
    static const float weights[] = {64, 1};
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    migraphx_shape_t row = KEEP(shape, float_shape(SIZES(1, 2))), column = KEEP(shape, float_shape(SIZES(2, 1)));
    NEW(instruction, x, migraphx_module_add_parameter(&x, module, "x", row));
    NEW(instruction, w, migraphx_module_add_literal(&w, module, column, (const char *)weights));
    give_back(module, LIST(apply(module, "dot", LIST(x, w))));
    return program;
}

static migraphx_program_parameters_t sample(float *x) {
    NEW(program_parameters, parameters, migraphx_program_parameters_create(&parameters));
    add_input(parameters, "x", float_shape(SIZES(1, 2)), x);
    return parameters;
}

static float value_at(migraphx_program_t program, float first, float second) {
    char *value;
    OK(migraphx_argument_buffer(&value, result(program, sample((float[]){first, second}), 0)));
    return *(float *)value;
}

/* Calibration on values up to 1 keeps those, and cuts off much larger ones. */
static bool is_calibrated(migraphx_program_t program) {
    OK(compile(program, "cpu", false));
    float usual = value_at(program, 1, 1);
    return usual > 62 && usual < 68 && value_at(program, 100, 0) < 640;
}

static void samples_set_the_range_of_eight_bits(void) {
    static float ones[] = {1, 1};
    NEW(target, target, migraphx_target_create(&target, "cpu"));
    for (int names_dot = 0; names_dot < 2; names_dot++) {
        NEW(quantize_int8_options, options, migraphx_quantize_int8_options_create(&options));
        NEW(quantize_int8_options, copy, migraphx_quantize_int8_options_create(&copy));
        OK(migraphx_quantize_int8_options_add_op_name(options, names_dot ? "dot" : "convolution"));
        OK(migraphx_quantize_int8_options_add_calibration_data(options, sample(ones)));
        OK(migraphx_quantize_int8_options_assign_to(copy, options));
        migraphx_program_t program = weighted_sum();
        OK(migraphx_quantize_int8(program, target, copy));
        CHECK(is_calibrated(program) == names_dot);
    }
    NEW(quantize_fp8_options, options, migraphx_quantize_fp8_options_create(&options));
    NEW(quantize_fp8_options, copy, migraphx_quantize_fp8_options_create(&copy));
    OK(migraphx_quantize_fp8_options_add_calibration_data(options, sample(ones)));
    OK(migraphx_quantize_fp8_options_assign_to(copy, options));
    migraphx_program_t program = weighted_sum();
    OK(migraphx_quantize_fp8(program, target, copy));
    CHECK(is_calibrated(program));
}

static void four_bits_lose_the_small_weight(void) {
    migraphx_program_t program = weighted_sum();
    OK(migraphx_ext_quantize_int4_weights(program));
    CHECK(value_at(program, 0, 1) == 0 && value_at(program, 1, 0) > 63.99f && value_at(program, 1, 0) < 64.01f);
}

static void a_kept_layer_does_not_round(void) {
    migraphx_onnx_options_t options = onnx_options();
    OK(migraphx_onnx_options_set_use_debug_symbols(options, true));
    migraphx_program_t program = parse_affine(options);
    CHECK(migraphx_ext_keep_in_float(program, "absent") != migraphx_status_success);
    OK(migraphx_ext_keep_in_float(program, "scaled"));
    OK(migraphx_quantize_fp16(program));
    CHECK(first_maps(program, 2048.25f, 2048.75f));
}

static void fp8_parameters_become_floats(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    NEW(shape, shape, migraphx_shape_create(&shape, migraphx_shape_fp8e4m3fn_type, SIZES(2)));
    NEW(instruction, x, migraphx_module_add_parameter(&x, module, "x", shape));
    give_back(module, LIST(apply(module, "neg", LIST(x))));
    OK(migraphx_ext_autocast_fp8(program));
    CHECK(holds(result(program, only("x", floats(FLOATS(1.01f, -3))), 0), FLOATS(-1, 3)));
}

static bool count_steps(const char *stage, size_t done, size_t total, void *steps) {
    ++*(int *)steps;
    return strcmp(stage, "fp16") == 0 && done <= total;
}

static void the_search_obeys_its_bound(void) {
    migraphx_onnx_options_t options = onnx_options();
    OK(migraphx_onnx_options_set_use_debug_symbols(options, true));
    migraphx_program_t program = parse_affine(options);
    NEW(target, target, migraphx_target_create(&target, "cpu"));
    static float x[] = {2049, 1, 1};
    const_migraphx_program_parameters_t sample = KEEP(program_parameters, affine_inputs(x, 3)), samples[] = {sample, sample};
    const char *half = "fp16";
    int steps = 0;
    migraphx_ext_strings_t report;
    FAILS(migraphx_ext_quantize_auto(&report, program, target, samples, 2, 1e-6, &half, 1, NULL, NULL), "the least was");
    OK(migraphx_ext_quantize_auto(&report, program, target, samples, 2, 0.01, &half, 1, count_steps, &steps));
    CHECK(strstr(string_at(KEEP(ext_strings, report), 0), "\"chosen\":1") && strstr(string_at(report, 1), "<svg"));
    CHECK(steps > 0 && first_maps(program, 2049, 2048));
}

int main(void) {
    the_search_obeys_its_bound();
    samples_set_the_range_of_eight_bits();
    four_bits_lose_the_small_weight();
    a_kept_layer_does_not_round();
    fp8_parameters_become_floats();
    only_the_named_operators_round(migraphx_quantize_fp16, migraphx_quantize_fp16_with_op_names, 2048);
    only_the_named_operators_round(migraphx_quantize_bf16, migraphx_quantize_bf16_with_op_names, 256);
    return 0;
}
