/* The log, progress, and the further options and values of migraphx_ext.h. */
#include "graphs.h"
#include "system.h"

static char logged[4096];

static void collect(int level, const char *message, void *data) {
    size_t used = strlen((char *)data);
    snprintf((char *)data + used, sizeof logged - used, "%d %s\n", level, message);
}

static void the_log_goes_to_the_callback_by_level(void) {
    migraphx_target_t target;
    OK(migraphx_ext_set_log_callback(collect, logged));
    OK(migraphx_ext_set_log_level(0));
    FAILS(migraphx_target_create(&target, "abacus"), "abacus");
    CHECK(logged[0] == '\0');
    OK(migraphx_ext_set_log_level(3));
    FAILS(migraphx_target_create(&target, "abacus"), "abacus");
    CHECK(strstr(logged, "1 migraphx_target_create: Error: Unknown target") == logged);
    OK(migraphx_ext_set_log_callback(NULL, NULL));
    logged[0] = '\0';
    BAD_PARAM(migraphx_ext_set_log_level(6));
    CHECK(logged[0] == '\0');
}

static bool count_down(const char *stage, size_t done, size_t total, void *data) {
    CHECK(stage[0] != '\0' && done <= total);
    return --*(int *)data > 0;
}

static void a_compile_can_be_cancelled_at_every_report_and_tried_again(void) {
    int reports = 0, left;
    NEW(target, target, migraphx_target_create(&target, "cpu"));
    NEW(compile_options, options, migraphx_compile_options_create(&options));
    OK(migraphx_ext_compile_options_set_progress_callback(options, count_down, &left));
    migraphx_program_t program = KEEP(program, parse_affine(onnx_options()));
    for (left = 1; migraphx_program_compile(program, target, options) != migraphx_status_success; left = ++reports + 1)
        CHECK(last_error_has("cancelled") && maps(program, FLOATS(1, 1, 1), FLOATS(1.5, 2.5, -2.5)));
    CHECK(reports > 3 && maps(program, FLOATS(1, 1, 1), FLOATS(1.5, 2.5, -2.5)));
}

static void threads_and_devices_are_chosen(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    apply(module, "exp", LIST(parameter(module, "x", 1 << 20)));
    NEW(argument, x, migraphx_argument_create_empty(&x, vector_shape(1 << 20)));
    NEW(target, cpu, migraphx_target_create(&cpu, "cpu"));
    NEW(target, gpu, migraphx_target_create(&gpu, "gpu"));
    NEW(compile_options, options, migraphx_compile_options_create(&options));
    OK(migraphx_ext_compile_options_set_threads(options, 1000));
    FAILS(migraphx_program_compile(program, cpu, options), "1 to 256");
    OK(migraphx_ext_compile_options_set_threads(options, 5));
    OK(migraphx_program_compile(program, cpu, options));
    result(program, only("x", x), 0);
    CHECK(thread_count() == 5);

    OK(migraphx_ext_compile_options_set_device(options, 1000));
    CHECK(migraphx_program_compile(KEEP(program, parse_affine(onnx_options())), gpu, options) != migraphx_status_success);
    CHECK(last_error_has("no GPU") || last_error_has("1000"));
}

static void dimensions_are_set_by_name_and_read_back(void) {
    const size_t *preferred;
    size_t min, max, count;
    const_migraphx_shape_t shape;
    const_migraphx_dynamic_dimension_t rows;
    migraphx_onnx_options_t options = onnx_options();
    NEW(optimals, optimals, migraphx_optimals_create(&optimals, SIZES(4, 2)));
    NEW(dynamic_dimension, batch, migraphx_dynamic_dimension_create_min_max_optimals(&batch, 2, 9, optimals));
    OK(migraphx_ext_onnx_options_set_dim_param(options, "batch", batch));
    NEW(shapes, shapes, migraphx_program_get_output_shapes(&shapes, KEEP(program, parse_affine(options))));
    OK(migraphx_shapes_get(&shape, shapes, 0));
    NEW(dynamic_dimensions, dimensions, migraphx_shape_dyn_dims(&dimensions, shape));
    OK(migraphx_dynamic_dimensions_get(&rows, dimensions, 0));
    OK(migraphx_ext_dynamic_dimension_get_range(&min, &max, rows));
    OK(migraphx_ext_dynamic_dimension_get_optimals(&preferred, &count, rows));
    CHECK(min == 2 && max == 9 && count == 2 && preferred[0] == 2 && preferred[1] == 4);
}

