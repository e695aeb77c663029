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