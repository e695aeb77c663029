/* A host that loads the library, runs a model on a thread of its own, and unloads it, over and over. */
#include <pthread.h>

#include "check.h"
#include "system.h"

static void *library;

/* Calls migraphx_<name> in the loaded library, with the type that the header gives it. */
#define CALL(name, ...)                                                \
    do {                                                               \
        __typeof__(migraphx_##name) *function;                         \
        *(void **)&function = function_in(library, "migraphx_" #name); \
        CHECK(function != NULL);                                       \
        OK(function(__VA_ARGS__));                                     \
    } while (0)

/* Enough rows to start the worker threads. */
enum { ROWS = 100000 };

static void *run_model(void *unused) {
    migraphx_onnx_options_t parsing;
    migraphx_compile_options_t compiling;
    migraphx_program_t program;
    migraphx_target_t target;
    migraphx_program_parameter_shapes_t shapes;
    migraphx_program_parameters_t inputs;
    migraphx_arguments_t results;
    const_migraphx_argument_t y;
    const char *names[] = {"x", "offset"};
    char *values;
    CALL(onnx_options_create, &parsing);
    CALL(onnx_options_set_default_dim_value, parsing, ROWS);
    CALL(parse_onnx, &program, MODELS "/affine.onnx", parsing);
    CALL(target_create, &target, "cpu");
    CALL(compile_options_create, &compiling);
    CALL(program_compile, program, target, compiling);
    CALL(program_get_parameter_shapes, &shapes, program);
    CALL(program_parameters_create, &inputs);
    for (int index = 0; index < 2; index++) {
        const_migraphx_shape_t shape;
        migraphx_argument_t argument;
        CALL(program_parameter_shapes_get, &shape, shapes, names[index]);
        CALL(argument_create_empty, &argument, shape);
        CALL(argument_buffer, &values, argument);
        *(float *)values = 2;
        CALL(program_parameters_add, inputs, names[index], argument);
        CALL(argument_destroy, argument);
    }
    CALL(program_run, &results, program, inputs);
    CALL(arguments_get, &y, results, 0);
    CALL(argument_buffer, &values, y);
    CHECK(((float *)values)[0] == 4 && ((float *)values)[3 * ROWS - 1] == 2);
    CALL(arguments_destroy, results);
    CALL(program_parameters_destroy, inputs);
    CALL(program_parameter_shapes_destroy, shapes);
    CALL(compile_options_destroy, compiling);
    CALL(target_destroy, target);
    CALL(program_destroy, program);
    CALL(onnx_options_destroy, parsing);
    /* The thread ends after this, and with it any thread-local value of the library's. */
    CHECK(close_library(library));
    return unused;
}

int main(void) {
    for (int round = 0; round < 50; round++) {
        pthread_t thread;
        library = open_library(LIBRARY);
        CHECK(library != NULL);
        CHECK(pthread_create(&thread, NULL, run_model, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    return 0;
}
