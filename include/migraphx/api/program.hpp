// Compiling and running programs.
#ifndef MIGRAPHX_GUARD_API_PROGRAM_HPP
#define MIGRAPHX_GUARD_API_PROGRAM_HPP

#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <migraphx/api/argument.hpp>
#include <migraphx/api/module.hpp>

namespace migraphx {
inline namespace api {

MIGRAPHX_DETAIL_WRAPS(target);
MIGRAPHX_DETAIL_WRAPS(compile_options);
MIGRAPHX_DETAIL_WRAPS(context);
MIGRAPHX_DETAIL_WRAPS(trace_info);
MIGRAPHX_DETAIL_WRAPS(program);

struct target : MIGRAPHX_HANDLE_BASE(target) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(target)

    // Holds nothing until it is assigned to.
    target() {}

    // "ref", "cpu" or "gpu".
    target(const char* name) { make_handle(migraphx_target_create, name); }

    // `options_json` is a printf format for a JSON object in which words need no quotes: "{gpu_arch: %s}".
    template <class... Ts>
    target(const char* name, const char* options_json, Ts... values) {
        make_handle(migraphx_target_create_with_options, name, options_json, values...);
    }
};

struct compile_options : MIGRAPHX_HANDLE_BASE(compile_options) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(compile_options)

    compile_options() { make_handle(migraphx_compile_options_create); }

    void set_offload_copy(bool value = true) {
        call(migraphx_compile_options_set_offload_copy, get_handle_ptr(), value);
    }

    void set_fast_math(bool value = true) { call(migraphx_compile_options_set_fast_math, get_handle_ptr(), value); }

    void set_exhaustive_tune_flag(bool value = true) {
        call(migraphx_compile_options_set_exhaustive_tune_flag, get_handle_ptr(), value);
    }

    void set_compile_mode(int8_t value = migraphx_compile_mode_balanced) {
        call(migraphx_compile_options_set_compile_mode, get_handle_ptr(), value);
    }

    // `options_json` is a printf format for a JSON object in which words need no quotes.
    template <class... Ts>
    void set_advance_backend_options(const char* options_json, Ts... values) {
        call(migraphx_compile_options_set_advance_backend_options, get_handle_ptr(), options_json, values...);
    }

    // The value is written as it prints, so text that is not one word needs quotes of its own.
    template <class T>
    void set_advance_backend_option(const std::string& name, T value) {
        set_advance_backend_options("{%s:%s}", name.c_str(), printed(value).c_str());
    }

    template <class T>
    void set_advance_backend_option(const std::string& name, const std::vector<T>& values) {
        std::string list;
        for (const auto& value : values) list += (list.empty() ? "" : ",") + printed(value);
        set_advance_backend_option(name, "[" + list + "]");
    }

private:
    template <class T>
    static std::string printed(const T& value) {
        std::ostringstream text;
        text.imbue(std::locale::classic());
        text << std::boolalpha << value;
        return text.str();
    }
};

// The queue that a compiled program works on.
struct context {
    context(migraphx_context* pointer, borrow) : m_handle(pointer, [](migraphx_context*) {}) {}

    template <class T>
    context(migraphx_context* pointer, const share<T>& parent) : m_handle(parent.alias(pointer)) {}

    void finish() const { call(migraphx_context_finish, m_handle.get()); }

    // T is the vendor's stream type, and is not checked. The result is null on a host target.
    template <class T>
    T get_queue() {
        return reinterpret_cast<T>(make<void>(migraphx_context_get_queue, m_handle.get()));
    }

private:
    std::shared_ptr<migraphx_context> m_handle;
};

// One instruction that a traced run has carried out.
struct trace_info : MIGRAPHX_HANDLE_BASE(trace_info) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(trace_info)

    trace_info() { make_handle(migraphx_trace_info_create); }

    size_t get_index() const { return call_for<size_t>(migraphx_trace_info_get_index, get_handle_ptr()); }
    std::string get_name() const { return make<const char>(migraphx_trace_info_get_name, get_handle_ptr()); }

    argument get_result() const {
        return {make<const migraphx_argument>(migraphx_trace_info_get_result, get_handle_ptr()), share_handle()};
    }
};

