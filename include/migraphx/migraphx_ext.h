/* Generated from src/capi by cbindgen. Do not edit. */

#ifndef MIGRAPHX_GUARD_C_API_MIGRAPHX_EXT_H
#define MIGRAPHX_GUARD_C_API_MIGRAPHX_EXT_H

/* What migraphx-rs adds to MIGraphX's interface. The conventions of migraphx.h hold. */

#include <migraphx/migraphx.h>

// Why an answer has ended.
typedef enum {
    // It goes on.
    migraphx_ext_finish_none = 0,
    // The token is an end token or a stop token.
    migraphx_ext_finish_stop = 1,
    migraphx_ext_finish_max_new_tokens = 2,
    migraphx_ext_finish_context_full = 3,
} migraphx_ext_finish;

// A language model with the caches of its sequences. One thread at a time may use it.
typedef struct migraphx_ext_generator migraphx_ext_generator;

// How the tokens of one answer are chosen, and when it ends.
typedef struct migraphx_ext_request migraphx_ext_request;

// The choices for `migraphx_ext_program_run`. Any number of runs may use them at once.
typedef struct migraphx_ext_run_options migraphx_ext_run_options;

// A model that is ready to run, at any size that it leaves open. Any number of threads may run one.
typedef struct migraphx_ext_session migraphx_ext_session;

// How to open a session.
typedef struct migraphx_ext_session_options migraphx_ext_session_options;

// A list of strings, which the caller owns. A function that gives one string gives a list of one.
typedef struct migraphx_ext_strings migraphx_ext_strings;

// What `migraphx_ext_program_verify` found.
typedef struct migraphx_ext_verification migraphx_ext_verification;

typedef migraphx_ext_request *migraphx_ext_request_t;

typedef migraphx_ext_generator *migraphx_ext_generator_t;

typedef migraphx_ext_session_options *migraphx_ext_session_options_t;

typedef migraphx_ext_strings *migraphx_ext_strings_t;

typedef migraphx_ext_run_options *migraphx_ext_run_options_t;

// A new token. Its pointers are borrowed until the generator's next step.
typedef struct {
    uint64_t sequence;
    uint32_t id;
    migraphx_ext_finish finish;
    // The UTF-8 text that it completes, with a zero after its `text_size` bytes. It is empty in the middle of a
    // character, for a token that stops the answer, and for a model with no tokenizer.
    const char *text;
    size_t text_size;
    // None, unless the request keeps them.
    const float *logits;
    size_t logits_size;
} migraphx_ext_token;

// `level` is 1 for an error, 2 a warning, 3 information, 4 debugging and 5 tracing. `message` is borrowed for
// the call, which may come from any thread.
typedef void (*migraphx_ext_log_callback_t)(int level, const char *message, void *data);

// `done` of the `total` steps of `stage` are done. It is called on the thread that compiles, and must not use
// the program. False cancels: compiling fails, and can be tried again.
typedef bool (*migraphx_ext_progress_callback_t)(const char *stage, size_t done, size_t total, void *data);

// Gives whether the run should stop. It is called on the thread that started the run.
typedef bool (*migraphx_ext_poll_callback_t)(void *data);

typedef migraphx_ext_session *migraphx_ext_session_t;

typedef migraphx_ext_verification *migraphx_ext_verification_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's latest failure, or an empty string. It is valid until the thread's next failure.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_last_error(const char **out);

// The loaded library's version: the four parts of `version.h`, joined by dots. The string is static.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_version(const char **out);

// Adds a folder of Python packages, such as an entry of `sys.path`, to those in which a GPU's compiler is looked for.
// The `migraphx` package does this when it is imported.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_add_package_folder(const char *folder);

// The names that the model gives its results, in order, with their shapes. The caller owns the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_named_output_shapes(migraphx_program_parameter_shapes_t *out,
                                                             const_migraphx_program_t program);

