#include <migraphx/version.h>

#include "fixtures.h"

static migraphx_program_t compiled_affine(const char *target) {
    migraphx_program_t program = parse_affine(onnx_options());
    OK(compile(program, target, false));
    return program;
}

static void shape_lists_outlive_their_program(void) {
    migraphx_program_t program = compiled_affine("cpu"), empty;
    migraphx_program_parameter_shapes_t inputs, named;
    migraphx_shapes_t outputs, copy;
    OK(migraphx_program_create(&empty));
    OK(migraphx_program_get_output_shapes(&copy, empty));
    OK(migraphx_program_get_output_shapes(&outputs, program));
    OK(migraphx_program_get_parameter_shapes(&inputs, program));
    OK(migraphx_ext_program_get_named_output_shapes(&named, program));
    OK(migraphx_program_destroy(program));
    OK(migraphx_program_destroy(empty));

    const_migraphx_shape_t shape;
    GIVES(size_t, 0, migraphx_shapes_size, copy);
    OK(migraphx_shapes_assign_to(copy, outputs));
    OK(migraphx_shapes_destroy(outputs));
    GIVES(size_t, 2, migraphx_shapes_size, copy);
    OK(migraphx_shapes_get(&shape, copy, 1));
    CHECK(has_lengths(shape, SIZES(1, 3)));
    FAILS(migraphx_shapes_get(&shape, copy, 2), "out of range");
    OK(migraphx_shapes_destroy(copy));

    const char *names[2];
    GIVES(size_t, 2, migraphx_program_parameter_shapes_size, inputs);
    OK(migraphx_program_parameter_shapes_names(names, inputs));
    CHECK(strcmp(names[0], "x") == 0 && strcmp(names[1], "offset") == 0);
    OK(migraphx_program_parameter_shapes_get(&shape, inputs, "offset"));
    CHECK(has_lengths(shape, SIZES(1)));
    FAILS(migraphx_program_parameter_shapes_get(&shape, inputs, "y"), "not found: y");

    OK(migraphx_program_parameter_shapes_assign_to(inputs, named));
    OK(migraphx_program_parameter_shapes_destroy(named));
    OK(migraphx_program_parameter_shapes_names(names, inputs));
    CHECK(strcmp(names[0], "y") == 0 && strcmp(names[1], "z") == 0);
    OK(migraphx_program_parameter_shapes_destroy(inputs));
}

static void results_outlive_later_runs_and_their_program(const char *target) {
    float x[] = {1, 1, 1}, other[] = {0, -1, -1};
    migraphx_program_t program = compiled_affine(target);
    migraphx_program_parameters_t parameters = affine_inputs(x, 3);
    migraphx_arguments_t first, second;
    OK(migraphx_program_run(&first, program, parameters));
    add_input(parameters, "x", float_shape(SIZES(1, 3)), other);
    add_input(parameters, "ignored", float_shape(SIZES(3)), other);
    /* Host targets ignore the stream and finish before returning. */
    OK(migraphx_program_run_async(&second, program, parameters, NULL, "ihipStream_t"));
    OK(migraphx_program_parameters_destroy(parameters));
    OK(migraphx_program_destroy(program));

    const_migraphx_argument_t missing;
    GIVES(size_t, 2, migraphx_arguments_size, first);
    FAILS(migraphx_arguments_get(&missing, first, 2), "out of range");
    CHECK(result_is(first, 0, FLOATS(1.5, 2.5, -2.5)) && result_is(first, 1, FLOATS(1.5, 2.5, 0)));
    OK(migraphx_arguments_assign_to(first, second));
    OK(migraphx_arguments_destroy(second));
    CHECK(result_is(first, 0, FLOATS(0.5, -1.5, 3.5)));
    OK(migraphx_arguments_destroy(first));
}

static void wrong_arguments_are_refused(void) {
    float x[6] = {0};
    migraphx_program_t program = compiled_affine("cpu");
    migraphx_program_parameters_t parameters, two_rows = affine_inputs(x, 6);
    migraphx_arguments_t results = NULL;
    OK(migraphx_program_parameters_create(&parameters));
    FAILS(migraphx_program_run(&results, program, parameters), "Parameter not found: x");
    OK(migraphx_program_parameters_assign_to(parameters, two_rows));
    FAILS(migraphx_program_run(&results, program, parameters),
          "migraphx_program_run: Error: Incorrect shape {float_type, {2, 3}, {3, 1}} for parameter: x");
    add_input(parameters, "x", float_shape(SIZES(1, 3)), NULL);
    FAILS(migraphx_program_run(&results, program, parameters), "NULL");
    CHECK(results == NULL);
    OK(migraphx_program_parameters_destroy(two_rows));
    OK(migraphx_program_parameters_destroy(parameters));
    OK(migraphx_program_destroy(program));
}