// Calls a C++ function for the library, and keeps its exceptions from crossing into it.
template <class F>
struct trace_adapter {
    F& callback;
    std::string failure;

    static migraphx_status invoke(migraphx_trace_info_t info, void* data) {
        auto& self = *static_cast<trace_adapter*>(data);
        try {
            self.callback(trace_info(info, borrow{}));
            return migraphx_status_success;
        } catch (const std::exception& error) {
            self.failure = std::string(": ") + error.what();
        } catch (...) {
            self.failure = ": the callback threw";
        }
        return migraphx_status_unknown_error;
    }
};

struct program : MIGRAPHX_HANDLE_BASE(program) {
    MIGRAPHX_HANDLE_CONSTRUCTOR(program)

    program() { make_handle(migraphx_program_create); }

    void compile(const target& device, const compile_options& options) const {
        call(migraphx_program_compile, get_handle_ptr(), device.get_handle_ptr(), options.get_handle_ptr());
    }

    void compile(const target& device) const { compile(device, compile_options()); }

    program_parameter_shapes get_parameter_shapes() const {
        return {make<migraphx_program_parameter_shapes>(migraphx_program_get_parameter_shapes, get_handle_ptr()),
                own{}};
    }

    shapes get_output_shapes() const {
        return {make<migraphx_shapes>(migraphx_program_get_output_shapes, get_handle_ptr()), own{}};
    }

    arguments eval(const program_parameters& parameters) const {
        return {make<migraphx_arguments>(migraphx_program_run, get_handle_ptr(), parameters.get_handle_ptr()),
                own{}};
    }

    // Queues the work on a hipStream_t or a cudaStream_t, and does not wait for it.
    template <class Stream>
    arguments run_async(const program_parameters& parameters, Stream* stream) const {
        return {make<migraphx_arguments>(migraphx_program_run_async, get_handle_ptr(), parameters.get_handle_ptr(),
                                         stream, get_type_name<Stream>().c_str()),
                own{}};
    }

    // Calls callback(trace_info) after each instruction that does work. The trace_info and its result end
    // with that call. Whatever the callback throws stops the run, and comes out as std::runtime_error.
    template <class F>
    arguments run_trace(const program_parameters& parameters, F callback) const {
        trace_adapter<F> adapter{callback, {}};
        try {
            return {make<migraphx_arguments>(migraphx_program_run_trace, get_handle_ptr(),
                                             parameters.get_handle_ptr(), &trace_adapter<F>::invoke, &adapter),
                    own{}};
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(error.what() + adapter.failure);
        }
    }

    void print() const { call(migraphx_program_print, get_handle_ptr()); }

    // Writes the main module as an ONNX file for viewers such as Netron.
    void write_netron_output(const char* file) const {
        call(migraphx_program_write_netron_output, get_handle_ptr(), file);
    }

    // Sorts in place.
    program sort() {
        call(migraphx_program_sort, get_handle_ptr());
        return *this;
    }

    api::module get_main_module() {
        return {make<migraphx_module>(migraphx_program_get_main_module, get_handle_ptr()), share_handle()};
    }

    api::module create_module(const std::string& name) {
        return {make<migraphx_module>(migraphx_program_create_module, get_handle_ptr(), name.c_str()), share_handle()};
    }

    context experimental_get_context() {
        return {make<migraphx_context>(migraphx_program_experimental_get_context, get_handle_ptr()),
                share_handle()};
    }

    friend bool operator==(const program& a, const program& b) {
        return call_for<bool>(migraphx_program_equal, a.get_handle_ptr(), b.get_handle_ptr());
    }
    friend bool operator!=(const program& a, const program& b) { return !(a == b); }
};

}  // namespace api
}  // namespace migraphx

#endif
