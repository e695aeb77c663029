/* Handles that the C tests share. The caller owns each. */
#ifndef MIGRAPHX_TESTS_FIXTURES_H
#define MIGRAPHX_TESTS_FIXTURES_H

#include "check.h"

/* y = x * {1, 2, -3} + offset and z = relu(y); x is [batch, 3] and offset is a scalar. */
#define AFFINE MODELS "/affine.onnx"
#define DECODER MODELS "/decoder"

/* Expands to an array and its size. */
#define SIZES(...) (size_t[]){__VA_ARGS__}, sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t)
#define FLOATS(...) (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float)

/* Handles that are destroyed when the test ends. */
static struct {
    migraphx_status (*destroy)(void *);
    void *handle;
} kept[1024];
static size_t kept_count;

static inline void destroy_kept(void) {
    while (kept_count-- > 0) OK(kept[kept_count].destroy(kept[kept_count].handle));
}

static inline void *keep(void (*destroy)(void), void *handle) {
    CHECK(kept_count < sizeof kept / sizeof *kept && (kept_count > 0 || atexit(destroy_kept) == 0));
    kept[kept_count].destroy = (migraphx_status(*)(void *))destroy;
    return kept[kept_count++].handle = handle;
}

#define KEEP(kind, handle) ((migraphx_##kind##_t)keep((void (*)(void))migraphx_##kind##_destroy, handle))

/* Declares the kept handle `name`, which `call` writes. */
#define NEW(kind, name, call) \
    migraphx_##kind##_t name; \
    OK(call);                 \
    (void)KEEP(kind, name)

static inline migraphx_shape_t float_shape(size_t *lengths, size_t size) {
    migraphx_shape_t shape;
    OK(migraphx_shape_create(&shape, migraphx_shape_float_type, lengths, size));
    return shape;
}

static inline migraphx_dynamic_dimension_t range(size_t min, size_t max) {
    migraphx_dynamic_dimension_t dimension;
    OK(migraphx_dynamic_dimension_create_min_max(&dimension, min, max));
    return dimension;
}

/* The dimensions {[min..max], 3}. */
static inline migraphx_dynamic_dimensions_t rows_of_three(size_t min, size_t max) {
    migraphx_dynamic_dimension_t rows = range(min, max), columns = range(3, 3);
    migraphx_dynamic_dimensions_t dimensions;
    OK(migraphx_dynamic_dimensions_create(&dimensions, (const_migraphx_dynamic_dimension_t[]){rows, columns}, 2));
    OK(migraphx_dynamic_dimension_destroy(rows));
    OK(migraphx_dynamic_dimension_destroy(columns));
    return dimensions;
}

static inline migraphx_onnx_options_t onnx_options(void) {
    migraphx_onnx_options_t options;
    OK(migraphx_onnx_options_create(&options));
    return options;
}

/* Destroys the options. */
static inline migraphx_program_t parse_affine(migraphx_onnx_options_t options) {
    migraphx_program_t program;
    OK(migraphx_parse_onnx(&program, AFFINE, options));
    OK(migraphx_onnx_options_destroy(options));
    return program;
}

static inline migraphx_status compile(migraphx_program_t program, const char *name, bool offload_copy) {
    migraphx_target_t target;
    migraphx_compile_options_t options;
    OK(migraphx_target_create(&target, name));
    OK(migraphx_compile_options_create(&options));
    OK(migraphx_compile_options_set_offload_copy(options, offload_copy));
    migraphx_status status = migraphx_program_compile(program, target, options);
    OK(migraphx_compile_options_destroy(options));
    OK(migraphx_target_destroy(target));
    return status;
}

/* Destroys the shape. */
static inline void add_input(migraphx_program_parameters_t parameters, const char *name, migraphx_shape_t shape,
                             void *values) {
    migraphx_argument_t argument;
    OK(migraphx_argument_create(&argument, shape, values));
    OK(migraphx_program_parameters_add(parameters, name, argument));
    OK(migraphx_argument_destroy(argument));
    OK(migraphx_shape_destroy(shape));
}

/* The affine model's inputs, with offset 0.5. */
static inline migraphx_program_parameters_t affine_inputs(float *x, size_t count) {
    static float offset = 0.5f;
    migraphx_program_parameters_t parameters;
    migraphx_shape_t scalar;
    OK(migraphx_program_parameters_create(&parameters));
    OK(migraphx_shape_create_scalar(&scalar, migraphx_shape_float_type));
    add_input(parameters, "x", float_shape(SIZES(count / 3, 3)), x);
    add_input(parameters, "offset", scalar, &offset);
    return parameters;
}

static inline bool has_lengths(const_migraphx_shape_t shape, const size_t *expected, size_t size) {
    const size_t *lengths;
    size_t rank;
    OK(migraphx_shape_lengths(&lengths, &rank, shape));
    return rank == size && memcmp(lengths, expected, size * sizeof(size_t)) == 0;
}

static inline bool result_is(migraphx_arguments_t results, size_t index, const float *expected, size_t count) {
    const_migraphx_argument_t result;
    const_migraphx_shape_t shape;
    char *values;
    OK(migraphx_arguments_get(&result, results, index));
    OK(migraphx_argument_shape(&shape, result));
    OK(migraphx_argument_buffer(&values, result));
    return has_lengths(shape, SIZES(count / 3, 3)) && memcmp(values, expected, count * sizeof(float)) == 0;
}

/* Runs the affine model on `x`, and compares y. */
static inline bool maps(migraphx_program_t program, float *x, size_t count, const float *y, size_t y_count) {
    migraphx_program_parameters_t parameters = affine_inputs(x, count);
    migraphx_arguments_t results;
    OK(migraphx_program_run(&results, program, parameters));
    bool matches = result_is(results, 0, y, y_count);
    OK(migraphx_arguments_destroy(results));
    OK(migraphx_program_parameters_destroy(parameters));
    return matches;
}

/* Reads a small file into `buffer`, terminates it, closes it and returns its size. */
static inline size_t read_all(FILE *file, char *buffer, size_t capacity) {
    CHECK(file != NULL);
    rewind(file);
    size_t size = fread(buffer, 1, capacity, file);
    CHECK(size < capacity && fclose(file) == 0);
    buffer[size] = '\0';
    return size;
}

#endif
