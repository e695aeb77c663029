/* Generated from src/capi by cbindgen. Do not edit. */

#ifndef MIGRAPHX_GUARD_C_API_MIGRAPHX_H
#define MIGRAPHX_GUARD_C_API_MIGRAPHX_H

/* Every function returns a status. On failure it leaves its result untouched and writes the cause to
 * standard error. A first parameter that points to a handle or a value receives the result.
 *
 * The caller owns what a create function gives, and frees it with the handle's destroy function, which
 * accepts NULL. A borrowed result is valid until its parent is destroyed or assigned to, and is never
 * destroyed. An assign_to function overwrites the live handle `output` with a copy of `input`. */

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include <migraphx/api/export.h>
#include <migraphx/config.h>

/* Calls m(name, C++ type) for each element type. */
#define MIGRAPHX_SHAPE_VISIT_TYPES(m) \
    m(bool_type, bool) \
    m(half_type, half) \
    m(float_type, float) \
    m(double_type, double) \
    m(uint8_type, uint8_t) \
    m(int8_type, int8_t) \
    m(uint16_type, uint16_t) \
    m(int16_type, int16_t) \
    m(int32_type, int32_t) \
    m(int64_type, int64_t) \
    m(uint32_type, uint32_t) \
    m(uint64_type, uint64_t) \
    m(fp8e4m3fnuz_type, migraphx::fp8::fp8e4m3fnuz) \
    m(fp8e4m3fn_type, migraphx::fp8::fp8e4m3fn) \
    m(fp8e5m2_type, migraphx::fp8::fp8e5m2) \
    m(bf16_type, bf16) \
    m(fp8e5m2fnuz_type, migraphx::fp8::fp8e5m2fnuz)

// What every function returns.
typedef enum {
    migraphx_status_success = 0,
    // A pointer is NULL, or a value is not one that the parameter can have.
    migraphx_status_bad_param = 1,
    // Reserved: an unknown target name gives `migraphx_status_unknown_error`.
    migraphx_status_unknown_target = 3,
    // Any other failure.
    migraphx_status_unknown_error = 4,
} migraphx_status;

// The type of a tensor's elements.
typedef enum {
    migraphx_shape_tuple_type = 0,
    migraphx_shape_fp4x2_type = 1,
    migraphx_shape_bool_type = 2,
    migraphx_shape_half_type = 3,
    migraphx_shape_float_type = 4,
    migraphx_shape_double_type = 5,
    migraphx_shape_uint8_type = 6,
    migraphx_shape_int8_type = 7,
    migraphx_shape_uint16_type = 8,
    migraphx_shape_int16_type = 9,
    migraphx_shape_int32_type = 10,
    migraphx_shape_int64_type = 11,
    migraphx_shape_uint32_type = 12,
    migraphx_shape_uint64_type = 13,
    migraphx_shape_fp8e4m3fnuz_type = 14,
    migraphx_shape_fp8e4m3fn_type = 15,
    migraphx_shape_fp8e5m2_type = 16,
    migraphx_shape_bf16_type = 17,
    migraphx_shape_fp8e5m2fnuz_type = 18,
} migraphx_shape_datatype_t;

// How much time a compile may spend for a quicker program.
typedef enum {
    // Nothing is tuned, and only the kernels that run are built.
    migraphx_compile_mode_eager = 0,
    migraphx_compile_mode_balanced = 50,
    // As `migraphx_compile_options_set_exhaustive_tune_flag`.
    migraphx_compile_mode_max = 100,
} migraphx_compile_mode;

// A shape and a buffer. Copies share the buffer.
typedef struct migraphx_argument migraphx_argument;

// The results of a run.
typedef struct migraphx_arguments migraphx_arguments;

// The options of a compile.
typedef struct migraphx_compile_options migraphx_compile_options;

// The queue that a compiled program, or a custom operator in it, works on.
typedef struct migraphx_context migraphx_context;

// An inclusive range of sizes, with those worth optimising for.
typedef struct migraphx_dynamic_dimension migraphx_dynamic_dimension;

// A list of dynamic dimensions.
typedef struct migraphx_dynamic_dimensions migraphx_dynamic_dimensions;

// An operator that is being described, before it is registered.
typedef struct migraphx_experimental_custom_op migraphx_experimental_custom_op;

// How a program's file is encoded.
typedef struct migraphx_file_options migraphx_file_options;

// Names an instruction of one program, until that is compiled, quantized, assigned to or destroyed. After
// that, using it gives `migraphx_status_bad_param`. Destroying it leaves the program alone.
typedef struct migraphx_instruction migraphx_instruction;

// A list of instructions.
typedef struct migraphx_instructions migraphx_instructions;

// A list of instructions with a name. It lives as long as its program.
typedef struct migraphx_module migraphx_module;

// A list of references to modules.
typedef struct migraphx_modules migraphx_modules;

// How to read an ONNX model.
typedef struct migraphx_onnx_options migraphx_onnx_options;

// An operator with all its attributes.
typedef struct migraphx_operation migraphx_operation;

// A set of sizes worth optimising for.
typedef struct migraphx_optimals migraphx_optimals;

