// Comparing a compiled program with its source, layer by layer.
#ifndef MIGRAPHX_GUARD_EXT_VERIFICATION_HPP
#define MIGRAPHX_GUARD_EXT_VERIFICATION_HPP

#include <memory>
#include <string>

#include <migraphx/ext/detail.hpp>

namespace migraphx {
namespace ext {

class verification {
public:
    // A negative tolerance means the default for the candidate's types.
    verification(const program& source, const program& candidate, const program_parameters& inputs,
                 double rms_tolerance = -1)
        : m_handle(detail::owned(migraphx_ext_verification_destroy, migraphx_ext_program_verify,
                                 source.get_handle_ptr(), candidate.get_handle_ptr(), inputs.get_handle_ptr(),
                                 rms_tolerance)) {}

    bool passed() const { return call_for<bool>(migraphx_ext_verification_passed, m_handle.get()); }
    std::string get_json() const { return detail::string(migraphx_ext_verification_get_json, m_handle.get()); }

    void write_html(const std::string& file) const {
        call(migraphx_ext_verification_write_html, m_handle.get(), file.c_str());
    }

private:
    std::shared_ptr<migraphx_ext_verification> m_handle;
};

}  // namespace ext
}  // namespace migraphx

#endif
