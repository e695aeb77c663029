// The parts of dimensions, shapes and arguments, and device memory.
#ifndef MIGRAPHX_GUARD_EXT_VALUES_HPP
#define MIGRAPHX_GUARD_EXT_VALUES_HPP

#include <string>
#include <utility>
#include <vector>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

// The least and the greatest size.
inline std::pair<size_t, size_t> get_range(const dynamic_dimension& dimension) {
    std::pair<size_t, size_t> range;
    call(migraphx_ext_dynamic_dimension_get_range, &range.first, &range.second, dimension.get_handle_ptr());
    return range;
}

inline std::vector<size_t> get_optimals(const dynamic_dimension& dimension) {
    size_t count = 0;
    const size_t* sizes =
        make<const size_t>(migraphx_ext_dynamic_dimension_get_optimals, &count, dimension.get_handle_ptr());
    return {sizes, sizes + count};
}

// Empty for a plain range.
inline std::string get_expression(const dynamic_dimension& dimension) {
    return detail::string(migraphx_ext_dynamic_dimension_get_expression, dimension.get_handle_ptr());
}

inline shapes get_members(const shape& tuple) {
    return {make<migraphx_shapes>(migraphx_ext_shape_get_members, tuple.get_handle_ptr()), own{}};
}

inline arguments get_members(const argument& tuple) {
    return {make<migraphx_arguments>(migraphx_ext_argument_get_members, tuple.get_handle_ptr()), own{}};
}

// The argument at `index`, which stays valid after the list is gone.
inline argument share_argument(const arguments& list, size_t index) {
    migraphx_argument_t shared = nullptr;
    char* buffer = nullptr;
    call(migraphx_ext_arguments_share, &shared, &buffer, list.get_handle_ptr(), index);
    return {shared, own{}};
}

inline argument from_doubles(const shape& of, const std::vector<double>& values) {
    return {make<migraphx_argument>(migraphx_ext_argument_from_doubles, of.get_handle_ptr(), values.data(),
                                    values.size()),
            own{}};
}

inline std::vector<double> to_doubles(const argument& value) {
    std::vector<double> values(value.get_shape().elements());
    if (!values.empty()) call(migraphx_ext_argument_to_doubles, values.data(), value.get_handle_ptr(), values.size());
    return values;
}

inline argument get(const program_parameters& map, const std::string& name) {
    return {make<migraphx_argument>(migraphx_ext_program_parameters_get, map.get_handle_ptr(), name.c_str()), own{}};
}

inline argument to_gpu(const argument& value, bool pinned = false) {
    return {make<migraphx_argument>(migraphx_ext_argument_to_gpu, value.get_handle_ptr(), pinned), own{}};
}

inline argument from_gpu(const argument& value) {
    return {make<migraphx_argument>(migraphx_ext_argument_from_gpu, value.get_handle_ptr()), own{}};
}

// DLPack's device type, and the number of the device.
inline std::pair<int32_t, size_t> get_device(const argument& value) {
    std::pair<int32_t, size_t> device;
    call(migraphx_ext_argument_get_device, &device.first, &device.second, value.get_handle_ptr());
    return device;
}

inline void gpu_sync() { call(migraphx_ext_gpu_sync); }
inline void gpu_sync(const program& model) { call(migraphx_ext_program_gpu_sync, model.get_handle_ptr()); }

inline bool is_capturing(const program& model, void* stream) {
    bool capturing = false;
    call(migraphx_ext_program_is_capturing, &capturing, model.get_handle_ptr(), stream);
    return capturing;
}

inline void stream_wait(const program& model, void* stream, void* producer) {
    call(migraphx_ext_program_stream_wait, model.get_handle_ptr(), stream, producer);
}

}  // namespace ext
}  // namespace migraphx

#endif