// A model, compiled or not. Any number of threads may run one at once, while none changes it.
typedef struct migraphx_program migraphx_program;

// The names and shapes of a program's parameters: output buffers first, then the inputs as declared.
typedef struct migraphx_program_parameter_shapes migraphx_program_parameter_shapes;

// The arguments of a run, by parameter name.
typedef struct migraphx_program_parameters migraphx_program_parameters;

// The calibration samples for `migraphx_quantize_fp8`.
typedef struct migraphx_quantize_fp8_options migraphx_quantize_fp8_options;

// The calibration samples and the operators for `migraphx_quantize_int8`.
typedef struct migraphx_quantize_int8_options migraphx_quantize_int8_options;

// The operators to quantize. An empty list, like one that holds "all", means all of them.
typedef struct migraphx_quantize_op_names migraphx_quantize_op_names;

// An element type with lengths and strides, or with dynamic dimensions.
typedef struct migraphx_shape migraphx_shape;

// A list of shapes.
typedef struct migraphx_shapes migraphx_shapes;

// The ranges of the variables of an expression, by name.
typedef struct migraphx_symbol_bounds migraphx_symbol_bounds;

// What a program is compiled for.
typedef struct migraphx_target migraphx_target;

// How to read a frozen TensorFlow graph.
typedef struct migraphx_tf_options migraphx_tf_options;

// One instruction that a traced run has carried out.
typedef struct migraphx_trace_info migraphx_trace_info;

typedef migraphx_target *migraphx_target_t;

typedef const migraphx_target *const_migraphx_target_t;

typedef migraphx_compile_options *migraphx_compile_options_t;

typedef const migraphx_compile_options *const_migraphx_compile_options_t;

typedef migraphx_program *migraphx_program_t;

typedef migraphx_experimental_custom_op *migraphx_experimental_custom_op_t;

typedef const migraphx_experimental_custom_op *const_migraphx_experimental_custom_op_t;

// Makes a copy of the application's object.
typedef migraphx_status (*migraphx_experimental_custom_op_copy)(void **out, void *input);

// Frees one copy of the application's object.
typedef migraphx_status (*migraphx_experimental_custom_op_delete)(void *input);

typedef migraphx_argument *migraphx_argument_t;

typedef migraphx_context *migraphx_context_t;

typedef migraphx_shape *migraphx_shape_t;

typedef migraphx_arguments *migraphx_arguments_t;

// Fills the live handle `out` with `migraphx_argument_assign_to`, usually from the last input, which the graph
// made with `migraphx_module_add_allocation`. It may be called from every thread that runs the program.
//
// The handles passed to this and the next callbacks are borrowed for the call. To fail, a callback returns
// any status but success, and may write a terminated message to `exception_msg`.
typedef migraphx_status (*migraphx_experimental_custom_op_compute)(migraphx_argument_t out,
                                                                   void *obj,
                                                                   char *exception_msg,
                                                                   size_t exception_msg_size,
                                                                   migraphx_context_t ctx,
                                                                   migraphx_shape_t output,
                                                                   migraphx_arguments_t inputs);

typedef migraphx_shapes *migraphx_shapes_t;

// Fills the live handle `out` with `migraphx_shape_assign_to`. It may be called any number of times.
typedef migraphx_status (*migraphx_experimental_custom_op_compute_shape)(migraphx_shape_t out,
                                                                         void *obj,
                                                                         char *exception_msg,
                                                                         size_t exception_msg_size,
                                                                         migraphx_shapes_t inputs);

// Writes the indices of the inputs that the result may alias, and their count. On entry `*out_size` is the
// room in `out`.
typedef migraphx_status (*migraphx_experimental_custom_op_output_alias)(size_t *out,
                                                                        size_t *out_size,
                                                                        void *obj,
                                                                        char *exception_msg,
                                                                        size_t exception_msg_size,
                                                                        migraphx_shapes_t inputs);

// True: on "gpu" the operator takes and gives device memory, and queues its work on the context's queue.
// False: its inputs and its result are copied through the host. Host targets do not ask.
typedef migraphx_status (*migraphx_experimental_custom_op_runs_on_offload_target)(bool *out,
                                                                                  void *obj,
                                                                                  char *exception_msg,
                                                                                  size_t exception_msg_size);

typedef migraphx_file_options *migraphx_file_options_t;

typedef const migraphx_file_options *const_migraphx_file_options_t;

typedef const migraphx_argument *const_migraphx_argument_t;

typedef const migraphx_program *const_migraphx_program_t;

typedef migraphx_onnx_options *migraphx_onnx_options_t;

typedef const migraphx_onnx_options *const_migraphx_onnx_options_t;

typedef migraphx_dynamic_dimensions *migraphx_dynamic_dimensions_t;

typedef const migraphx_dynamic_dimension *const_migraphx_dynamic_dimension_t;

typedef migraphx_program_parameter_shapes *migraphx_program_parameter_shapes_t;

typedef migraphx_instruction *migraphx_instruction_t;

typedef migraphx_module *migraphx_module_t;

typedef migraphx_operation *migraphx_operation_t;

typedef migraphx_instructions *migraphx_instructions_t;