// As `migraphx_module_add_instruction_with_mod_args`, with debug symbols, and in front of `before` unless
// that is NULL.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_module_insert_instruction(migraphx_instruction_t *out,
                                                       migraphx_module_t module,
                                                       migraphx_operation_t op,
                                                       migraphx_instructions_t args,
                                                       migraphx_modules_t module_refs,
                                                       const_migraphx_instruction_t before,
                                                       const char *const *symbols,
                                                       size_t symbols_size);

// Whether there is a macro called `name`.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_is_macro(bool *out, const char *name);

// Adds the instructions that the macro `name` stands for, and gives its results. `options` is a JSON object, as
// for `migraphx_operation_create`. A name that is no macro's is an operator's. The rest is as for
// `migraphx_ext_module_insert_instruction`, and all that is added gets the debug symbols.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_module_insert_macro(migraphx_instructions_t *out,
                                                 migraphx_module_t module,
                                                 const char *name,
                                                 const char *options,
                                                 migraphx_instructions_t args,
                                                 migraphx_modules_t module_refs,
                                                 const_migraphx_instruction_t before,
                                                 const char *const *symbols,
                                                 size_t symbols_size);

// Adds a copy of the host argument `values`, with debug symbols.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_module_add_literal(migraphx_instruction_t *out,
                                                migraphx_module_t module,
                                                const_migraphx_argument_t values,
                                                const char *const *symbols,
                                                size_t symbols_size);

// As `migraphx_module_add_parameter`, with debug symbols.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_module_add_parameter(migraphx_instruction_t *out,
                                                  migraphx_module_t module,
                                                  const char *name,
                                                  const_migraphx_shape_t shape,
                                                  const char *const *symbols,
                                                  size_t symbols_size);

// As `migraphx_module_add_return`, with debug symbols. With `replace`, a return that is there takes these
// results and gains the symbols.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_module_add_return(migraphx_instruction_t *out,
                                               migraphx_module_t module,
                                               migraphx_instructions_t args,
                                               bool replace,
                                               const char *const *symbols,
                                               size_t symbols_size);

// A copy of a host argument in device memory, or with `pinned` in host memory that the device can reach.
// The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_to_gpu(migraphx_argument_t *out,
                                             const_migraphx_argument_t argument,
                                             bool pinned);

// Waits for the device, and gives a host copy of an argument in its memory. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_from_gpu(migraphx_argument_t *out,
                                               const_migraphx_argument_t argument);

// Where the library put an argument: DLPack's device type (1 for the host, 2 for CUDA, 10 for ROCm), and the number of
// the device. Memory that the caller has wrapped counts as the host's.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_get_device(int32_t *out_type,
                                                 size_t *out_number,
                                                 const_migraphx_argument_t argument);

// Waits for all the work on the device, on any stream.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_gpu_sync(void);

// As `migraphx_ext_gpu_sync`, on the device that the program is compiled for. On a host target it does nothing.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_gpu_sync(const_migraphx_program_t program);

// Whether `stream`, of the program's device, is being captured. On a host target it is not.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_is_capturing(bool *out,
                                                  const_migraphx_program_t program,
                                                  void *stream);

// Makes later work on `stream` wait for the work that is on `producer` now. Both are of the program's device, and
// NULL is its default stream. On a host target it does nothing.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_stream_wait(const_migraphx_program_t program,
                                                 void *stream,
                                                 void *producer);

// The likeliest token each time, until the model ends its text or the context is full.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_request_create(migraphx_ext_request_t *out);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_request_destroy(migraphx_ext_request_t request);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_max_new_tokens(migraphx_ext_request_t request,
                                                        size_t count);

// A temperature of 0 takes the likeliest token. With any other, a token is drawn from the `top_k` likeliest (0 for
// all), and of those from the likeliest that together have the probability `top_p` (1 for all).
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_sampling(migraphx_ext_request_t request,
                                                  float temperature,
                                                  size_t top_k,
                                                  float top_p);

