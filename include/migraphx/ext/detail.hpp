// What the wrappers of the additions share: handles, lists of strings, and exceptions in callbacks.
#ifndef MIGRAPHX_GUARD_EXT_DETAIL_HPP
#define MIGRAPHX_GUARD_EXT_DETAIL_HPP

#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <migraphx/migraphx.hpp>

namespace migraphx {
namespace ext {

namespace detail {

// Owns the handle that function(&out, arguments...) gives.
template <class T, class F, class... Ts>
std::shared_ptr<T> owned(migraphx_status (*destroy)(T*), F function, Ts&&... arguments) {
    return {api::make<T>(function, std::forward<Ts>(arguments)...), destroy};
}

template <class F, class... Ts>
std::vector<std::string> strings(F function, Ts&&... arguments) {
    const auto list = detail::owned(migraphx_ext_strings_destroy, function, std::forward<Ts>(arguments)...);
    std::vector<std::string> result(call_for<size_t>(migraphx_ext_strings_size, list.get()));
    for (size_t i = 0; i < result.size(); i++) {
        size_t size = 0;
        const char* bytes = make<const char>(migraphx_ext_strings_get, &size, list.get(), i);
        result[i].assign(bytes, size);
    }
    return result;
}

// The one string that the function gives, or an empty one if it gives none.
template <class F, class... Ts>
std::string string(F function, Ts&&... arguments) {
    auto list = detail::strings(function, std::forward<Ts>(arguments)...);
    return list.empty() ? std::string() : std::move(list.front());
}

inline std::vector<const char*> c_strings(const std::vector<std::string>& list) {
    std::vector<const char*> result;
    for (const auto& each : list) result.push_back(each.c_str());
    return result;
}

// An exception must not cross into the library, so it waits here until the library has returned.
inline std::exception_ptr& pending_exception() {
    static thread_local std::exception_ptr pending;
    return pending;
}

// What `callback` gives, or `failure` if it throws.
template <class T, class F>
T catching(T failure, F callback) noexcept {
    try {
        return callback();
    } catch (...) {
        pending_exception() = std::current_exception();
        return failure;
    }
}

// Calls the library. If a callback's exception made that fail, it is thrown in place of the library's error.
template <class F>
auto rethrowing(F library_call) {
    try {
        return library_call();
    } catch (...) {
        if (auto thrown = std::exchange(pending_exception(), nullptr)) std::rethrow_exception(thrown);
        throw;
    }
}

}  // namespace detail

}  // namespace ext
}  // namespace migraphx

#endif