typedef migraphx_modules *migraphx_modules_t;

typedef const migraphx_shape *const_migraphx_shape_t;

typedef const migraphx_context *const_migraphx_context_t;

typedef const migraphx_instruction *const_migraphx_instruction_t;

typedef const migraphx_instructions *const_migraphx_instructions_t;

typedef const migraphx_module *const_migraphx_module_t;

typedef const migraphx_modules *const_migraphx_modules_t;

typedef const migraphx_operation *const_migraphx_operation_t;

typedef migraphx_quantize_op_names *migraphx_quantize_op_names_t;

typedef const migraphx_quantize_op_names *const_migraphx_quantize_op_names_t;

typedef migraphx_quantize_int8_options *migraphx_quantize_int8_options_t;

typedef const migraphx_quantize_int8_options *const_migraphx_quantize_int8_options_t;

typedef migraphx_program_parameters *migraphx_program_parameters_t;

typedef migraphx_quantize_fp8_options *migraphx_quantize_fp8_options_t;

typedef const migraphx_quantize_fp8_options *const_migraphx_quantize_fp8_options_t;

typedef migraphx_tf_options *migraphx_tf_options_t;

typedef const migraphx_tf_options *const_migraphx_tf_options_t;

typedef migraphx_trace_info *migraphx_trace_info_t;

typedef const migraphx_trace_info *const_migraphx_trace_info_t;

// `info` is borrowed for the call. Any status but success stops the run, which returns it.
typedef migraphx_status (*migraphx_trace_callback_t)(migraphx_trace_info_t info, void *data);

typedef const migraphx_arguments *const_migraphx_arguments_t;

typedef migraphx_optimals *migraphx_optimals_t;

typedef const migraphx_optimals *const_migraphx_optimals_t;

typedef migraphx_dynamic_dimension *migraphx_dynamic_dimension_t;

typedef migraphx_symbol_bounds *migraphx_symbol_bounds_t;

typedef const migraphx_symbol_bounds *const_migraphx_symbol_bounds_t;

typedef const migraphx_dynamic_dimensions *const_migraphx_dynamic_dimensions_t;

typedef const migraphx_program_parameter_shapes *const_migraphx_program_parameter_shapes_t;

typedef const migraphx_program_parameters *const_migraphx_program_parameters_t;

typedef const migraphx_shapes *const_migraphx_shapes_t;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

MIGRAPHX_C_EXPORT migraphx_status migraphx_target_destroy(migraphx_target_t target);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_target_assign_to(migraphx_target_t output,
                                          const_migraphx_target_t input);

// The name is "ref", "cpu" or "gpu". No device is touched until a program is compiled.
MIGRAPHX_C_EXPORT migraphx_status migraphx_target_create(migraphx_target_t *target, const char *name);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_destroy(migraphx_compile_options_t compile_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_assign_to(migraphx_compile_options_t output,
                                                   const_migraphx_compile_options_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_create(migraphx_compile_options_t *compile_options);

// On, a gpu program takes and gives host memory. Off, the default, it takes device memory, and one more
// parameter, `main:#output_N`, for the buffer of each result.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_set_offload_copy(migraphx_compile_options_t compile_options,
                                                          bool value);

// On, the default, functions may be approximated a little less closely.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_set_fast_math(migraphx_compile_options_t compile_options,
                                                       bool value);

// On, the target may try more kernels. Off by default.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_set_exhaustive_tune_flag(migraphx_compile_options_t compile_options,
                                                                  bool value);

// `value` is a `migraphx_compile_mode`, by default balanced. Another counts as the nearest, and a negative one as max.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_set_compile_mode(migraphx_compile_options_t compile_options,
                                                          int8_t value);

// Compiles in place, once. After a failure the program can still be compiled.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_compile(migraphx_program_t program,
                                         migraphx_target_t target,
                                         migraphx_compile_options_t options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_destroy(migraphx_experimental_custom_op_t experimental_custom_op);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_assign_to(migraphx_experimental_custom_op_t output,
                                                          const_migraphx_experimental_custom_op_t input);

// Keeps a copy of `obj`, made with `c`. Every copy is freed with `d`, unless that is NULL. Messages name the
// operator by `obj_typename`, or if that is NULL by `name`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_create(migraphx_experimental_custom_op_t *experimental_custom_op,
                                                       void *obj,
                                                       migraphx_experimental_custom_op_copy c,
                                                       migraphx_experimental_custom_op_delete d,
                                                       const char *obj_typename,
                                                       const char *name);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_set_compute(migraphx_experimental_custom_op_t obj,
                                                            migraphx_experimental_custom_op_compute input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_set_compute_shape(migraphx_experimental_custom_op_t obj,
                                                                  migraphx_experimental_custom_op_compute_shape input);

// Without it, the operator may write to no input but an allocation.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_set_output_alias(migraphx_experimental_custom_op_t obj,
                                                                 migraphx_experimental_custom_op_output_alias input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_set_runs_on_offload_target(migraphx_experimental_custom_op_t obj,
                                                                           migraphx_experimental_custom_op_runs_on_offload_target input);

// Makes the name mean a copy of this operator for the rest of the process, even if it is that of a built-in
// one. The handle may then be destroyed. A saved program holds only the name.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_experimental_custom_op_register(migraphx_experimental_custom_op_t experimental_custom_op);

MIGRAPHX_C_EXPORT migraphx_status migraphx_file_options_destroy(migraphx_file_options_t file_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_file_options_assign_to(migraphx_file_options_t output,
                                                const_migraphx_file_options_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_file_options_create(migraphx_file_options_t *file_options);

// "msgpack", the default, or "json". Any other name fails when the options are used.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_file_options_set_file_format(migraphx_file_options_t file_options,
                                                      const char *format);

// The caller owns the program, which has its own copy of the weights. One that was saved compiled is ready to run.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_load(migraphx_program_t *out,
                              const char *name,
                              migraphx_file_options_t options);

// After a failure, any file of that name is as it was.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_save(migraphx_program_t p,
                              const char *name,
                              migraphx_file_options_t options);