static void a_copy_is_independent(void) {
    migraphx_program_t original = parse_affine(onnx_options()), copy;
    OK(migraphx_program_create(&copy));
    GIVES(bool, false, migraphx_program_equal, copy, original);
    OK(migraphx_program_assign_to(copy, original));
    GIVES(bool, true, migraphx_program_equal, copy, original);
    OK(migraphx_quantize_fp16(copy));
    GIVES(bool, false, migraphx_program_equal, copy, original);

    /* Half has no odd numbers above 2048. Neither program is compiled, so both run on the host. */
    CHECK(maps(original, FLOATS(4097, 1, 1), FLOATS(4097.5, 2.5, -2.5)));
    CHECK(maps(copy, FLOATS(4097, 1, 1), FLOATS(4096, 2.5, -2.5)));
    OK(migraphx_program_destroy(copy));
    OK(migraphx_program_destroy(original));
}

static void targets_and_options_are_assignable(void) {
    migraphx_target_t target, cpu;
    migraphx_compile_options_t options, chosen;
    FAILS(migraphx_target_create(&target, "abacus"), "abacus");
    /* Creating a target touches no device. */
    OK(migraphx_target_create(&target, "gpu"));
    OK(migraphx_target_create(&cpu, "cpu"));
    OK(migraphx_target_assign_to(target, cpu));
    OK(migraphx_compile_options_create(&options));
    OK(migraphx_compile_options_create(&chosen));
    OK(migraphx_compile_options_set_fast_math(chosen, false));
    OK(migraphx_compile_options_set_exhaustive_tune_flag(chosen, true));
    OK(migraphx_compile_options_assign_to(options, chosen));

    migraphx_program_t program = parse_affine(onnx_options());
    OK(migraphx_program_compile(program, target, options));
    CHECK(maps(program, FLOATS(1, 1, 1), FLOATS(1.5, 2.5, -2.5)));
    FAILS(migraphx_quantize_fp16(program), "compiled");
    OK(migraphx_program_destroy(program));
    OK(migraphx_compile_options_destroy(chosen));
    OK(migraphx_compile_options_destroy(options));
    OK(migraphx_target_destroy(cpu));
    OK(migraphx_target_destroy(target));
}

static void only_a_compiled_program_has_a_context(void) {
    migraphx_program_t program = parse_affine(onnx_options());
    migraphx_context_t context;
    FAILS(migraphx_program_experimental_get_context(&context, program), "compiled");
    OK(compile(program, "ref", false));
    OK(migraphx_program_experimental_get_context(&context, program));
    GIVES(migraphx_context_t, context, migraphx_program_experimental_get_context, program);
    GIVES(void *, NULL, migraphx_context_get_queue, context);
    OK(migraphx_context_finish(context));
    OK(migraphx_program_destroy(program));
}

static void the_library_reports_the_version_of_its_header(void) {
    const char *version;
    OK(migraphx_ext_version(&version));
    CHECK(strcmp(version, "2.18.0." MIGRAPHX_VERSION_TWEAK) == 0);
}

static void a_package_folder_need_not_exist(void) { OK(migraphx_ext_add_package_folder("no such folder")); }

static void options_are_formats_for_json_objects(void) {
    NEW(target, target, migraphx_target_create_with_options(&target, "ref", "{gpu_num_cu: %d}", 60));
    NEW(compile_options, options, migraphx_compile_options_create(&options));
    OK(migraphx_compile_options_set_advance_backend_options(options, ""));
    OK(migraphx_compile_options_set_advance_backend_options(options, "{%s: [conv, dot]}", "unheard_of"));
    FAILS(migraphx_compile_options_set_advance_backend_options(options, "[%d]", 1), "not a JSON object");
    FAILS(migraphx_target_create_with_options(&target, "ref", "7"), "not a JSON object");
    for (int mode = INT8_MIN; mode <= INT8_MAX; mode++)
        OK(migraphx_compile_options_set_compile_mode(options, (int8_t)mode));
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));

    /* The name is checked before any device is looked for. */
    NEW(target, named, migraphx_target_create_with_options(&named, "gpu", "{gpu_arch: %s}", "other"));
    FAILS(migraphx_program_compile(program, named, options), "not \"other\"");
    OK(migraphx_program_compile(program, target, options));
}

int main(void) {
    options_are_formats_for_json_objects();
    shape_lists_outlive_their_program();
    results_outlive_later_runs_and_their_program("ref");
    results_outlive_later_runs_and_their_program("cpu");
    wrong_arguments_are_refused();
    a_copy_is_independent();
    targets_and_options_are_assignable();
    only_a_compiled_program_has_a_context();
    the_library_reports_the_version_of_its_header();
    a_package_folder_need_not_exist();
    return 0;
}
