/* The gpu target through the C interface. With no GPU, it checks the refusal and then skips. */
#include "custom_op.h"
#include "system.h"

static void offload_copy_takes_and_gives_host_memory(migraphx_program_t program) {
    float x[] = {1, 1, 1};
    migraphx_program_parameters_t parameters = affine_inputs(x, 3);
    migraphx_context_t context;
    migraphx_arguments_t results;
    void *stream;
    CHECK(maps(program, x, 3, FLOATS(1.5, 2.5, -2.5)));
    OK(migraphx_program_experimental_get_context(&context, program));
    OK(migraphx_context_get_queue(&stream, context));
    CHECK(stream != NULL);
    FAILS(migraphx_program_run_async(&results, program, parameters, stream, "FILE"), "FILE");
    OK(migraphx_program_run_async(&results, program, parameters, stream, "ihipStream_t"));
    OK(migraphx_context_finish(context));
    CHECK(result_is(results, 1, FLOATS(1.5, 2.5, 0)));
    OK(migraphx_arguments_destroy(results));
    OK(migraphx_program_parameters_destroy(parameters));
}

static void without_it_output_buffers_are_the_first_parameters(void) {
    migraphx_program_t program = parse_affine(onnx_options());
    migraphx_program_parameter_shapes_t shapes;
    const char *names[4], *expected[] = {"main:#output_0", "main:#output_1", "x", "offset"};
    OK(compile(program, "gpu", false));
    OK(migraphx_program_get_parameter_shapes(&shapes, program));
    GIVES(size_t, 4, migraphx_program_parameter_shapes_size, shapes);
    OK(migraphx_program_parameter_shapes_names(names, shapes));
    for (int i = 0; i < 4; i++) CHECK(strcmp(names[i], expected[i]) == 0);
    OK(migraphx_program_parameter_shapes_destroy(shapes));
    OK(migraphx_program_destroy(program));
}

/* Queues a copy of the first input with its halves swapped, through whichever vendor's library is loaded. */
static migraphx_status swap_on_device(migraphx_argument_t out, void *obj, char *message, size_t room,
                                      migraphx_context_t context, migraphx_shape_t output, migraphx_arguments_t inputs) {
    int (*copy)(void *to, void *from, size_t bytes, void *stream);
    float *from = buffer_at(inputs, 0), *to = buffer_at(inputs, 1);
    void *stream, *cuda = loaded_library(CUDA_DRIVER);
    void *library = cuda ? cuda : loaded_library(HIP_RUNTIME);
    (void)obj, (void)message, (void)room, (void)output;
    *(void **)&copy = function_in(library, cuda ? "cuMemcpyDtoDAsync_v2" : "hipMemcpyDtoDAsync");
    OK(migraphx_context_get_queue(&stream, context));
    CHECK(copy != NULL && stream != NULL);
    CHECK(copy(to, from + 2, 2 * sizeof(float), stream) == 0 && copy(to + 2, from, 2 * sizeof(float), stream) == 0);
    return give_last(out, inputs);
}

static migraphx_argument_t on_gpu(migraphx_argument_t host, bool pinned) {
    NEW(argument, copy, migraphx_ext_argument_to_gpu(&copy, host, pinned));
    return copy;
}

static void a_custom_operator_runs(const char *name, const float *expected, size_t count) {
    migraphx_argument_t x = floats(FLOATS(1, -2, 3, -4));
    migraphx_program_t copying = program_around(name), direct = program_around(name);
    OK(compile(copying, "gpu", true));
    CHECK(holds(result(copying, only("x", x), 0), expected, count));

    OK(compile(direct, "gpu", false));
    GIVES(bool, true, migraphx_ext_program_takes_device_memory, direct);
    for (int pinned = 0; pinned < 2; pinned++) {
        migraphx_program_parameters_t parameters = only("x", on_gpu(x, pinned));
        OK(migraphx_program_parameters_add(parameters, "main:#output_0", on_gpu(x, false)));
        NEW(argument, fetched, migraphx_ext_argument_from_gpu(&fetched, result(direct, parameters, 0)));
        CHECK(holds(fetched, expected, count));
    }
    OK(migraphx_ext_gpu_sync());
}

static void a_saved_program_is_ready_to_run(migraphx_program_t program) {
    NEW(file_options, options, migraphx_file_options_create(&options));
    OK(migraphx_save(program, "gpu_test.mxr", options));
    NEW(program, loaded, migraphx_load(&loaded, "gpu_test.mxr", options));
    CHECK(maps(loaded, FLOATS(1, 1, 1), FLOATS(1.5, 2.5, -2.5)) && remove("gpu_test.mxr") == 0);
}

int main(void) {
    migraphx_program_t program = parse_affine(onnx_options());
    bool has_gpu = compile(program, "gpu", true) == migraphx_status_success;
    if (has_gpu) {
        offload_copy_takes_and_gives_host_memory(program);
        without_it_output_buffers_are_the_first_parameters();
        a_saved_program_is_ready_to_run(program);
        enrol(describe("triple", (struct scaling){3, false}, scale));
        enrol(describe("swap", (struct scaling){1, true}, swap_on_device));
        a_custom_operator_runs("triple", FLOATS(0, 12, 0, 24));
        a_custom_operator_runs("swap", FLOATS(0, 8, 0, 4));
    } else {
        migraphx_argument_t copy;
        CHECK(last_error_has("no GPU"));
        FAILS(migraphx_ext_argument_to_gpu(&copy, floats(FLOATS(1)), false), "no GPU");
        FAILS(migraphx_ext_argument_from_gpu(&copy, floats(FLOATS(1))), "no GPU");
        FAILS(migraphx_ext_gpu_sync(), "no GPU");
        /* The refusal leaves the program fit for another target. */
        OK(compile(program, "cpu", true));
        CHECK(maps(program, FLOATS(1, 1, 1), FLOATS(1.5, 2.5, -2.5)));
        puts("skipped: this machine has no usable GPU");
    }
    bool is_capturing = true;
    OK(migraphx_ext_program_is_capturing(&is_capturing, program, NULL));
    CHECK(!is_capturing);
    OK(migraphx_ext_program_stream_wait(program, NULL, NULL));
    OK(migraphx_program_destroy(program));
    return has_gpu ? 0 : SKIPPED;
}