// Saves the shape and the elements, which must be in host memory.
MIGRAPHX_C_EXPORT migraphx_status migraphx_argument_save(const_migraphx_argument_t a, const char *filename);

// The caller owns the result.
MIGRAPHX_C_EXPORT migraphx_status migraphx_argument_load(migraphx_argument_t *out, const char *filename);

// Writes the main module, without weights, as an ONNX file for viewers such as Netron. A name that is empty
// or cannot be written gives `migraphx_status_bad_param`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_write_netron_output(const_migraphx_program_t program,
                                                     const char *filename);

MIGRAPHX_C_EXPORT migraphx_status migraphx_onnx_options_destroy(migraphx_onnx_options_t onnx_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_assign_to(migraphx_onnx_options_t output,
                                                const_migraphx_onnx_options_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_onnx_options_create(migraphx_onnx_options_t *onnx_options);

// Fixes an input's dimensions. A name that is not an input is ignored.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_input_parameter_shape(migraphx_onnx_options_t onnx_options,
                                                                const char *name,
                                                                size_t *dims,
                                                                size_t dims_size);

// Gives each of an input's dimensions a range. A name that is not an input is ignored.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_dyn_input_parameter_shape(migraphx_onnx_options_t onnx_options,
                                                                    const char *name,
                                                                    migraphx_dynamic_dimensions_t dims);

// The size of the dimensions that the model leaves open. Unset, or set to 0, it is 1.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_default_dim_value(migraphx_onnx_options_t onnx_options,
                                                            size_t value);

// The range of the dimensions that the model leaves open. Parsing fails if a default size is set too.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_default_dyn_dim_value(migraphx_onnx_options_t onnx_options,
                                                                const_migraphx_dynamic_dimension_t dd);

// The range of every dimension that the model calls `name`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_dim_param(migraphx_onnx_options_t onnx_options,
                                                    const char *name,
                                                    const_migraphx_dynamic_dimension_t dd);

// The folder of external weights. Unset or empty, it is the model's, and a model in a buffer has none.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_external_data_path(migraphx_onnx_options_t onnx_options,
                                                             const char *external_data_path);

// On, instructions carry the names of the nodes that they come from. Off by default.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_use_debug_symbols(migraphx_onnx_options_t onnx_options,
                                                            bool value);

// The caller owns the program, which has its own copy of the weights.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_parse_onnx(migraphx_program_t *out,
                                    const char *name,
                                    migraphx_onnx_options_t options);

// The caller owns the program, which has its own copy of the weights.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_parse_onnx_buffer(migraphx_program_t *out,
                                           const void *data,
                                           size_t size,
                                           migraphx_onnx_options_t options);

// The number of ONNX operators that can be read.
MIGRAPHX_C_EXPORT migraphx_status migraphx_get_onnx_operators_size(size_t *out);

// The names are sorted. The string is static, and must not be written.
MIGRAPHX_C_EXPORT migraphx_status migraphx_get_onnx_operator_name_at_index(char **out, size_t index);

// The trip count of a Loop that has none. Unset, only its condition ends it.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_default_loop_iterations(migraphx_onnx_options_t onnx_options,
                                                                  int64_t value);

// The most iterations of a Loop whose trip count is not a constant. Unset, there is no limit.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_onnx_options_set_limit_loop_iterations(migraphx_onnx_options_t onnx_options,
                                                                int64_t value);

MIGRAPHX_C_EXPORT migraphx_status migraphx_program_destroy(migraphx_program_t program);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_assign_to(migraphx_program_t output,
                                           const_migraphx_program_t input);

// A program with no instructions.
MIGRAPHX_C_EXPORT migraphx_status migraphx_program_create(migraphx_program_t *program);

// The caller owns the result, which does not follow later changes to the program.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_get_parameter_shapes(migraphx_program_parameter_shapes_t *out,
                                                      migraphx_program_t program);

// The caller owns the result, which does not follow later changes to the program.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_get_output_shapes(migraphx_shapes_t *out,
                                                   migraphx_program_t program);

// Prints to standard output.
MIGRAPHX_C_EXPORT migraphx_status migraphx_program_print(const_migraphx_program_t program);

