/* Prints the median microseconds of migraphx_program_run, with the release of its result, on relu of four floats. */
#include <migraphx/migraphx.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { CALLS = 10000, SAMPLES = 51 };

static void check(migraphx_status status) {
    if (status != migraphx_status_success) exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    float x[] = {1, -2, 3, -4}, expected[] = {1, 0, 3, 0};
    size_t length = 4;
    migraphx_file_options_t options;
    migraphx_program_t program;
    migraphx_shape_t shape;
    migraphx_argument_t argument;
    migraphx_program_parameters_t parameters;
    migraphx_arguments_t results;
    const_migraphx_argument_t result;
    char *values;
    if (argc != 2) return 2;
    check(migraphx_file_options_create(&options));
    check(migraphx_load(&program, argv[1], options));
    check(migraphx_shape_create(&shape, migraphx_shape_float_type, &length, 1));
    check(migraphx_argument_create(&argument, shape, x));
    check(migraphx_program_parameters_create(&parameters));
    check(migraphx_program_parameters_add(parameters, "x", argument));

    double samples[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = now();
        for (int call = 0; call < CALLS; call++) {
            check(migraphx_program_run(&results, program, parameters));
            check(migraphx_arguments_destroy(results));
        }
        samples[sample] = (now() - start) / CALLS;
    }
    check(migraphx_program_run(&results, program, parameters));
    check(migraphx_arguments_get(&result, results, 0));
    check(migraphx_argument_buffer(&values, result));
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    printf("%g\n", samples[SAMPLES / 2]);
    return memcmp(values, expected, sizeof expected) != 0;
}
