// usage: chat FOLDER
// Talks with the language model in FOLDER, one line at a time. Ctrl-C cuts an answer short, and Ctrl-D ends the talk.
#include <csignal>
#include <iostream>
#include <string>

#include <migraphx/migraphx_ext.hpp>

namespace {

volatile std::sig_atomic_t interrupted = 0;

void answer(migraphx::ext::generator& model, uint64_t conversation, const std::string& message) {
    migraphx::ext::request request;
    request.set_sampling(0.6f, 0, 0.9f);
    request.set_max_new_tokens(512);
    model.say(conversation, message, request);
    interrupted = 0;
    for (auto tokens = model.step(); !tokens.empty(); tokens = model.step()) {
        std::cout << tokens[0].text << std::flush;
        if (interrupted) model.stop(conversation);
    }
    std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::cerr << "usage: chat FOLDER\n";
        return 2;
    }
    migraphx::ext::generator model(argv[1]);
    const uint64_t conversation = model.add_sequence();
    std::signal(SIGINT, [](int) { interrupted = 1; });
    for (std::string line; std::cout << "> " << std::flush && std::getline(std::cin, line);) {
        try {
            answer(model, conversation, line);
        } catch (const std::exception&) {
            // The library has logged the cause, such as a message that does not fit the context.
            std::cout << "The conversation is as it was.\n";
        }
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