// Compares the printed text, so the values of literals with more than ten elements do not count.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_equal(bool *out,
                                       const_migraphx_program_t program,
                                       const_migraphx_program_t x);

// Puts every module in depth-first order from its results, inputs left to right.
MIGRAPHX_C_EXPORT migraphx_status migraphx_program_sort(migraphx_program_t program);

// Checks the operands and infers the shape at once. The instruction goes at the end, but before a return.
// The caller owns the reference to it, as with all the functions that add one.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_instruction(migraphx_instruction_t *out,
                                                migraphx_module_t module,
                                                migraphx_operation_t op,
                                                migraphx_instructions_t args);

// For operators that run modules, such as `if` and `loop`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_instruction_with_mod_args(migraphx_instruction_t *out,
                                                              migraphx_module_t module,
                                                              migraphx_operation_t op,
                                                              migraphx_instructions_t args,
                                                              migraphx_modules_t module_refs);

// Copies the shape's bytes from `buffer`. The literal goes at the front of the module.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_literal(migraphx_instruction_t *out,
                                            migraphx_module_t module,
                                            const_migraphx_shape_t shape,
                                            const char *buffer);

// The parameter goes at the front of the module. Its name must be new there.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_parameter(migraphx_instruction_t *out,
                                              migraphx_module_t module,
                                              const char *name,
                                              const_migraphx_shape_t shape);

// Sets the module's results. Without a return, its last instruction is its only result.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_return(migraphx_instruction_t *out,
                                           migraphx_module_t module,
                                           migraphx_instructions_t args);

// Adds the operator `allocate`: a buffer for a custom operator to write its result to.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_module_add_allocation(migraphx_instruction_t *out,
                                               migraphx_module_t module,
                                               const_migraphx_shape_t s);

// The result is borrowed from the program, which must be compiled.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_experimental_get_context(migraphx_context_t *out,
                                                          const_migraphx_program_t program);

// Waits for the work on the context's queue.
MIGRAPHX_C_EXPORT migraphx_status migraphx_context_finish(const_migraphx_context_t context);

// The vendor's stream, which stays the program's; NULL on a host target.
MIGRAPHX_C_EXPORT migraphx_status migraphx_context_get_queue(void **out, migraphx_context_t context);

MIGRAPHX_C_EXPORT migraphx_status migraphx_instruction_destroy(migraphx_instruction_t instruction);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_instruction_assign_to(migraphx_instruction_t output,
                                               const_migraphx_instruction_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_instructions_destroy(migraphx_instructions_t instructions);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_instructions_assign_to(migraphx_instructions_t output,
                                                const_migraphx_instructions_t input);

// Copies the references.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_instructions_create(migraphx_instructions_t *instructions,
                                             const const_migraphx_instruction_t *ptr,
                                             size_t size);

// The result is borrowed from the program.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_get_main_module(migraphx_module_t *out,
                                                 migraphx_program_t program);

// Adds an empty module, unless there is one of that name. The result is borrowed from the program.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_create_module(migraphx_module_t *out,
                                               migraphx_program_t program,
                                               const char *name);

// A module of no program, which is never freed. An instruction that runs it takes a copy, so it must read
// and run nothing outside itself. Prefer `migraphx_program_create_module`.
MIGRAPHX_C_EXPORT migraphx_status migraphx_module_create(migraphx_module_t *module, char *name);

// Prints the instructions and an empty line to standard output.
MIGRAPHX_C_EXPORT migraphx_status migraphx_module_print(const_migraphx_module_t module);

