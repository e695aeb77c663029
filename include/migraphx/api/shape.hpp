// Dimensions and shapes.
#ifndef MIGRAPHX_GUARD_API_SHAPE_HPP
#define MIGRAPHX_GUARD_API_SHAPE_HPP

#include <initializer_list>
#include <string>
#include <unordered_map>
#include <vector>

#include <migraphx/api/array.hpp>
#include <migraphx/api/handle.hpp>

namespace migraphx {
inline namespace api {

MIGRAPHX_DETAIL_WRAPS(optimals);
MIGRAPHX_DETAIL_WRAPS(dynamic_dimension);
MIGRAPHX_DETAIL_WRAPS(dynamic_dimensions);
MIGRAPHX_DETAIL_WRAPS(symbol_bounds);
MIGRAPHX_DETAIL_WRAPS(shape);
MIGRAPHX_DETAIL_WRAPS(shapes);

// Sizes worth optimising for.
struct optimals : MIGRAPHX_HANDLE_BASE(optimals) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(optimals)

    optimals(std::initializer_list<size_t> sizes) {
        make_handle(migraphx_optimals_create, sizes.begin(), sizes.size());
    }
};

struct dynamic_dimension;

// The ranges of the variables of an expression, by name.
struct symbol_bounds : MIGRAPHX_HANDLE_BASE(symbol_bounds) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(symbol_bounds)

    symbol_bounds() { make_handle(migraphx_symbol_bounds_create); }

    inline void add(const std::string& name, const dynamic_dimension& range);
};

// An inclusive range of sizes.
struct dynamic_dimension : MIGRAPHX_CONST_HANDLE_BASE(dynamic_dimension) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(dynamic_dimension)

    dynamic_dimension(size_t min, size_t max) { make_handle(migraphx_dynamic_dimension_create_min_max, min, max); }

    dynamic_dimension(size_t min, size_t max, const optimals& preferred) {
        make_handle(migraphx_dynamic_dimension_create_min_max_optimals, min, max, preferred.get_handle_ptr());
    }

    // A size such as "3*n + 1", with the ranges of its variables.
    dynamic_dimension(const std::string& expression) {
        make_handle(migraphx_dynamic_dimension_create_symbolic, expression.c_str(), symbol_bounds{}.get_handle_ptr());
    }
    inline dynamic_dimension(const std::string& expression,
                             const std::unordered_map<std::string, dynamic_dimension>& symbols);

    bool is_fixed() const { return call_for<bool>(migraphx_dynamic_dimension_is_fixed, get_handle_ptr()); }
    bool is_symbolic() const { return call_for<bool>(migraphx_dynamic_dimension_is_symbolic, get_handle_ptr()); }

    friend bool operator==(const dynamic_dimension& a, const dynamic_dimension& b) {
        return call_for<bool>(migraphx_dynamic_dimension_equal, a.get_handle_ptr(), b.get_handle_ptr());
    }
    friend bool operator!=(const dynamic_dimension& a, const dynamic_dimension& b) { return !(a == b); }
};

void symbol_bounds::add(const std::string& name, const dynamic_dimension& range) {
    call(migraphx_symbol_bounds_add, get_handle_ptr(), name.c_str(), range.get_handle_ptr());
}

dynamic_dimension::dynamic_dimension(const std::string& expression,
                                     const std::unordered_map<std::string, dynamic_dimension>& symbols) {
    symbol_bounds bounds;
    for (const auto& symbol : symbols) bounds.add(symbol.first, symbol.second);
    make_handle(migraphx_dynamic_dimension_create_symbolic, expression.c_str(), bounds.get_handle_ptr());
}

