// Generating text with a language model.
#ifndef MIGRAPHX_GUARD_EXT_GENERATOR_HPP
#define MIGRAPHX_GUARD_EXT_GENERATOR_HPP

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <migraphx/ext/session.hpp>

namespace migraphx {
namespace ext {

// How the tokens of one answer are chosen, and when it ends. The default takes the likeliest token each time, until the
// model ends its text or the context is full. Copies refer to the same request.
class request {
public:
    void set_max_new_tokens(size_t count) { call(migraphx_ext_request_set_max_new_tokens, get_handle_ptr(), count); }

    void set_sampling(float temperature, size_t top_k = 0, float top_p = 1) {
        call(migraphx_ext_request_set_sampling, get_handle_ptr(), temperature, top_k, top_p);
    }

    void set_repetition_penalty(float penalty) {
        call(migraphx_ext_request_set_repetition_penalty, get_handle_ptr(), penalty);
    }

    void set_seed(uint64_t seed) { call(migraphx_ext_request_set_seed, get_handle_ptr(), seed); }

    void set_stop_tokens(const std::vector<uint32_t>& tokens, bool ignore_end_tokens = false) {
        call(migraphx_ext_request_set_stop_tokens, get_handle_ptr(), tokens.data(), tokens.size(), ignore_end_tokens);
    }

    void set_keep_logits(bool value = true) { call(migraphx_ext_request_set_keep_logits, get_handle_ptr(), value); }

    migraphx_ext_request_t get_handle_ptr() const { return m_handle.get(); }

private:
    std::shared_ptr<migraphx_ext_request> m_handle =
        detail::owned(migraphx_ext_request_destroy, migraphx_ext_request_create);
};

// A new token, as migraphx_ext_token describes it.
struct token {
    uint64_t sequence;
    uint32_t id;
    migraphx_ext_finish finish;
    std::string text;
    std::vector<float> logits;
};

// A language model with the caches of its sequences. One thread at a time may use it, or any of its copies.
class generator {
public:
    explicit generator(const std::string& folder, const session_options& options = {})
        : m_handle(detail::owned(migraphx_ext_generator_destroy, migraphx_ext_generator_open, folder.c_str(),
                                 options.get_handle_ptr())) {}

    program get_program() const {
        return {make<migraphx_program>(migraphx_ext_generator_get_program, m_handle.get()), own{}};
    }

    size_t get_context() const { return call_for<size_t>(migraphx_ext_generator_get_context, m_handle.get()); }
    std::vector<uint32_t> get_end_tokens() const { return lent(migraphx_ext_generator_get_end_tokens); }

    std::vector<uint32_t> encode(const std::string& text) const {
        return lent(migraphx_ext_generator_encode, text.c_str());
    }

    std::string decode(const std::vector<uint32_t>& tokens) const {
        return detail::string(migraphx_ext_generator_decode, m_handle.get(), tokens.data(), tokens.size());
    }

    uint64_t add_sequence() { return call_for<uint64_t>(migraphx_ext_generator_add_sequence, m_handle.get()); }
    void remove_sequence(uint64_t sequence) { call(migraphx_ext_generator_remove_sequence, m_handle.get(), sequence); }

    std::vector<uint32_t> get_sequence_tokens(uint64_t sequence) const {
        return lent(migraphx_ext_generator_get_sequence_tokens, sequence);
    }

    void set_inputs(uint64_t sequence, const program_parameters& inputs, const run_options& options = {}) {
        detail::rethrowing([&] {
            call(migraphx_ext_generator_set_inputs, m_handle.get(), sequence, inputs.get_handle_ptr(),
                 options.get_handle_ptr());
        });
    }

    void start(uint64_t sequence, const std::vector<uint32_t>& tokens, const request& how = {}) {
        call(migraphx_ext_generator_start, m_handle.get(), sequence, tokens.data(), tokens.size(),
             how.get_handle_ptr());
    }

    void add_message(uint64_t sequence, const std::string& role, const std::string& content) {
        call(migraphx_ext_generator_add_message, m_handle.get(), sequence, role.c_str(), content.c_str());
    }

    void say(uint64_t sequence, const std::string& content, const request& how = {}) {
        call(migraphx_ext_generator_say, m_handle.get(), sequence, content.c_str(), how.get_handle_ptr());
    }

    void stop(uint64_t sequence) { call(migraphx_ext_generator_stop, m_handle.get(), sequence); }

    // The next tokens of the sequences that are running, or none if no sequence is.
    std::vector<token> step(const run_options& options = {}) {
        const size_t count = detail::rethrowing(
            [&] { return call_for<size_t>(migraphx_ext_generator_step, m_handle.get(), options.get_handle_ptr()); });
        std::vector<token> tokens;
        for (size_t i = 0; i < count; i++) {
            const auto each = call_for<migraphx_ext_token>(migraphx_ext_generator_get_token, m_handle.get(), i);
            tokens.push_back({each.sequence, each.id, each.finish, std::string(each.text, each.text_size),
                              std::vector<float>(each.logits, each.logits + each.logits_size)});
        }
        return tokens;
    }

private:
    template <class F, class... Ts>
    std::vector<uint32_t> lent(F function, Ts... arguments) const {
        size_t size = 0;
        const uint32_t* ids = make<const uint32_t>(function, &size, m_handle.get(), arguments...);
        return {ids, ids + size};
    }

    std::shared_ptr<migraphx_ext_generator> m_handle;
};

}  // namespace ext
}  // namespace migraphx

#endif