// Divides the positive logits of tokens that are in the text already, and multiplies their negative ones.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_repetition_penalty(migraphx_ext_request_t request,
                                                            float penalty);

// The same seed and text give the same draws. Without one, each answer has another.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_seed(migraphx_ext_request_t request,
                                              uint64_t seed);

// Tokens that end the answer: besides the model's own end tokens, or with `ignore_end_tokens` in their place.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_stop_tokens(migraphx_ext_request_t request,
                                                     const uint32_t *tokens,
                                                     size_t count,
                                                     bool ignore_end_tokens);

// Whether each token comes with the logits that it was chosen from. On a GPU that slows each step.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_request_set_keep_logits(migraphx_ext_request_t request,
                                                     bool value);

// Reads and compiles the model in the folder `name`, or the ONNX decoder `name` with the other files of its folder.
// NULL `options` are the defaults. The caller owns the generator.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_open(migraphx_ext_generator_t *out,
                                            const char *name,
                                            migraphx_ext_session_options_t options);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_generator_destroy(migraphx_ext_generator_t generator);

// The compiled step, which shares the generator's weights. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_get_program(migraphx_program_t *out,
                                                   migraphx_ext_generator_t generator);

// The most tokens that a sequence can have.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_get_context(size_t *out,
                                                   migraphx_ext_generator_t generator);

// The tokens with which the model ends its text. They are borrowed until the next call on the generator.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_get_end_tokens(const uint32_t **out,
                                                      size_t *out_size,
                                                      migraphx_ext_generator_t generator);

// The tokens of the UTF-8 `content`, with any that the tokenizer puts around a whole text. They are borrowed until the
// next call on the generator has returned.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_encode(const uint32_t **out,
                                              size_t *out_size,
                                              migraphx_ext_generator_t generator,
                                              const char *content);

// The text of `tokens` without the special ones, as a list of one string. The caller owns the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_decode(migraphx_ext_strings_t *out,
                                              migraphx_ext_generator_t generator,
                                              const uint32_t *tokens,
                                              size_t count);

// Adds an empty sequence, and gives its number. No number is given twice.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_add_sequence(uint64_t *out,
                                                    migraphx_ext_generator_t generator);

// Ends the sequence, and leaves its cache to the next that is added.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_remove_sequence(migraphx_ext_generator_t generator,
                                                       uint64_t sequence);

// The sequence's prompt, and the tokens that have been generated since. They are borrowed until the next call on the
// generator has returned.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_get_sequence_tokens(const uint32_t **out,
                                                           size_t *out_size,
                                                           migraphx_ext_generator_t generator,
                                                           uint64_t sequence);

// Gives the sequence what the model needs besides its tokens, in host memory and with a batch of 1, and empties its
// cache. If an encoder lies beside the decoder, these are that one's inputs, and it runs now. `options` may be NULL.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_set_inputs(migraphx_ext_generator_t generator,
                                                  uint64_t sequence,
                                                  const_migraphx_program_parameters_t inputs,
                                                  migraphx_ext_run_options_t options);

// Makes the sequence the text `tokens`, which the next steps continue. The tokens with which it began already are not
// read again. A NULL `request` is the default. After an error the sequence is as it was.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_start(migraphx_ext_generator_t generator,
                                             uint64_t sequence,
                                             const uint32_t *tokens,
                                             size_t count,
                                             migraphx_ext_request_t request);

// Adds a message of `role`, such as "system", to the sequence's conversation.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_add_message(migraphx_ext_generator_t generator,
                                                   uint64_t sequence,
                                                   const char *role,
                                                   const char *content);

// Adds a message of the user's to the sequence's conversation, and starts the answer, which becomes a message too. A
// NULL `request` is the default. After an error the conversation is as it was.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_say(migraphx_ext_generator_t generator,
                                           uint64_t sequence,
                                           const char *content,
                                           migraphx_ext_request_t request);