MIGRAPHX_C_EXPORT migraphx_status migraphx_modules_destroy(migraphx_modules_t modules);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_modules_assign_to(migraphx_modules_t output,
                                           const_migraphx_modules_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_modules_create(migraphx_modules_t *modules,
                                        migraphx_module_t *ptr,
                                        size_t size);

MIGRAPHX_C_EXPORT migraphx_status migraphx_operation_destroy(migraphx_operation_t operation);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_operation_assign_to(migraphx_operation_t output,
                                             const_migraphx_operation_t input);

// Writes the name and a terminator, cut to fit `out_size` bytes, which must not be 0.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_operation_name(char *out,
                                        size_t out_size,
                                        migraphx_operation_t operation);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_op_names_destroy(migraphx_quantize_op_names_t quantize_op_names);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_op_names_assign_to(migraphx_quantize_op_names_t output,
                                                     const_migraphx_quantize_op_names_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_op_names_create(migraphx_quantize_op_names_t *quantize_op_names);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_op_names_add(migraphx_quantize_op_names_t quantize_op_names,
                                               const char *name);

// Makes an uncompiled program compute in half. Parameters and results keep their types.
MIGRAPHX_C_EXPORT migraphx_status migraphx_quantize_fp16(migraphx_program_t prog);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp16_with_op_names(migraphx_program_t prog,
                                                     migraphx_quantize_op_names_t name);

// Makes an uncompiled program compute in bf16. Parameters and results keep their types.
MIGRAPHX_C_EXPORT migraphx_status migraphx_quantize_bf16(migraphx_program_t prog);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_bf16_with_op_names(migraphx_program_t prog,
                                                     migraphx_quantize_op_names_t name);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8_options_destroy(migraphx_quantize_int8_options_t quantize_int8_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8_options_assign_to(migraphx_quantize_int8_options_t output,
                                                         const_migraphx_quantize_int8_options_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8_options_create(migraphx_quantize_int8_options_t *quantize_int8_options);

// The name is "dot" or "convolution". With no name, both are quantized.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8_options_add_op_name(migraphx_quantize_int8_options_t quantize_int8_options,
                                                           const char *name);

// Adds one sample. The options share its buffers, which are read when the program is quantized.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8_options_add_calibration_data(migraphx_quantize_int8_options_t quantize_int8_options,
                                                                    migraphx_program_parameters_t data);

// Gives the products of an uncompiled program int8 factors, with scales from running the samples on `target`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_int8(migraphx_program_t prog,
                                       migraphx_target_t target,
                                       migraphx_quantize_int8_options_t options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp8_options_destroy(migraphx_quantize_fp8_options_t quantize_fp8_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp8_options_assign_to(migraphx_quantize_fp8_options_t output,
                                                        const_migraphx_quantize_fp8_options_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp8_options_create(migraphx_quantize_fp8_options_t *quantize_fp8_options);

// Adds one sample. The options share its buffers, which are read when the program is quantized.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp8_options_add_calibration_data(migraphx_quantize_fp8_options_t quantize_fp8_options,
                                                                   migraphx_program_parameters_t data);

// Gives the products of an uncompiled program fp8 factors, with scales from running the samples on `target`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_quantize_fp8(migraphx_program_t prog,
                                      migraphx_target_t target,
                                      migraphx_quantize_fp8_options_t options);

// Returns when the results are ready. The caller owns them, but they may alias the parameters' buffers.
// A program that is not compiled runs as on "ref".
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_run(migraphx_arguments_t *out,
                                     migraphx_program_t program,
                                     migraphx_program_parameters_t params);

// Queues the run on stream `s`, and does not wait. `name` is the type that `s` points to, "ihipStream_t" or
// "CUstream_st"; a NULL `s` is the default stream, and needs no name. Host targets ignore both and finish
// first. The caller owns the result. It and `params` may be destroyed before the stream is done.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_run_async(migraphx_arguments_t *out,
                                           migraphx_program_t program,
                                           migraphx_program_parameters_t params,
                                           void *s,
                                           const char *name);

MIGRAPHX_C_EXPORT migraphx_status migraphx_tf_options_destroy(migraphx_tf_options_t tf_options);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_tf_options_assign_to(migraphx_tf_options_t output,
                                              const_migraphx_tf_options_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_tf_options_create(migraphx_tf_options_t *tf_options);

// On, the graph's images are NHWC, and the program takes and gives them as NCHW. Off by default.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_tf_options_set_nhwc(migraphx_tf_options_t tf_options,
                                             bool is_nhwc);

// Fixes the dimensions of a parameter. A name that is not a placeholder is ignored.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_tf_options_set_input_parameter_shape(migraphx_tf_options_t tf_options,
                                                              const char *name,
                                                              size_t *dims,
                                                              size_t dims_size);

// The size of the dimensions that the graph leaves open; 1 by default.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_tf_options_set_default_dim_value(migraphx_tf_options_t tf_options,
                                                          size_t value);

// Replaces the list of nodes to give as results. With none, they are the nodes that nothing reads.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_tf_options_set_output_names(migraphx_tf_options_t tf_options,
                                                     const char **names,
                                                     size_t names_size);

// The caller owns the program, which has its own copy of the weights.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_parse_tf(migraphx_program_t *out,
                                  const char *name,
                                  migraphx_tf_options_t options);

// The caller owns the program, which has its own copy of the weights.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_parse_tf_buffer(migraphx_program_t *out,
                                         const void *data,
                                         size_t size,
                                         migraphx_tf_options_t options);

MIGRAPHX_C_EXPORT migraphx_status migraphx_trace_info_destroy(migraphx_trace_info_t trace_info);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_trace_info_assign_to(migraphx_trace_info_t output,
                                              const_migraphx_trace_info_t input);

// Index 0, with an empty name and result: a place to copy a callback's `info` to.
MIGRAPHX_C_EXPORT migraphx_status migraphx_trace_info_create(migraphx_trace_info_t *trace_info);

// The instruction's position in its module of the printed program.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_trace_info_get_index(size_t *out,
                                              const_migraphx_trace_info_t trace_info);

// The operator with its attributes. The string is borrowed from `trace_info`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_trace_info_get_name(const char **out,
                                             const_migraphx_trace_info_t trace_info);

// A host copy of the instruction's result, borrowed from `trace_info`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_trace_info_get_result(const_migraphx_argument_t *out,
                                               const_migraphx_trace_info_t trace_info);

// As `migraphx_program_run`, and calls `callback` on this thread after each instruction but parameters,
// literals and those with empty results.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_run_trace(migraphx_arguments_t *out,
                                           migraphx_program_t program,
                                           migraphx_program_parameters_t params,
                                           migraphx_trace_callback_t callback,
                                           void *data);

