// The short way to run a model.
#ifndef MIGRAPHX_GUARD_EXT_SESSION_HPP
#define MIGRAPHX_GUARD_EXT_SESSION_HPP

#include <map>
#include <memory>
#include <string>

#include <migraphx/ext/running.hpp>
#include <migraphx/ext/values.hpp>

namespace migraphx {
namespace ext {

// The defaults are the GPU if there is one and else "cpu", in the model's own precision.
class session_options {
public:
    // "ref", "cpu" or "gpu".
    void set_target(const std::string& name) {
        call(migraphx_ext_session_options_set_target, get_handle_ptr(), name.c_str());
    }

    // "fp32", "fp16", "bf16", "int8" or "fp8".
    void set_precision(const std::string& name) {
        call(migraphx_ext_session_options_set_precision, get_handle_ptr(), name.c_str());
    }

    void set_device(size_t device) { call(migraphx_ext_session_options_set_device, get_handle_ptr(), device); }
    void set_threads(size_t threads) { call(migraphx_ext_session_options_set_threads, get_handle_ptr(), threads); }

    migraphx_ext_session_options_t get_handle_ptr() const { return m_handle.get(); }

private:
    std::shared_ptr<migraphx_ext_session_options> m_handle =
        detail::owned(migraphx_ext_session_options_destroy, migraphx_ext_session_options_create);
};

// A model that is ready to run, at any size that it leaves open. Any number of threads may run one.
class session {
public:
    explicit session(const std::string& file, const session_options& options = {})
        : m_handle(detail::owned(migraphx_ext_session_destroy, migraphx_ext_session_open, file.c_str(),
                                 options.get_handle_ptr())) {}

    session(const void* data, size_t size, const session_options& options = {})
        : m_handle(detail::owned(migraphx_ext_session_destroy, migraphx_ext_session_open_buffer, data, size,
                                 options.get_handle_ptr())) {}

    // The program that a session would read from `file`, before it is compiled.
    static program read(const std::string& file) {
        return {make<migraphx_program>(migraphx_ext_session_read, file.c_str()), own{}};
    }

    program get_program() const {
        return {make<migraphx_program>(migraphx_ext_session_get_program, m_handle.get()), own{}};
    }

    program_parameter_shapes get_inputs() const {
        return {make<migraphx_program_parameter_shapes>(migraphx_ext_session_get_inputs, m_handle.get()), own{}};
    }

    program_parameter_shapes get_outputs() const {
        return {make<migraphx_program_parameter_shapes>(migraphx_ext_session_get_outputs, m_handle.get()), own{}};
    }

    // The results by name. They are in the GPU's memory if an input is.
    std::map<std::string, argument> run(const program_parameters& inputs, const run_options& options = {}) const {
        const auto found = detail::rethrowing([&] {
            return program_parameters(make<migraphx_program_parameters>(migraphx_ext_session_run, m_handle.get(),
                                                                        inputs.get_handle_ptr(),
                                                                        options.get_handle_ptr()),
                                      own{});
        });
        std::map<std::string, argument> results;
        for (const char* name : m_outputs.names()) results.emplace(name, ext::get(found, name));
        return results;
    }

private:
    std::shared_ptr<migraphx_ext_session> m_handle;
    program_parameter_shapes m_outputs = get_outputs();
};

}  // namespace ext
}  // namespace migraphx

#endif