// Ends the sequence's answer. It keeps the tokens that it has.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_stop(migraphx_ext_generator_t generator,
                                            uint64_t sequence);

// Gives the running sequences their next tokens, and says how many there are: 0 only if no sequence is running.
// `options` may be NULL; when they cancel the step, nothing is lost, and the next step goes on from there.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_step(size_t *out,
                                            migraphx_ext_generator_t generator,
                                            migraphx_ext_run_options_t options);

// One of the last step's tokens.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_generator_get_token(migraphx_ext_token *out,
                                                 migraphx_ext_generator_t generator,
                                                 size_t idx);

// Sends the log, and the message of every failed call, to `callback` in place of standard error. NULL
// restores that. A call that another thread has begun may still reach the former callback.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_set_log_callback(migraphx_ext_log_callback_t callback,
                                              void *data);

// Logs only levels up to `level`, from 0 to 5; 0 also silences failed calls. This overrides
// `MIGRAPHX_LOG_LEVEL`. By default a callback gets levels up to 3, and standard error up to 2.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_set_log_level(int level);

// NULL removes the callback.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_compile_options_set_progress_callback(migraphx_compile_options_t options,
                                                                   migraphx_ext_progress_callback_t callback,
                                                                   void *data);

// How many threads a "cpu" program uses, up to 256. The default, 0, is `MIGRAPHX_CPU_THREADS` or one for each core.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_compile_options_set_threads(migraphx_compile_options_t options,
                                                         size_t threads);

// The number of the device that a "gpu" program uses, in place of the one that is current when it is compiled.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_compile_options_set_device(migraphx_compile_options_t options,
                                                        size_t device);

// The same as `migraphx_onnx_options_set_dim_param`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_onnx_options_set_dim_param(migraphx_onnx_options_t options,
                                                        const char *name,
                                                        const_migraphx_dynamic_dimension_t dimension);

// On, a node of an unknown operator becomes a placeholder, which can be printed but not compiled.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_onnx_options_set_skip_unknown_operators(migraphx_onnx_options_t options,
                                                                     bool value);

// On, a node that cannot be read first logs the instructions made before it, as an error.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_onnx_options_set_print_program_on_error(migraphx_onnx_options_t options,
                                                                     bool value);

// The name of the program's target; an empty list if it is not compiled.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_target(migraphx_ext_strings_t *out,
                                                const_migraphx_program_t program);

// The program in a `form`: "text" as it prints, "graphviz", or "python" or "cpp" source that builds it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_render(migraphx_ext_strings_t *out,
                                            const_migraphx_program_t program,
                                            const char *form);

// The bytes that `migraphx_save` would write.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_save_buffer(migraphx_ext_strings_t *out,
                                         const_migraphx_program_t program,
                                         migraphx_file_options_t options);

// As `migraphx_load`, from the file's bytes.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_load_buffer(migraphx_program_t *out,
                                         const void *data,
                                         size_t size,
                                         migraphx_file_options_t options);

// Whether the program's arguments and results are in device memory: it is compiled for "gpu" without offload copy.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_takes_device_memory(bool *out,
                                                         const_migraphx_program_t program);

// The name of each dimension of the input or output `name`. It is empty for one that the model fixes or does not name.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_dimension_names(migraphx_ext_strings_t *out,
                                                         const_migraphx_program_t program,
                                                         const char *name);

// The notes of the ONNX model that the program was parsed from: its producer's name, its graph's name, its domain, its
// description, its graph's description and its version; then a key and a value for each of its own entries.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_metadata(migraphx_ext_strings_t *out,
                                                  const_migraphx_program_t program);

// Makes later quantizing leave a layer in float. It is named by its node, its output tensor, its operator or a pattern
// of nodes with `*` and `?`, so the model must have been parsed with debug symbols.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_keep_in_float(migraphx_program_t prog,
                                           const char *layer);

