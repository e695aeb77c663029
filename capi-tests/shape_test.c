#include <migraphx/version.h>

#include "fixtures.h"

static bool has_strides(const_migraphx_shape_t shape, const size_t *expected, size_t size) {
    const size_t *strides;
    size_t rank;
    OK(migraphx_shape_strides(&strides, &rank, shape));
    return rank == size && memcmp(strides, expected, size * sizeof(size_t)) == 0;
}

static void dense_shapes_are_row_major(void) {
    migraphx_shape_t shape = float_shape(SIZES(2, 3, 4));
    migraphx_dynamic_dimensions_t dimensions;
    CHECK(has_lengths(shape, SIZES(2, 3, 4)) && has_strides(shape, SIZES(12, 4, 1)));
    GIVES(size_t, 3, migraphx_shape_ndim, shape);
    GIVES(size_t, 24, migraphx_shape_elements, shape);
    GIVES(size_t, 96, migraphx_shape_bytes, shape);
    GIVES(bool, true, migraphx_shape_standard, shape);
    GIVES(bool, false, migraphx_shape_dynamic, shape);
    FAILS(migraphx_shape_dyn_dims(&dimensions, shape), "not dynamic");
    OK(migraphx_shape_destroy(shape));
}

static void strides_decide_storage_and_equality(void) {
    migraphx_shape_t transposed, broadcast, dense = float_shape(SIZES(2, 3));
    OK(migraphx_shape_create_with_strides(&transposed, migraphx_shape_float_type, SIZES(2, 3), SIZES(1, 2)));
    OK(migraphx_shape_create_with_strides(&broadcast, migraphx_shape_float_type, SIZES(2, 3), SIZES(0, 1)));
    GIVES(bool, false, migraphx_shape_standard, transposed);
    GIVES(size_t, 4, migraphx_shape_index, transposed, 2);
    GIVES(size_t, 1, migraphx_shape_index, transposed, 3);
    GIVES(size_t, 6, migraphx_shape_elements, broadcast);
    GIVES(size_t, 12, migraphx_shape_bytes, broadcast);
    GIVES(bool, false, migraphx_shape_equal, dense, transposed);

    OK(migraphx_shape_assign_to(dense, transposed));
    OK(migraphx_shape_assign_to(dense, dense));
    GIVES(bool, true, migraphx_shape_equal, dense, transposed);
    OK(migraphx_shape_destroy(dense));
    OK(migraphx_shape_destroy(broadcast));
    OK(migraphx_shape_destroy(transposed));
}

static void a_scalar_has_one_axis_of_stride_zero(void) {
    migraphx_shape_t scalar, spelled;
    OK(migraphx_shape_create_scalar(&scalar, migraphx_shape_int64_type));
    OK(migraphx_shape_create_with_strides(&spelled, migraphx_shape_int64_type, SIZES(1), SIZES(0)));
    CHECK(has_lengths(scalar, SIZES(1)) && has_strides(scalar, SIZES(0)));
    GIVES(size_t, 1, migraphx_shape_ndim, scalar);
    GIVES(bool, true, migraphx_shape_standard, scalar);
    GIVES(bool, true, migraphx_shape_equal, scalar, spelled);
    OK(migraphx_shape_destroy(spelled));
    OK(migraphx_shape_destroy(scalar));
}

static void no_lengths_means_no_elements(void) {
    migraphx_shape_t shape = float_shape(NULL, 0);
    GIVES(size_t, 0, migraphx_shape_ndim, shape);
    GIVES(size_t, 0, migraphx_shape_elements, shape);
    GIVES(size_t, 0, migraphx_shape_bytes, shape);
    OK(migraphx_shape_destroy(shape));
}

static void dynamic_shapes_have_ranges(size_t most_rows) {
    migraphx_dynamic_dimensions_t given = rows_of_three(1, most_rows), found;
    migraphx_shape_t shape, again;
    const size_t *lengths;
    size_t size;
    OK(migraphx_shape_create_dynamic(&shape, migraphx_shape_half_type, given));
    GIVES(bool, true, migraphx_shape_dynamic, shape);
    GIVES(bool, false, migraphx_shape_standard, shape);
    GIVES(size_t, 2, migraphx_shape_ndim, shape);
    GIVES(size_t, most_rows * 3 * 2, migraphx_shape_bytes, shape);
    FAILS(migraphx_shape_lengths(&lengths, &size, shape), "dynamic");
    FAILS(migraphx_shape_strides(&lengths, &size, shape), "dynamic");
    FAILS(migraphx_shape_elements(&size, shape), "dynamic");
    FAILS(migraphx_shape_index(&size, shape, 0), "dynamic");

    OK(migraphx_shape_dyn_dims(&found, shape));
    OK(migraphx_shape_create_dynamic(&again, migraphx_shape_half_type, found));
    GIVES(bool, true, migraphx_shape_equal, shape, again);
    OK(migraphx_shape_destroy(again));
    OK(migraphx_shape_destroy(shape));
    OK(migraphx_dynamic_dimensions_destroy(found));
    OK(migraphx_dynamic_dimensions_destroy(given));
}

/* Compiled clients hold these numbers. */
static void types_keep_their_numbers_and_sizes(void) {
#define ENUMERATOR(name, type) migraphx_shape_##name,
    const migraphx_shape_datatype_t types[] = {migraphx_shape_fp4x2_type, MIGRAPHX_SHAPE_VISIT_TYPES(ENUMERATOR)};
    const size_t bytes[] = {1, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 4, 8, 1, 1, 1, 2, 1};
    CHECK(sizeof types / sizeof *types == sizeof bytes / sizeof *bytes);
    for (size_t i = 0; i < sizeof bytes / sizeof *bytes; i++) {
        migraphx_shape_t shape;
        CHECK((size_t)types[i] == i + 1);
        OK(migraphx_shape_create_scalar(&shape, types[i]));
        GIVES(migraphx_shape_datatype_t, types[i], migraphx_shape_type, shape);
        GIVES(size_t, bytes[i], migraphx_shape_bytes, shape);
        OK(migraphx_shape_destroy(shape));
    }
    CHECK(migraphx_status_bad_param == 1 && migraphx_status_unknown_error == 4);
    CHECK(MIGRAPHX_SO_MAJOR_VERSION == 2018000);
}

static void impossible_shapes_are_refused(void) {
    migraphx_shape_t shape = NULL;
    BAD_PARAM(migraphx_shape_create_scalar(&shape, (migraphx_shape_datatype_t)19));
    BAD_PARAM(migraphx_shape_create_scalar(&shape, migraphx_shape_tuple_type));
    BAD_PARAM(migraphx_shape_create_with_strides(&shape, migraphx_shape_float_type, SIZES(2, 3), SIZES(1)));
    FAILS(migraphx_shape_create(&shape, migraphx_shape_float_type, SIZES(SIZE_MAX, 2)), "larger than any memory");
    CHECK(shape == NULL);
}

int main(void) {
    dense_shapes_are_row_major();
    strides_decide_storage_and_equality();
    a_scalar_has_one_axis_of_stride_zero();
    no_lengths_means_no_elements();
    dynamic_shapes_have_ranges(4);
    dynamic_shapes_have_ranges(1);
    types_keep_their_numbers_and_sizes();
    impossible_shapes_are_refused();
    return 0;
}
