// Runs with a stream, a filtered trace, a time limit or a way to cancel them.
#ifndef MIGRAPHX_GUARD_EXT_RUNNING_HPP
#define MIGRAPHX_GUARD_EXT_RUNNING_HPP

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

// Any number of runs may use one at once. Copies refer to the same options.
class run_options {
public:
    void set_stream(void* stream) { call(migraphx_ext_run_options_set_stream, get_handle_ptr(), stream); }

    // The trace_info and its result end with the call. What the callback throws stops the run and comes out of it.
    void set_trace_callback(std::function<void(const trace_info&)> callback) {
        const migraphx_trace_callback_t relay = [](migraphx_trace_info_t info, void* data) {
            return detail::catching(migraphx_status_unknown_error, [&] {
                static_cast<callbacks*>(data)->trace(trace_info(info, borrow{}));
                return migraphx_status_success;
            });
        };
        m_callbacks->trace = std::move(callback);
        call(migraphx_ext_run_options_set_trace_callback, get_handle_ptr(), m_callbacks->trace ? relay : nullptr,
             m_callbacks.get());
    }

    void add_operator(const std::string& name) {
        call(migraphx_ext_run_options_add_operator, get_handle_ptr(), name.c_str());
    }

    void add_symbol(const std::string& name) {
        call(migraphx_ext_run_options_add_symbol, get_handle_ptr(), name.c_str());
    }

    void set_any_strides(bool value = true) { call(migraphx_ext_run_options_set_any_strides, get_handle_ptr(), value); }

    // Makes every run with these options fail, now and later. Any thread may call it.
    void cancel() const { call(migraphx_ext_run_options_cancel, get_handle_ptr()); }

    void set_timeout(std::chrono::duration<double> limit) {
        call(migraphx_ext_run_options_set_timeout, get_handle_ptr(), limit.count());
    }

    // It is asked every tenth of a second whether the run should stop. What it throws comes out of the run.
    void set_poll_callback(std::function<bool()> callback) {
        const migraphx_ext_poll_callback_t relay = [](void* data) {
            return detail::catching(true, [&] { return static_cast<callbacks*>(data)->poll(); });
        };
        m_callbacks->poll = std::move(callback);
        call(migraphx_ext_run_options_set_poll_callback, get_handle_ptr(), m_callbacks->poll ? relay : nullptr,
             m_callbacks.get());
    }

    migraphx_ext_run_options_t get_handle_ptr() const { return m_handle.get(); }

private:
    struct callbacks {
        std::function<void(const trace_info&)> trace;
        std::function<bool()> poll;
    };

    std::shared_ptr<callbacks> m_callbacks = std::make_shared<callbacks>();
    std::shared_ptr<migraphx_ext_run_options> m_handle =
        detail::owned(migraphx_ext_run_options_destroy, migraphx_ext_run_options_create);
};

inline arguments run(const program& model, const program_parameters& inputs, const run_options& options) {
    return detail::rethrowing([&] {
        return arguments(make<migraphx_arguments>(migraphx_ext_program_run, model.get_handle_ptr(),
                                                  inputs.get_handle_ptr(), options.get_handle_ptr()),
                         own{});
    });
}

inline std::vector<std::string> get_symbols(const trace_info& info) {
    return detail::strings(migraphx_ext_trace_info_get_symbols, info.get_handle_ptr());
}

inline std::string get_module(const trace_info& info) {
    return detail::string(migraphx_ext_trace_info_get_module, info.get_handle_ptr());
}

}  // namespace ext
}  // namespace migraphx

#endif
