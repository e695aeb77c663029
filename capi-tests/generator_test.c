/* The generator, on the default target. The expected tokens are NumPy's, from tests/decoders.py. */
#include "graphs.h"

static const uint32_t PROMPT[] = {5, 41, 7}, ANSWER[] = {49, 14, 20, 20, 20, 20, 49, 20};
static const uint32_t OTHER_PROMPT[] = {9}, OTHER_ANSWER[] = {27, 62, 62};

static migraphx_ext_request_t at_most(size_t count) {
    NEW(ext_request, request, migraphx_ext_request_create(&request));
    OK(migraphx_ext_request_set_max_new_tokens(request, count));
    return request;
}

static uint64_t started(migraphx_ext_generator_t generator, const uint32_t *prompt, size_t size,
                        migraphx_ext_request_t request) {
    uint64_t sequence;
    OK(migraphx_ext_generator_add_sequence(&sequence, generator));
    OK(migraphx_ext_generator_start(generator, sequence, prompt, size, request));
    return sequence;
}

/* Steps until no sequence is running, appends their text to `text`, and gives the last token. */
static migraphx_ext_token finish(migraphx_ext_generator_t generator, char *text) {
    migraphx_ext_token token = {0};
    for (size_t count = 1; count > 0;) {
        OK(migraphx_ext_generator_step(&count, generator, NULL));
        for (size_t i = 0; i < count; i++) {
            OK(migraphx_ext_generator_get_token(&token, generator, i));
            if (text) strcat(text, token.text);
        }
    }
    return token;
}

static bool answered(migraphx_ext_generator_t generator, uint64_t sequence, size_t prompt_size,
                     const uint32_t *answer, size_t size) {
    const uint32_t *tokens;
    size_t count;
    OK(migraphx_ext_generator_get_sequence_tokens(&tokens, &count, generator, sequence));
    bool is_same = count == prompt_size + size && memcmp(tokens + prompt_size, answer, size * sizeof *answer) == 0;
    OK(migraphx_ext_generator_remove_sequence(generator, sequence));
    return is_same;
}

static void a_sequence_joins_a_batch(migraphx_ext_generator_t generator) {
    uint64_t first = started(generator, PROMPT, 3, at_most(8));
    GIVES(size_t, 1, migraphx_ext_generator_step, generator, NULL);
    uint64_t second = started(generator, OTHER_PROMPT, 1, at_most(3));
    CHECK(finish(generator, NULL).finish == migraphx_ext_finish_max_new_tokens);
    CHECK(answered(generator, first, 3, ANSWER, 8) && answered(generator, second, 1, OTHER_ANSWER, 3));
    FAILS(migraphx_ext_generator_stop(generator, first), "no sequence");
}

static void obeys_its_request(migraphx_ext_generator_t generator) {
    migraphx_ext_request_t request = at_most(8);
    /* Only the likeliest token stays, however hot the draw. */
    OK(migraphx_ext_request_set_sampling(request, 9, 1, 1));
    OK(migraphx_ext_request_set_seed(request, 3));
    OK(migraphx_ext_request_set_repetition_penalty(request, 1));
    OK(migraphx_ext_request_set_stop_tokens(request, &ANSWER[2], 1, false));
    OK(migraphx_ext_request_set_keep_logits(request, true));
    uint64_t sequence = started(generator, PROMPT, 3, request);
    migraphx_ext_token last = finish(generator, NULL);
    CHECK(last.finish == migraphx_ext_finish_stop && last.logits_size == 80);
    CHECK(answered(generator, sequence, 3, ANSWER, 3));

    sequence = started(generator, PROMPT, 3, NULL);
    GIVES(size_t, 1, migraphx_ext_generator_step, generator, NULL);
    OK(migraphx_ext_generator_stop(generator, sequence));
    GIVES(size_t, 0, migraphx_ext_generator_step, generator, NULL);
    FAILS(migraphx_ext_generator_set_inputs(generator, sequence, KEEP(program_parameters, affine_inputs(FLOATS(1, 2, 3))), NULL),
          "takes no");
    CHECK(answered(generator, sequence, 3, ANSWER, 1));
}

static void talks(migraphx_ext_generator_t generator) {
    char text[256] = "", long_message[256] = "";
    const uint32_t *tokens;
    size_t count;
    uint64_t sequence;
    OK(migraphx_ext_generator_add_sequence(&sequence, generator));
    OK(migraphx_ext_generator_add_message(generator, sequence, "system", "Go"));
    FAILS(migraphx_ext_generator_say(generator, sequence, memset(long_message, 'a', 255), NULL), "context of 200");
    OK(migraphx_ext_generator_say(generator, sequence, "Hi", at_most(8)));
    finish(generator, text);
    CHECK(strcmp(text, "MIYVeKVV") == 0);

    OK(migraphx_ext_generator_encode(&tokens, &count, generator, "caf\xc3\xa9"));
    NEW(ext_strings, decoded, migraphx_ext_generator_decode(&decoded, generator, tokens, count));
    CHECK(count == 5 && strcmp(string_at(decoded, 0), "caf\xc3\xa9") == 0);
    OK(migraphx_ext_generator_get_end_tokens(&tokens, &count, generator));
    CHECK(count == 1 && tokens[0] == 1);
}

int main(void) {
    NEW(ext_generator, generator, migraphx_ext_generator_open(&generator, DECODER, NULL));
    GIVES(size_t, 200, migraphx_ext_generator_get_context, generator);
    NEW(program, step, migraphx_ext_generator_get_program(&step, generator));
    /* On the stand-in, a fall back to the host would prove nothing. */
    if (getenv("HIP_STAND_IN")) GIVES(bool, true, migraphx_ext_program_takes_device_memory, step);
    a_sequence_joins_a_batch(generator);
    obeys_its_request(generator);
    talks(generator);
    FAILS(migraphx_ext_generator_open(&generator, AFFINE, NULL), "not a decoder");
    return 0;
}