MIGRAPHX_C_EXPORT migraphx_status migraphx_argument_destroy(migraphx_argument_t argument);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_assign_to(migraphx_argument_t output,
                                            const_migraphx_argument_t input);

// Wraps host or device memory without copying it. The buffer must outlive every use of the argument.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_create(migraphx_argument_t *argument,
                                         const_migraphx_shape_t shape,
                                         void *buffer);

// Allocates zeroed host memory.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_create_empty(migraphx_argument_t *argument,
                                               const_migraphx_shape_t shape);

// Allocates host memory and fills it with values that depend only on the shape and the seed.
// The caller owns the result.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_generate(migraphx_argument_t *out,
                                           const_migraphx_shape_t s,
                                           size_t seed);

// The result is borrowed from the argument.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_shape(const_migraphx_shape_t *out,
                                        const_migraphx_argument_t argument);

// The buffer is borrowed from the argument, and may be written.
MIGRAPHX_C_EXPORT migraphx_status migraphx_argument_buffer(char **out, const_migraphx_argument_t argument);

// Compares the shapes, strides included, and the elements, which must be in host memory. float and double
// match within one unit in the last place, and their NaNs and infinities match nothing.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_argument_equal(bool *out,
                                        const_migraphx_argument_t argument,
                                        const_migraphx_argument_t x);

MIGRAPHX_C_EXPORT migraphx_status migraphx_arguments_destroy(migraphx_arguments_t arguments);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_arguments_assign_to(migraphx_arguments_t output,
                                             const_migraphx_arguments_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_arguments_size(size_t *out, migraphx_arguments_t arguments);

// The result is borrowed from the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_arguments_get(const_migraphx_argument_t *out,
                                       migraphx_arguments_t arguments,
                                       size_t idx);

MIGRAPHX_C_EXPORT migraphx_status migraphx_optimals_destroy(migraphx_optimals_t optimals);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_optimals_assign_to(migraphx_optimals_t output,
                                            const_migraphx_optimals_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_optimals_create(migraphx_optimals_t *optimals,
                                         const size_t *ptr,
                                         size_t size);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_destroy(migraphx_dynamic_dimension_t dynamic_dimension);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_assign_to(migraphx_dynamic_dimension_t output,
                                                     const_migraphx_dynamic_dimension_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_create_min_max(migraphx_dynamic_dimension_t *dynamic_dimension,
                                                          size_t min,
                                                          size_t max);

// The optimals are dropped when `min` equals `max`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_create_min_max_optimals(migraphx_dynamic_dimension_t *dynamic_dimension,
                                                                   size_t min,
                                                                   size_t max,
                                                                   migraphx_optimals_t optimals);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_is_fixed(bool *out,
                                                    const_migraphx_dynamic_dimension_t dynamic_dimension);

MIGRAPHX_C_EXPORT migraphx_status migraphx_symbol_bounds_destroy(migraphx_symbol_bounds_t symbol_bounds);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_symbol_bounds_assign_to(migraphx_symbol_bounds_t output,
                                                 const_migraphx_symbol_bounds_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_symbol_bounds_create(migraphx_symbol_bounds_t *symbol_bounds);

// Copies the range, in place of any that `name` has.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_symbol_bounds_add(migraphx_symbol_bounds_t symbol_bounds,
                                           const char *name,
                                           const_migraphx_dynamic_dimension_t dd);

// `expression` has integers, names, brackets and + - * /, as in "3*n + 1". A name that `symbols` lacks is any
// size from 1 up. Axes of parameters that are the same name must be equal in a run.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_create_symbolic(migraphx_dynamic_dimension_t *dynamic_dimension,
                                                           const char *expression,
                                                           const_migraphx_symbol_bounds_t symbols);

// Whether it was made from an expression.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_is_symbolic(bool *out,
                                                       const_migraphx_dynamic_dimension_t dynamic_dimension);

// Compares the ranges, the optimals and the expressions.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimension_equal(bool *out,
                                                 const_migraphx_dynamic_dimension_t dynamic_dimension,
                                                 const_migraphx_dynamic_dimension_t x);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimensions_destroy(migraphx_dynamic_dimensions_t dynamic_dimensions);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimensions_assign_to(migraphx_dynamic_dimensions_t output,
                                                      const_migraphx_dynamic_dimensions_t input);

// Copies the dimensions.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimensions_create(migraphx_dynamic_dimensions_t *dynamic_dimensions,
                                                   const const_migraphx_dynamic_dimension_t *ptr,
                                                   size_t size);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimensions_size(size_t *out,
                                                 migraphx_dynamic_dimensions_t dynamic_dimensions);

// The result is borrowed from the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_dynamic_dimensions_get(const_migraphx_dynamic_dimension_t *out,
                                                migraphx_dynamic_dimensions_t dynamic_dimensions,
                                                size_t idx);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameter_shapes_destroy(migraphx_program_parameter_shapes_t program_parameter_shapes);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameter_shapes_assign_to(migraphx_program_parameter_shapes_t output,
                                                            const_migraphx_program_parameter_shapes_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameter_shapes_size(size_t *out,
                                                       migraphx_program_parameter_shapes_t program_parameter_shapes);

// The result is borrowed from the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameter_shapes_get(const_migraphx_shape_t *out,
                                                      migraphx_program_parameter_shapes_t program_parameter_shapes,
                                                      const char *name);

