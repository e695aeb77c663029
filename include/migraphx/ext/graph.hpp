// Walking over a program's instructions, and adding ones with debug symbols.
#ifndef MIGRAPHX_GUARD_EXT_GRAPH_HPP
#define MIGRAPHX_GUARD_EXT_GRAPH_HPP

#include <string>
#include <vector>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

using debug_symbols = std::vector<std::string>;

namespace detail {

template <class F, class... Ts>
std::vector<instruction> instruction_list(F function, Ts... inputs) {
    const instructions list(make<migraphx_instructions>(function, inputs...), own{});
    const auto count = call_for<size_t>(migraphx_ext_instructions_size, list.get_handle_ptr());
    std::vector<instruction> result;
    for (size_t i = 0; i < count; i++) {
        result.emplace_back(make<const migraphx_instruction>(migraphx_ext_instructions_get, list.get_handle_ptr(), i),
                            list.share_handle());
    }
    return result;
}

template <class F, class... Ts>
instruction add(F function, const api::module& to, const debug_symbols& symbols, Ts... inputs) {
    const auto names = c_strings(symbols);
    return {make<migraphx_instruction>(function, to.get_handle_ptr(), inputs..., names.data(), names.size()), own{}};
}

}  // namespace detail

inline std::vector<instruction> get_instructions(const program& model, const std::string& module_name = "main") {
    return detail::instruction_list(migraphx_ext_program_get_instructions, model.get_handle_ptr(), module_name.c_str());
}

inline std::string get_module_text(const program& model, const std::string& module_name = "main") {
    return detail::string(migraphx_ext_program_get_module_text, model.get_handle_ptr(), module_name.c_str());
}

inline size_t get_id(const instruction& of) {
    return call_for<size_t>(migraphx_ext_instruction_get_id, of.get_handle_ptr());
}

inline operation get_operation(const program& model, const instruction& of) {
    return {make<migraphx_operation>(migraphx_ext_instruction_get_operation, model.get_handle_ptr(),
                                     of.get_handle_ptr()),
            own{}};
}

// A JSON object.
inline std::string get_attributes(const operation& op) {
    return detail::string(migraphx_ext_operation_get_attributes, op.get_handle_ptr());
}

inline shape get_shape(const program& model, const instruction& of) {
    return {make<migraphx_shape>(migraphx_ext_instruction_get_shape, model.get_handle_ptr(), of.get_handle_ptr()),
            own{}};
}

inline std::vector<instruction> get_inputs(const program& model, const instruction& of) {
    return detail::instruction_list(migraphx_ext_instruction_get_inputs, model.get_handle_ptr(), of.get_handle_ptr());
}

inline std::vector<instruction> get_users(const program& model, const instruction& of) {
    return detail::instruction_list(migraphx_ext_instruction_get_users, model.get_handle_ptr(), of.get_handle_ptr());
}

inline std::vector<std::string> get_modules(const program& model, const instruction& of) {
    return detail::strings(migraphx_ext_instruction_get_modules, model.get_handle_ptr(), of.get_handle_ptr());
}

inline debug_symbols get_debug_symbols(const program& model, const instruction& of) {
    return detail::strings(migraphx_ext_instruction_get_debug_symbols, model.get_handle_ptr(), of.get_handle_ptr());
}

inline argument get_literal(const program& model, const instruction& of) {
    return {make<migraphx_argument>(migraphx_ext_instruction_get_literal, model.get_handle_ptr(), of.get_handle_ptr()),
            own{}};
}

inline instruction add_parameter(const api::module& to, const std::string& name, const shape& of,
                                 const debug_symbols& symbols) {
    return detail::add(migraphx_ext_module_add_parameter, to, symbols, name.c_str(), of.get_handle_ptr());
}

inline instruction add_literal(const api::module& to, const argument& values, const debug_symbols& symbols = {}) {
    return detail::add(migraphx_ext_module_add_literal, to, symbols, values.get_handle_ptr());
}

inline instruction add_instruction(const api::module& to, const operation& op, const instructions& args,
                                   const debug_symbols& symbols, const modules& bodies = {}) {
    return detail::add(migraphx_ext_module_insert_instruction, to, symbols, op.get_handle_ptr(), args.get_handle_ptr(),
                       bodies.get_handle_ptr(), nullptr);
}

inline instruction insert_instruction(const api::module& to, const instruction& before, const operation& op,
                                      const instructions& args, const debug_symbols& symbols = {},
                                      const modules& bodies = {}) {
    return detail::add(migraphx_ext_module_insert_instruction, to, symbols, op.get_handle_ptr(), args.get_handle_ptr(),
                       bodies.get_handle_ptr(), before.get_handle_ptr());
}

inline bool is_macro(const std::string& name) { return call_for<bool>(migraphx_ext_is_macro, name.c_str()); }

// `options` is a JSON object. Gives the macro's results.
inline std::vector<instruction> add_macro(const api::module& to, const std::string& name, const instructions& args,
                                          const std::string& options = "{}", const debug_symbols& symbols = {},
                                          const modules& bodies = {}) {
    const auto names = detail::c_strings(symbols);
    return detail::instruction_list(migraphx_ext_module_insert_macro, to.get_handle_ptr(), name.c_str(), options.c_str(),
                                    args.get_handle_ptr(), bodies.get_handle_ptr(), nullptr, names.data(), names.size());
}

inline instruction add_return(const api::module& to, const instructions& results, const debug_symbols& symbols) {
    return detail::add(migraphx_ext_module_add_return, to, symbols, results.get_handle_ptr(), false);
}

inline instruction replace_return(const api::module& of, const instructions& results,
                                  const debug_symbols& symbols = {}) {
    return detail::add(migraphx_ext_module_add_return, of, symbols, results.get_handle_ptr(), true);
}

}  // namespace ext
}  // namespace migraphx

#endif
