/* The session: no options, names for results, and errors that say what to do. */
#include "graphs.h"

static bool y_is(migraphx_ext_session_t session, float *x, size_t count, const float *y, size_t y_count) {
    migraphx_program_parameters_t inputs = KEEP(program_parameters, affine_inputs(x, count));
    NEW(program_parameters, results, migraphx_ext_session_run(&results, session, inputs, NULL));
    NEW(argument, found, migraphx_ext_program_parameters_get(&found, results, "y"));
    return holds(found, y, y_count);
}

static void takes_any_open_size(void) {
    NEW(ext_session, session, migraphx_ext_session_open(&session, AFFINE, NULL));
    CHECK(y_is(session, FLOATS(1, 2, 3), FLOATS(1.5f, 4.5f, -8.5f)));
    CHECK(y_is(session, FLOATS(1, 2, 3, 0, 0, 1), FLOATS(1.5f, 4.5f, -8.5f, 0.5f, 0.5f, -2.5f)));

    const char *names[2];
    NEW(program_parameter_shapes, inputs, migraphx_ext_session_get_inputs(&inputs, session));
    GIVES(size_t, 2, migraphx_program_parameter_shapes_size, inputs);
    NEW(program_parameter_shapes, outputs, migraphx_ext_session_get_outputs(&outputs, session));
    OK(migraphx_program_parameter_shapes_names(names, outputs));
    CHECK(strcmp(names[0], "y") == 0 && strcmp(names[1], "z") == 0);

    NEW(program, program, migraphx_ext_session_get_program(&program, session));
    NEW(ext_strings, dimensions, migraphx_ext_program_get_dimension_names(&dimensions, program, "x"));
    CHECK(strcmp(string_at(dimensions, 0), "batch") == 0 && strcmp(string_at(dimensions, 1), "") == 0);
    NEW(ext_strings, notes, migraphx_ext_program_get_metadata(&notes, program));
    CHECK(strcmp(string_at(notes, 1), "affine") == 0);

    migraphx_program_parameters_t misspelt = KEEP(program_parameters, affine_inputs(FLOATS(1, 2, 3))), results;
    OK(migraphx_program_parameters_add(misspelt, "ofset", floats(FLOATS(1))));
    FAILS(migraphx_ext_session_run(&results, session, misspelt, NULL), "no input named ofset");
}

static void reads_a_program_that_is_open_and_not_compiled(void) {
    NEW(program, program, migraphx_ext_session_read(&program, AFFINE));
    OK(compile(program, "cpu", true));
    migraphx_program_parameters_t inputs = KEEP(program_parameters, affine_inputs(FLOATS(1, 2, 3, 0, 0, 1)));
    const_migraphx_argument_t y = result(program, inputs, 0);
    CHECK(holds(y, FLOATS(1.5f, 4.5f, -8.5f, 0.5f, 0.5f, -2.5f)));

    int32_t device_type = 0;
    size_t device = 9;
    OK(migraphx_ext_argument_get_device(&device_type, &device, y));
    CHECK(device_type == 1 && device == 0);
}

static void obeys_its_options(void) {
    static char bytes[4096];
    size_t size = read_all(fopen(AFFINE, "rb"), bytes, sizeof bytes);
    NEW(ext_session_options, options, migraphx_ext_session_options_create(&options));
    FAILS(migraphx_ext_session_options_set_precision(options, "fp12"), "the precisions are");
    OK(migraphx_ext_session_options_set_precision(options, "fp16"));
    OK(migraphx_ext_session_options_set_target(options, "cpu"));
    OK(migraphx_ext_session_options_set_threads(options, 1));
    NEW(ext_session, session, migraphx_ext_session_open_buffer(&session, bytes, size, options));
    /* Half has no 2049. */
    CHECK(y_is(session, FLOATS(2049, 2, 3), FLOATS(2048, 4.5f, -8.5f)));

    OK(migraphx_ext_session_options_set_target(options, "gpu"));
    OK(migraphx_ext_session_options_set_device(options, 1000));
    CHECK(migraphx_ext_session_open(&session, AFFINE, options) == migraphx_status_unknown_error);
}

static void a_program_takes_other_strides_only_when_asked(void) {
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    migraphx_program_parameters_t inputs = KEEP(program_parameters, affine_inputs(FLOATS(0, 0, 0)));
    float spread[] = {1, 0, 2, 0, 3};
    migraphx_shape_t every_other;
    OK(migraphx_shape_create_with_strides(&every_other, migraphx_shape_float_type, SIZES(1, 3), SIZES(6, 2)));
    add_input(inputs, "x", every_other, spread);
    NEW(ext_run_options, options, migraphx_ext_run_options_create(&options));
    migraphx_arguments_t results;
    FAILS(migraphx_ext_program_run(&results, program, inputs, options), "Incorrect shape");
    OK(migraphx_ext_run_options_set_any_strides(options, true));
    OK(migraphx_ext_program_run(&results, program, inputs, options));
    CHECK(result_is(KEEP(arguments, results), 0, FLOATS(1.5f, 4.5f, -8.5f)));
}

int main(void) {
    a_program_takes_other_strides_only_when_asked();
    takes_any_open_size();
    reads_a_program_that_is_open_and_not_compiled();
    obeys_its_options();
    return 0;
}