// Stores the constant right factor of each matrix product in four bits.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_quantize_int4_weights(migraphx_program_t prog);

// Makes the fp8 parameters and results floats, which the program converts itself.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_autocast_fp8(migraphx_program_t prog);

// Lowers a program with debug symbols to the quickest mix of precisions on `target` whose error on the host `samples` is
// at most `max_error`. With no `precisions` it tries all: "fp32", "fp16", "bf16", "int8" and "fp8". `progress` may be
// NULL. The caller owns the result: the report as JSON, in the form that docs/quantization.md gives, and as a web page.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_quantize_auto(migraphx_ext_strings_t *out,
                                           migraphx_program_t prog,
                                           const_migraphx_target_t target,
                                           const const_migraphx_program_parameters_t *samples,
                                           size_t samples_size,
                                           double max_error,
                                           const char *const *precisions,
                                           size_t precisions_size,
                                           migraphx_ext_progress_callback_t progress,
                                           void *data);

// No stream, no callback, no filter and no time limit.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_run_options_create(migraphx_ext_run_options_t *out);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_run_options_destroy(migraphx_ext_run_options_t options);

// Makes the run queue its work as `migraphx_program_run_async` does. NULL is the default stream.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_set_stream(migraphx_ext_run_options_t options,
                                                    void *stream);

// Makes the run report as `migraphx_program_run_trace` does. It then waits for its stream before each report.
// A NULL `callback` turns that off.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_set_trace_callback(migraphx_ext_run_options_t options,
                                                            migraphx_trace_callback_t callback,
                                                            void *data);

// Adds the instructions of the operator `name`, such as "convolution", to those that are reported; also those of
// fused kernels that hold it. With no operator and no symbol added, all are. Only reported results are copied.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_add_operator(migraphx_ext_run_options_t options,
                                                      const char *name);

// Adds the instructions that have the debug symbol `symbol` to those that are reported.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_add_symbol(migraphx_ext_run_options_t options,
                                                    const char *symbol);

// On, a host argument with other strides than its parameter's is copied, rather than refused.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_set_any_strides(migraphx_ext_run_options_t options,
                                                         bool value);

// Makes every run that uses these options fail, now and later. Any thread may call it while they run. A run stops
// between kernels on the host, and on a GPU between loop iterations and wherever it waits. The program can be run again.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_cancel(migraphx_ext_run_options_t options);

// Cancels each run once it has taken `seconds`. Infinity is no limit.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_set_timeout(migraphx_ext_run_options_t options,
                                                     double seconds);

// Asks `callback` every tenth of a second, and cancels the run if it gives true. NULL turns that off.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_run_options_set_poll_callback(migraphx_ext_run_options_t options,
                                                           migraphx_ext_poll_callback_t callback,
                                                           void *data);

// `migraphx_program_run`, with what `options` add.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_run(migraphx_arguments_t *out,
                                         migraphx_program_t program,
                                         migraphx_program_parameters_t params,
                                         migraphx_ext_run_options_t options);

// The instruction's debug symbols, sorted.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_trace_info_get_symbols(migraphx_ext_strings_t *out,
                                                    const_migraphx_trace_info_t trace_info);

// The name of the module in which the instruction's index counts.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_trace_info_get_module(migraphx_ext_strings_t *out,
                                                   const_migraphx_trace_info_t trace_info);

// The GPU if there is one and else "cpu", in the model's own precision.
MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_session_options_create(migraphx_ext_session_options_t *out);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_options_destroy(migraphx_ext_session_options_t options);

// "ref", "cpu" or "gpu".
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_options_set_target(migraphx_ext_session_options_t options,
                                                        const char *name);

// "fp32", "fp16", "bf16", or "int8" or "fp8" with scales that each run finds. Inputs and results keep their types.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_options_set_precision(migraphx_ext_session_options_t options,
                                                           const char *name);

