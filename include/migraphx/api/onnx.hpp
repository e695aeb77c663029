// Reading ONNX models.
#ifndef MIGRAPHX_GUARD_API_ONNX_HPP
#define MIGRAPHX_GUARD_API_ONNX_HPP

#include <string>
#include <vector>

#include <migraphx/api/program.hpp>

namespace migraphx {
inline namespace api {

MIGRAPHX_DETAIL_WRAPS(onnx_options);

struct onnx_options : MIGRAPHX_HANDLE_BASE(onnx_options) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(onnx_options)

    onnx_options() { make_handle(migraphx_onnx_options_create); }

    void set_input_parameter_shape(const std::string& name, std::vector<size_t> lengths) {
        call(migraphx_onnx_options_set_input_parameter_shape, get_handle_ptr(), name.c_str(), lengths.data(),
             lengths.size());
    }

    void set_dyn_input_parameter_shape(const std::string& name, const dynamic_dimensions& dimensions) {
        call(migraphx_onnx_options_set_dyn_input_parameter_shape, get_handle_ptr(), name.c_str(),
             dimensions.get_handle_ptr());
    }

    void set_default_dim_value(unsigned int value) {
        call(migraphx_onnx_options_set_default_dim_value, get_handle_ptr(), value);
    }

    void set_default_dyn_dim_value(const dynamic_dimension& dimension) {
        call(migraphx_onnx_options_set_default_dyn_dim_value, get_handle_ptr(), dimension.get_handle_ptr());
    }

    void set_dim_param(const std::string& name, const dynamic_dimension& dimension) {
        call(migraphx_onnx_options_set_dim_param, get_handle_ptr(), name.c_str(), dimension.get_handle_ptr());
    }

    void set_default_loop_iterations(int64_t value) {
        call(migraphx_onnx_options_set_default_loop_iterations, get_handle_ptr(), value);
    }

    void set_limit_loop_iterations(int64_t value) {
        call(migraphx_onnx_options_set_limit_loop_iterations, get_handle_ptr(), value);
    }

    void set_external_data_path(const std::string& folder) {
        call(migraphx_onnx_options_set_external_data_path, get_handle_ptr(), folder.c_str());
    }

    void set_use_debug_symbols(bool value = true) {
        call(migraphx_onnx_options_set_use_debug_symbols, get_handle_ptr(), value);
    }
};

inline program parse_onnx(const char* file, const onnx_options& options) {
    return {make<migraphx_program>(migraphx_parse_onnx, file, options.get_handle_ptr()), own{}};
}

inline program parse_onnx(const char* file) { return parse_onnx(file, onnx_options()); }

inline program parse_onnx_buffer(const void* data, size_t size, const onnx_options& options) {
    return {make<migraphx_program>(migraphx_parse_onnx_buffer, data, size, options.get_handle_ptr()), own{}};
}

inline program parse_onnx_buffer(const void* data, size_t size) {
    return parse_onnx_buffer(data, size, onnx_options());
}

inline program parse_onnx_buffer(const std::string& bytes, const onnx_options& options) {
    return parse_onnx_buffer(bytes.data(), bytes.size(), options);
}

inline program parse_onnx_buffer(const std::string& bytes) { return parse_onnx_buffer(bytes, onnx_options()); }

inline std::vector<std::string> get_onnx_operators() {
    std::vector<std::string> names(call_for<size_t>(migraphx_get_onnx_operators_size));
    for (size_t i = 0; i < names.size(); i++) names[i] = make<char>(migraphx_get_onnx_operator_name_at_index, i);
    return names;
}

}  // namespace api
}  // namespace migraphx

#endif