// Fills `out`, which has room for every name, with strings borrowed from the map.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameter_shapes_names(const char **out,
                                                        migraphx_program_parameter_shapes_t program_parameter_shapes);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameters_destroy(migraphx_program_parameters_t program_parameters);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameters_assign_to(migraphx_program_parameters_t output,
                                                      const_migraphx_program_parameters_t input);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameters_create(migraphx_program_parameters_t *program_parameters);

// Replaces any entry of that name. The map shares the argument's buffer; the handle may be destroyed.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_program_parameters_add(migraphx_program_parameters_t program_parameters,
                                                const char *name,
                                                const_migraphx_argument_t argument);

MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_destroy(migraphx_shape_t shape);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_assign_to(migraphx_shape_t output,
                                         const_migraphx_shape_t input);

// A dense row-major shape. With no lengths it has no elements; see `migraphx_shape_create_scalar`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_create(migraphx_shape_t *shape,
                                      migraphx_shape_datatype_t type,
                                      size_t *lengths,
                                      size_t lengths_size);

// Strides count elements, and there is one for each length.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_create_with_strides(migraphx_shape_t *shape,
                                                   migraphx_shape_datatype_t type,
                                                   size_t *lengths,
                                                   size_t lengths_size,
                                                   size_t *strides,
                                                   size_t strides_size);

// A scalar has lengths {1} and strides {0}.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_create_scalar(migraphx_shape_t *shape,
                                             migraphx_shape_datatype_t type);

// The shape is dynamic even if every dimension is fixed.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_create_dynamic(migraphx_shape_t *shape,
                                              migraphx_shape_datatype_t type,
                                              migraphx_dynamic_dimensions_t dims);

// The array is borrowed from the shape. Fails for a dynamic shape.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_lengths(const size_t **out,
                                       size_t *out_size,
                                       const_migraphx_shape_t shape);

// The array is borrowed from the shape. Fails for a dynamic shape.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_strides(const size_t **out,
                                       size_t *out_size,
                                       const_migraphx_shape_t shape);

// The caller owns the result. Fails unless the shape is dynamic.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_dyn_dims(migraphx_dynamic_dimensions_t *out,
                                        const_migraphx_shape_t shape);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_type(migraphx_shape_datatype_t *out,
                                    const_migraphx_shape_t shape);

// Fails for a dynamic shape.
MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_elements(size_t *out, const_migraphx_shape_t shape);

// The storage from the first element to the last; for a dynamic shape, at its largest.
MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_bytes(size_t *out, const_migraphx_shape_t shape);

MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_ndim(size_t *out, const_migraphx_shape_t shape);

// Compares the types, and the lengths and strides or the dynamic dimensions.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shape_equal(bool *out,
                                     const_migraphx_shape_t shape,
                                     const_migraphx_shape_t x);

// Whether the elements lie densely in row-major order. False for a dynamic shape.
MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_standard(bool *out, const_migraphx_shape_t shape);

MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_dynamic(bool *out, const_migraphx_shape_t shape);

// The storage offset, in elements, of element `i` in row-major order. Fails for a dynamic shape.
MIGRAPHX_C_EXPORT migraphx_status migraphx_shape_index(size_t *out, const_migraphx_shape_t shape, size_t i);

MIGRAPHX_C_EXPORT migraphx_status migraphx_shapes_destroy(migraphx_shapes_t shapes);

MIGRAPHX_C_EXPORT
migraphx_status migraphx_shapes_assign_to(migraphx_shapes_t output,
                                          const_migraphx_shapes_t input);

MIGRAPHX_C_EXPORT migraphx_status migraphx_shapes_size(size_t *out, migraphx_shapes_t shapes);

// The result is borrowed from the list.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_shapes_get(const_migraphx_shape_t *out,
                                    migraphx_shapes_t shapes,
                                    size_t idx);

// `attributes` is NULL for the defaults, or a printf format for the arguments after it. It expands to a JSON
// object in which words need no quotes: `("reduce_mean", "{axes: [%i, %i]}", 1, 2)`.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_operation_create(migraphx_operation_t *operation,
                                          const char *name,
                                          const char *attributes,
                                          ...);

// `options_json` is as the attributes of `migraphx_operation_create`. With `{gpu_arch: gfx1100}`, programs compile
// with no device; they run once they are saved, and loaded where there is one.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_target_create_with_options(migraphx_target_t *target,
                                                    const char *name,
                                                    const char *options_json,
                                                    ...);

// `options_json` is as the attributes of `migraphx_operation_create`. Its keys join those of earlier calls, and
// replace their values. Keys that mean nothing to the target are ignored.
MIGRAPHX_C_EXPORT
migraphx_status migraphx_compile_options_set_advance_backend_options(migraphx_compile_options_t compile_options,
                                                                     const char *options_json,
                                                                     ...);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MIGRAPHX_GUARD_C_API_MIGRAPHX_H */