// The number of the GPU. Unless a target is set, this chooses "gpu".
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_options_set_device(migraphx_ext_session_options_t options,
                                                        size_t device);

// As `migraphx_ext_compile_options_set_threads`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_options_set_threads(migraphx_ext_session_options_t options,
                                                         size_t threads);

// Reads and compiles a saved program if `name` ends in .mxr or .json, a TensorFlow graph if in .pb, and else an ONNX
// model. NULL `options` are the defaults. The caller owns the session.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_open(migraphx_ext_session_t *out,
                                          const char *name,
                                          migraphx_ext_session_options_t options);

// As `migraphx_ext_session_open`, from the bytes of an ONNX model or of a program saved in MessagePack.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_open_buffer(migraphx_ext_session_t *out,
                                                 const void *data,
                                                 size_t size,
                                                 migraphx_ext_session_options_t options);

// The program that `migraphx_ext_session_open` reads, before it is compiled. It can be saved, and opened on another
// machine. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_read(migraphx_program_t *out,
                                          const char *name);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_session_destroy(migraphx_ext_session_t session);

// The compiled program, which shares the session's weights. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_get_program(migraphx_program_t *out,
                                                 migraphx_ext_session_t session);

// The names and shapes of the inputs, as declared. The caller owns the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_get_inputs(migraphx_program_parameter_shapes_t *out,
                                                migraphx_ext_session_t session);

// The names and shapes of the results, in order. If the model names none, they are "output_0" and so on. The caller
// owns the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_get_outputs(migraphx_program_parameter_shapes_t *out,
                                                 migraphx_ext_session_t session);

// Gives the results by name, for `migraphx_ext_program_parameters_get`. The `inputs` may have any strides; a name that
// is not an input is an error. If the session runs on a GPU and an input is in its memory, so are the results; work
// that writes such an input must have finished. `options` may be NULL; of them, only what cancels a run counts. The
// caller owns the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_session_run(migraphx_program_parameters_t *out,
                                         migraphx_ext_session_t session,
                                         const_migraphx_program_parameters_t inputs,
                                         migraphx_ext_run_options_t options);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_strings_destroy(migraphx_ext_strings_t strings);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_strings_size(size_t *out, migraphx_ext_strings_t strings);

// The string is borrowed from the list. A terminator follows its `out_size` bytes, which may hold zeros too.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_strings_get(const char **out,
                                         size_t *out_size,
                                         migraphx_ext_strings_t strings,
                                         size_t idx);

// Both bounds are included. `SIZE_MAX` is no bound.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_dynamic_dimension_get_range(size_t *out_min,
                                                         size_t *out_max,
                                                         const_migraphx_dynamic_dimension_t dimension);

// The array is borrowed from the dimension.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_dynamic_dimension_get_optimals(const size_t **out,
                                                            size_t *out_size,
                                                            const_migraphx_dynamic_dimension_t dimension);

// The members of a tuple; none for any other shape. The caller owns the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_shape_get_members(migraphx_shapes_t *out,
                                               const_migraphx_shape_t shape);

// The members of a tuple, which share its memory; none for any other argument. The caller owns the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_get_members(migraphx_arguments_t *out,
                                                  const_migraphx_argument_t argument);

// The list's argument at `idx` with a lifetime of its own, and the address of the buffer that the two share. The
// caller owns it. This one call serves bindings for other languages, in which each call is slow.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_arguments_share(migraphx_argument_t *out,
                                             char **out_buffer,
                                             migraphx_arguments_t arguments,
                                             size_t idx);

// A host argument of any type from its elements in row-major order, each cast to that type. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_from_doubles(migraphx_argument_t *out,
                                                   const_migraphx_shape_t shape,
                                                   const double *values,
                                                   size_t size);

// Writes the elements of a host argument of any type in row-major order. `size` must be their number.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_argument_to_doubles(double *out,
                                                 const_migraphx_argument_t argument,
                                                 size_t size);

