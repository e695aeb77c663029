// More ways to read, quantize, compile, describe and store a program.
#ifndef MIGRAPHX_GUARD_EXT_PROGRAM_HPP
#define MIGRAPHX_GUARD_EXT_PROGRAM_HPP

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

// It gets a stage, the steps that are done and the number of all. The work is cancelled if it gives false or throws.
using progress_callback = std::function<bool(const char*, size_t, size_t)>;

namespace detail {

inline bool relay_progress(const char* stage, size_t done, size_t total, void* data) {
    const auto& callback = *static_cast<progress_callback*>(data);
    return catching(false, [&] { return !callback || callback(stage, done, total); });
}

}  // namespace detail

inline void set_dim_param(onnx_options& options, const std::string& name, const dynamic_dimension& range) {
    call(migraphx_ext_onnx_options_set_dim_param, options.get_handle_ptr(), name.c_str(), range.get_handle_ptr());
}

inline void set_skip_unknown_operators(onnx_options& options, bool value = true) {
    call(migraphx_ext_onnx_options_set_skip_unknown_operators, options.get_handle_ptr(), value);
}

inline void set_print_program_on_error(onnx_options& options, bool value = true) {
    call(migraphx_ext_onnx_options_set_print_program_on_error, options.get_handle_ptr(), value);
}

inline void keep_in_float(const program& model, const std::string& layer) {
    call(migraphx_ext_keep_in_float, model.get_handle_ptr(), layer.c_str());
}

inline void quantize_int4_weights(const program& model) {
    call(migraphx_ext_quantize_int4_weights, model.get_handle_ptr());
}

inline void autocast_fp8(const program& model) { call(migraphx_ext_autocast_fp8, model.get_handle_ptr()); }

struct precision_report {
    std::string json, html;
};

inline precision_report quantize_auto(const program& model, const target& where,
                                      const std::vector<program_parameters>& samples, double max_error = 0.03,
                                      const std::vector<std::string>& precisions = {}, progress_callback progress = {}) {
    std::vector<const_migraphx_program_parameters_t> handles;
    for (const auto& sample : samples) handles.push_back(sample.get_handle_ptr());
    const auto names = detail::c_strings(precisions);
    const auto forms = detail::rethrowing([&] {
        return detail::strings(migraphx_ext_quantize_auto, model.get_handle_ptr(), where.get_handle_ptr(), handles.data(),
                               handles.size(), max_error, names.data(), names.size(), detail::relay_progress, &progress);
    });
    return {forms[0], forms[1]};
}

inline void set_threads(compile_options& options, size_t threads) {
    call(migraphx_ext_compile_options_set_threads, options.get_handle_ptr(), threads);
}

inline void set_device(compile_options& options, size_t device) {
    call(migraphx_ext_compile_options_set_device, options.get_handle_ptr(), device);
}

inline void compile(const program& model, const target& where, const compile_options& options,
                    progress_callback progress) {
    // A copy, so that the caller's options do not keep a pointer to `progress`.
    const compile_options reporting;
    options.assign_to_handle(reporting.get_handle_ptr());
    call(migraphx_ext_compile_options_set_progress_callback, reporting.get_handle_ptr(), detail::relay_progress,
         &progress);
    detail::rethrowing([&] { model.compile(where, reporting); });
}

// Empty if the program is not compiled.
inline std::string get_target(const program& model) {
    return detail::string(migraphx_ext_program_get_target, model.get_handle_ptr());
}

inline bool takes_device_memory(const program& model) {
    return call_for<bool>(migraphx_ext_program_takes_device_memory, model.get_handle_ptr());
}

inline program_parameter_shapes get_named_output_shapes(const program& model) {
    return {make<migraphx_program_parameter_shapes>(migraphx_ext_program_get_named_output_shapes,
                                                    model.get_handle_ptr()),
            own{}};
}

inline std::vector<std::string> get_dimension_names(const program& model, const std::string& name) {
    return detail::strings(migraphx_ext_program_get_dimension_names, model.get_handle_ptr(), name.c_str());
}

// The notes of an ONNX model.
struct metadata {
    std::string producer_name, graph_name, domain, description, graph_description;
    int64_t version;
    std::map<std::string, std::string> custom;
};

inline metadata get_metadata(const program& model) {
    const auto list = detail::strings(migraphx_ext_program_get_metadata, model.get_handle_ptr());
    metadata result{list[0], list[1], list[2], list[3], list[4], std::stoll(list[5]), {}};
    for (size_t i = 6; i < list.size(); i += 2) result.custom[list[i]] = list[i + 1];
    return result;
}

// `form` is "text", "graphviz", "python" or "cpp".
inline std::string render(const program& model, const std::string& form = "text") {
    return detail::string(migraphx_ext_program_render, model.get_handle_ptr(), form.c_str());
}

inline std::string save_buffer(const program& model, const file_options& options = {}) {
    return detail::string(migraphx_ext_save_buffer, model.get_handle_ptr(), options.get_handle_ptr());
}

inline program load_buffer(const std::string& bytes, const file_options& options = {}) {
    return {make<migraphx_program>(migraphx_ext_load_buffer, bytes.data(), bytes.size(), options.get_handle_ptr()),
            own{}};
}

}  // namespace ext
}  // namespace migraphx

#endif