static void unknown_operators_and_bad_nodes_can_be_looked_at(void) {
    migraphx_onnx_options_t options = KEEP(onnx_options, onnx_options());
    migraphx_program_t refused;
    OK(migraphx_ext_onnx_options_set_skip_unknown_operators(options, true));
    NEW(program, program, migraphx_parse_onnx(&program, MODELS "/unknown.onnx", options));
    CHECK(strstr(rendered(program, "text"), "unknown:Mystery(") != NULL);
    FAILS(compile(program, "ref", true), "unknown:Mystery");

    OK(migraphx_ext_set_log_callback(collect, logged));
    OK(migraphx_ext_onnx_options_set_print_program_on_error(options, true));
    OK(migraphx_onnx_options_set_input_parameter_shape(options, "x", SIZES(4)));
    FAILS(migraphx_parse_onnx(&refused, AFFINE, options), "Mul node");
    CHECK(strstr(logged, "x = @param:x -> float_type, {4}") != NULL);
    OK(migraphx_ext_set_log_callback(NULL, NULL));
}

/* The model doubles x while it is under 1000, with no trip count. */
static void loops_end_at_the_chosen_bounds(void) {
    migraphx_onnx_options_t options = KEEP(onnx_options, onnx_options());
    float expected[] = {1024, 32, 8};
    for (int step = 0; step < 3; step++) {
        if (step == 1) OK(migraphx_onnx_options_set_default_loop_iterations(options, 5));
        if (step == 2) OK(migraphx_onnx_options_set_limit_loop_iterations(options, 3));
        NEW(program, program, migraphx_parse_onnx(&program, MODELS "/doubling.onnx", options));
        CHECK(holds(result(program, only("x", floats(FLOATS(1))), 0), &expected[step], 1));
    }
}

static void doubles_cross_into_any_type(void) {
    double values[] = {1.5, 257, -2};
    NEW(shape, shape, migraphx_shape_create(&shape, migraphx_shape_bf16_type, SIZES(3)));
    NEW(argument, argument, migraphx_ext_argument_from_doubles(&argument, shape, values, 3));
    OK(migraphx_ext_argument_to_doubles(values, argument, 3));
    CHECK(values[0] == 1.5 && values[1] == 256 && values[2] == -2);
    FAILS(migraphx_ext_argument_from_doubles(&argument, shape, values, 2), "too few values");
    BAD_PARAM(migraphx_ext_argument_to_doubles(values, argument, 2));
}

static void a_macro_broadcasts_its_operands(void) {
    migraphx_program_t program = new_program();
    migraphx_module_t module = main_module(program);
    migraphx_instructions_t operands = LIST(parameter(module, "x", 2), literal(module, FLOATS(10)));
    NEW(modules, none, migraphx_modules_create(&none, NULL, 0));
    GIVES(bool, true, migraphx_ext_is_macro, "add");
    NEW(instructions, sum, migraphx_ext_module_insert_macro(&sum, module, "add", "{}", operands, none, NULL, NULL, 0));
    give_back(module, sum);
    CHECK(holds(result(program, only("x", floats(FLOATS(1, 2))), 0), FLOATS(11, 12)));
}

int main(void) {
    a_macro_broadcasts_its_operands();
    threads_and_devices_are_chosen();
    the_log_goes_to_the_callback_by_level();
    a_compile_can_be_cancelled_at_every_report_and_tried_again();
    dimensions_are_set_by_name_and_read_back();
    unknown_operators_and_bad_nodes_can_be_looked_at();
    loops_end_at_the_chosen_bounds();
    doubles_cross_into_any_type();
    return 0;
}