// The argument called `name`, which shares its buffer with the map's. The caller owns it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_parameters_get(migraphx_argument_t *out,
                                                    const_migraphx_program_parameters_t program_parameters,
                                                    const char *name);

// The expression with the ranges of its variables, as `migraphx_dynamic_dimension_create_symbolic` reads it; no
// string for a plain range. The caller owns the result.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_dynamic_dimension_get_expression(migraphx_ext_strings_t *out,
                                                              const_migraphx_dynamic_dimension_t dimension);

// Runs `source`, which is not compiled, as on "ref", and `candidate`, which was compiled from a copy of it, once
// each on the host arguments `params`, and compares every layer. Both need debug symbols. A negative
// `rms_tolerance` means the default for the candidate's types. A mismatch is no error: ask the result.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_verify(migraphx_ext_verification_t *out,
                                            const_migraphx_program_t source,
                                            const_migraphx_program_t candidate,
                                            migraphx_program_parameters_t params,
                                            double rms_tolerance);

MIGRAPHX_C_EXPORT migraphx_status migraphx_ext_verification_destroy(migraphx_ext_verification_t verification);

// Whether some layer was compared, and every layer and result is within the tolerance.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_verification_passed(bool *out,
                                                 migraphx_ext_verification_t verification);

// Each layer's figures and the layer at fault, in the form that docs/debugging.md gives.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_verification_get_json(migraphx_ext_strings_t *out,
                                                   migraphx_ext_verification_t verification);

// Writes the same as one self-contained web page.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_verification_write_html(migraphx_ext_verification_t verification,
                                                     const char *filename);

// The instructions of the module of that name, in order. The entry module is "main". The caller owns this
// result and those of the `migraphx_ext_instruction_get` functions.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_instructions(migraphx_instructions_t *out,
                                                      const_migraphx_program_t program,
                                                      const char *module);

// The instructions of the module of that name, one to a line.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_program_get_module_text(migraphx_ext_strings_t *out,
                                                     const_migraphx_program_t program,
                                                     const char *module);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instructions_size(size_t *out,
                                               migraphx_instructions_t instructions);

// The result is borrowed from the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instructions_get(const_migraphx_instruction_t *out,
                                              migraphx_instructions_t instructions,
                                              size_t idx);

// A number that no other instruction of its program has.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_id(size_t *out,
                                                const_migraphx_instruction_t instruction);

// The operator, which may be `@param`, `@literal` or `@return`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_operation(migraphx_operation_t *out,
                                                       const_migraphx_program_t program,
                                                       const_migraphx_instruction_t instruction);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_shape(migraphx_shape_t *out,
                                                   const_migraphx_program_t program,
                                                   const_migraphx_instruction_t instruction);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_inputs(migraphx_instructions_t *out,
                                                    const_migraphx_program_t program,
                                                    const_migraphx_instruction_t instruction);

// The instructions that read this one, each once.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_users(migraphx_instructions_t *out,
                                                   const_migraphx_program_t program,
                                                   const_migraphx_instruction_t instruction);

// The names of the modules that it runs.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_modules(migraphx_ext_strings_t *out,
                                                     const_migraphx_program_t program,
                                                     const_migraphx_instruction_t instruction);

// Its debug symbols, sorted.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_debug_symbols(migraphx_ext_strings_t *out,
                                                           const_migraphx_program_t program,
                                                           const_migraphx_instruction_t instruction);

// A host copy of the values of a `@literal`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_instruction_get_literal(migraphx_argument_t *out,
                                                     const_migraphx_program_t program,
                                                     const_migraphx_instruction_t instruction);

// All the attributes, defaults included, as a JSON object.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_ext_operation_get_attributes(migraphx_ext_strings_t *out,
                                                      const_migraphx_operation_t operation);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MIGRAPHX_GUARD_C_API_MIGRAPHX_EXT_H */