struct dynamic_dimensions :  MIGRAPHX_HANDLE_BASE(dynamic_dimensions) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(dynamic_dimensions)

    template <class... Ts, class = require_all<dynamic_dimension, Ts...>>
    dynamic_dimensions(const Ts&... dimensions) {
        const std::vector<const_migraphx_dynamic_dimension_t> handles{dimensions.get_handle_ptr()...};
        make_handle(migraphx_dynamic_dimensions_create, handles.data(), handles.size());
    }

    size_t size() const { return call_for<size_t>(migraphx_dynamic_dimensions_size, get_handle_ptr()); }

    dynamic_dimension operator[](size_t index) const {
        return {make<const migraphx_dynamic_dimension>(migraphx_dynamic_dimensions_get, get_handle_ptr(), index),
                share_handle()};
    }
};

struct shape : MIGRAPHX_CONST_HANDLE_BASE(shape) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(shape)

    // Holds nothing until it is assigned to.
    shape() {}

    MIGRAPHX_DEPRECATED("pass own{} or borrow{} too")
    shape(const migraphx_shape* pointer) : shape(pointer, borrow{}) {}

    // A scalar.
    shape(migraphx_shape_datatype_t type) { make_handle(migraphx_shape_create_scalar, type); }

    shape(migraphx_shape_datatype_t type, std::vector<size_t> lengths) {
        make_handle(migraphx_shape_create, type, lengths.data(), lengths.size());
    }

    // Makes braces mean lengths rather than dynamic dimensions.
    shape(migraphx_shape_datatype_t type, std::initializer_list<size_t> lengths)
        : shape(type, std::vector<size_t>(lengths)) {}

    shape(migraphx_shape_datatype_t type, std::vector<size_t> lengths, std::vector<size_t> strides) {
        make_handle(migraphx_shape_create_with_strides, type, lengths.data(), lengths.size(), strides.data(),
                    strides.size());
    }

    shape(migraphx_shape_datatype_t type, const dynamic_dimensions& dimensions) {
        make_handle(migraphx_shape_create_dynamic, type, dimensions.get_handle_ptr());
    }

    std::vector<size_t> lengths() const { return copy_array(migraphx_shape_lengths); }
    std::vector<size_t> strides() const { return copy_array(migraphx_shape_strides); }

    dynamic_dimensions dyn_dims() const {
        return {make<migraphx_dynamic_dimensions>(migraphx_shape_dyn_dims, get_handle_ptr()), own{}};
    }

    migraphx_shape_datatype_t type() const {
        return call_for<migraphx_shape_datatype_t>(migraphx_shape_type, get_handle_ptr());
    }

    size_t elements() const { return call_for<size_t>(migraphx_shape_elements, get_handle_ptr()); }
    size_t bytes() const { return call_for<size_t>(migraphx_shape_bytes, get_handle_ptr()); }
    bool standard() const { return call_for<bool>(migraphx_shape_standard, get_handle_ptr()); }
    bool dynamic() const { return call_for<bool>(migraphx_shape_dynamic, get_handle_ptr()); }

    // The storage offset of element i in row-major order.
    size_t index(size_t i) const { return call_for<size_t>(migraphx_shape_index, get_handle_ptr(), i); }

    friend bool operator==(const shape& a, const shape& b) {
        return call_for<bool>(migraphx_shape_equal, a.get_handle_ptr(), b.get_handle_ptr());
    }
    friend bool operator!=(const shape& a, const shape& b) { return !(a == b); }

private:
    std::vector<size_t> copy_array(decltype(&migraphx_shape_lengths) getter) const {
        size_t size = 0;
        const size_t* values = make<const size_t>(getter, &size, get_handle_ptr());
        return std::vector<size_t>(values, values + size);
    }
};

struct shapes : MIGRAPHX_HANDLE_BASE(shapes), array_base<shapes> {
    MIGRAPHX_HANDLE_CONSTRUCTOR(shapes)

    size_t size() const { return call_for<size_t>(migraphx_shapes_size, get_handle_ptr()); }

    shape operator[](size_t index) const {
        return {make<const migraphx_shape>(migraphx_shapes_get, get_handle_ptr(), index), share_handle()};
    }
};

}  // namespace api
}  // namespace migraphx

#endif
