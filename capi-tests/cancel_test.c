/* A run that would never end can be stopped, and its program lives on. */
#include <math.h>
#include <pthread.h>

#include "graphs.h"

/* Doubles x until it reaches 1000, which 0 never does. */
static migraphx_program_t doubling;

static migraphx_status run_from(float x, migraphx_ext_run_options_t options) {
    migraphx_arguments_t results = NULL;
    migraphx_status status = migraphx_ext_program_run(&results, doubling, only("x", floats(&x, 1)), options);
    OK(migraphx_arguments_destroy(results));
    return status;
}

static bool stop_at_second_call(void *calls) { return ++*(int *)calls == 2; }

static void *cancel(void *options) {
    nanosleep(&(struct timespec){0, 50000000}, NULL);
    OK(migraphx_ext_run_options_cancel(options));
    return NULL;
}

static void stops_on(const char *target) {
    OK(migraphx_parse_onnx(&doubling, MODELS "/doubling.onnx", KEEP(onnx_options, onnx_options())));
    OK(compile(KEEP(program, doubling), target, true));
    NEW(ext_run_options, options, migraphx_ext_run_options_create(&options));

    BAD_PARAM(migraphx_ext_run_options_set_timeout(options, NAN));
    OK(migraphx_ext_run_options_set_timeout(options, 0.02));
    FAILS(run_from(0, options), "passed its deadline");
    OK(migraphx_ext_run_options_set_timeout(options, INFINITY));
    OK(run_from(1, options));

    int calls = 0;
    OK(migraphx_ext_run_options_set_poll_callback(options, stop_at_second_call, &calls));
    FAILS(run_from(0, options), "was cancelled");
    CHECK(calls == 2);
    OK(migraphx_ext_run_options_set_poll_callback(options, NULL, NULL));

    pthread_t canceller;
    CHECK(pthread_create(&canceller, NULL, cancel, options) == 0);
    FAILS(run_from(0, options), "was cancelled");
    CHECK(pthread_join(canceller, NULL) == 0);
    FAILS(run_from(1, options), "was cancelled");

    OK(migraphx_ext_program_gpu_sync(doubling));
    CHECK(holds(result(doubling, only("x", floats(FLOATS(1))), 0), FLOATS(1024)));
}

int main(void) {
    stops_on("ref");
    stops_on("cpu");
    return 0;
}
