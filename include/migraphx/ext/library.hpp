// The library's version and its log.
#ifndef MIGRAPHX_GUARD_EXT_LIBRARY_HPP
#define MIGRAPHX_GUARD_EXT_LIBRARY_HPP

#include <string>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

inline std::string version() { return make<const char>(migraphx_ext_version); }

// The callback may be called from any thread, and must not throw.
inline void set_log_callback(migraphx_ext_log_callback_t callback, void* data = nullptr) {
    call(migraphx_ext_set_log_callback, callback, data);
}

inline void set_log_level(int level) { call(migraphx_ext_set_log_level, level); }

// Adds a folder of Python packages to those in which a GPU's compiler is looked for.
inline void add_package_folder(const std::string& folder) { call(migraphx_ext_add_package_folder, folder.c_str()); }

}  // namespace ext
}  // namespace migraphx

#endif
