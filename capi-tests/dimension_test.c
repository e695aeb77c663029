#include "fixtures.h"

static migraphx_dynamic_dimension_t with_optimals(size_t min, size_t max, size_t *sizes, size_t count) {
    migraphx_optimals_t given, copy;
    migraphx_dynamic_dimension_t dimension;
    OK(migraphx_optimals_create(&given, sizes, count));
    OK(migraphx_optimals_create(&copy, NULL, 0));
    OK(migraphx_optimals_assign_to(copy, given));
    OK(migraphx_optimals_destroy(given));
    OK(migraphx_dynamic_dimension_create_min_max_optimals(&dimension, min, max, copy));
    OK(migraphx_optimals_destroy(copy));
    return dimension;
}

/* Destroys both. */
static bool equal(migraphx_dynamic_dimension_t a, migraphx_dynamic_dimension_t b) {
    bool result;
    OK(migraphx_dynamic_dimension_equal(&result, a, b));
    OK(migraphx_dynamic_dimension_destroy(a));
    OK(migraphx_dynamic_dimension_destroy(b));
    return result;
}

static void equality_covers_the_range_and_the_set_of_optimals(void) {
    CHECK(equal(range(1, 4), range(1, 4)));
    CHECK(!equal(range(1, 4), range(2, 4)));
    CHECK(!equal(range(1, SIZE_MAX), range(1, SIZE_MAX - 1)));
    CHECK(!equal(range(1, 4), with_optimals(1, 4, SIZES(2))));
    CHECK(equal(with_optimals(1, 4, SIZES(4, 2, 2)), with_optimals(1, 4, SIZES(2, 4))));
    CHECK(equal(range(2, 2), with_optimals(2, 2, SIZES(2))));
}

static void assignment_replaces_the_range(void) {
    migraphx_dynamic_dimension_t dimension = range(1, 4), fixed = range(3, 3);
    GIVES(bool, false, migraphx_dynamic_dimension_is_fixed, dimension);
    OK(migraphx_dynamic_dimension_assign_to(dimension, fixed));
    GIVES(bool, true, migraphx_dynamic_dimension_is_fixed, dimension);
    CHECK(equal(dimension, fixed));
}

static void lists_lend_their_elements(void) {
    migraphx_dynamic_dimensions_t list, rows = rows_of_three(1, 4);
    OK(migraphx_dynamic_dimensions_create(&list, NULL, 0));
    GIVES(size_t, 0, migraphx_dynamic_dimensions_size, list);
    OK(migraphx_dynamic_dimensions_assign_to(list, rows));
    OK(migraphx_dynamic_dimensions_destroy(rows));
    GIVES(size_t, 2, migraphx_dynamic_dimensions_size, list);

    const_migraphx_dynamic_dimension_t element;
    OK(migraphx_dynamic_dimensions_get(&element, list, 1));
    GIVES(bool, true, migraphx_dynamic_dimension_is_fixed, element);
    OK(migraphx_dynamic_dimensions_get(&element, list, 0));
    FAILS(migraphx_dynamic_dimensions_get(&element, list, 2), "index 2 is out of range");
    GIVES(bool, false, migraphx_dynamic_dimension_is_fixed, element);
    OK(migraphx_dynamic_dimensions_destroy(list));
}

static migraphx_dynamic_dimension_t symbolic(const char *expression, migraphx_symbol_bounds_t bounds) {
    migraphx_dynamic_dimension_t dimension;
    OK(migraphx_dynamic_dimension_create_symbolic(&dimension, expression, bounds));
    return dimension;
}

static void an_expression_takes_its_range_from_its_variables(void) {
    NEW(symbol_bounds, given, migraphx_symbol_bounds_create(&given));
    NEW(symbol_bounds, bounds, migraphx_symbol_bounds_create(&bounds));
    OK(migraphx_symbol_bounds_add(given, "n", KEEP(dynamic_dimension, range(1, 2))));
    OK(migraphx_symbol_bounds_add(given, "n", KEEP(dynamic_dimension, range(1, 8))));
    OK(migraphx_symbol_bounds_assign_to(bounds, given));

    size_t min, max;
    migraphx_dynamic_dimension_t size = KEEP(dynamic_dimension, symbolic("n * 3 + 1", bounds));
    OK(migraphx_ext_dynamic_dimension_get_range(&min, &max, size));
    CHECK(min == 4 && max == 25);
    NEW(ext_strings, text, migraphx_ext_dynamic_dimension_get_expression(&text, size));
    GIVES(size_t, 1, migraphx_ext_strings_size, text);
    GIVES(bool, true, migraphx_dynamic_dimension_is_symbolic, size);
    GIVES(bool, true, migraphx_dynamic_dimension_is_symbolic, KEEP(dynamic_dimension, symbolic("3", bounds)));
    GIVES(bool, false, migraphx_dynamic_dimension_is_symbolic, KEEP(dynamic_dimension, range(3, 3)));
    CHECK(equal(symbolic("1 + 3*n", bounds), symbolic("n * 3 + 1", bounds)));
    CHECK(!equal(symbolic("n", bounds), range(1, 8)));
    FAILS(migraphx_dynamic_dimension_create_symbolic(&size, "", bounds), "expression");
    FAILS(migraphx_dynamic_dimension_create_symbolic(&size, "batch.size", bounds), ".size");

    migraphx_onnx_options_t options = onnx_options();
    OK(migraphx_onnx_options_set_dim_param(options, "batch", KEEP(dynamic_dimension, symbolic("n", bounds))));
    CHECK(maps(KEEP(program, parse_affine(options)), FLOATS(1, 1, 1, 1, 1, 1),
               FLOATS(1.5, 2.5, -2.5, 1.5, 2.5, -2.5)));
}

int main(void) {
    an_expression_takes_its_range_from_its_variables();
    equality_covers_the_range_and_the_set_of_optimals();
    assignment_replaces_the_range();
    lists_lend_their_elements();
    return 0;
}
