// run_trace of the C++ wrapper, on every target that this machine has.
#include <unistd.h>

#include "wrapper.hpp"

namespace {

// y = flag ? -z : |z|, where z is sqrt(x) doubled three times in a loop.
const char* const control = MODELS "/control.onnx";

floats squares{1, 4, 9};
bool flag = false;

migraphx::program_parameters inputs() {
    return {{"x", {{float_type, {3}}, squares.data()}}, {"flag", {{migraphx_shape_bool_type}, &flag}}};
}

void each_computation_is_reported_once_and_in_order(const migraphx::program& program) {
    std::vector<std::pair<std::string, floats>> seen;
    const auto results = program.run_trace(inputs(), [&](const migraphx::trace_info& info) {
        for (const char* name : {"sqrt", "add", "neg", "abs"})
            if (info.get_name().find(name) != std::string::npos)
                seen.emplace_back(name, info.get_result().as_vector<float>());
    });
    const decltype(seen) expected{
        {"sqrt", {1, 2, 3}}, {"add", {2, 4, 6}}, {"add", {4, 8, 12}}, {"add", {8, 16, 24}}, {"abs", {8, 16, 24}}};
    CHECK(seen == expected && results[0] == program.eval(inputs())[0]);
}

void an_exception_stops_the_run_and_comes_back(const migraphx::program& program) {
    int additions = 0;
    const auto stop_in_the_loop = [&](const migraphx::trace_info& info) {
        if (info.get_name().find("add") != std::string::npos && ++additions == 2) throw std::logic_error("enough");
    };
    CHECK(throws([&] { program.run_trace(inputs(), stop_in_the_loop); }, "enough") && additions == 2);
}

// The variable is read once in a process, so each level gets a process of its own.
std::string printed_at_level(const std::string& self, const char* level) {
    const std::string file = "trace_eval_" + std::to_string(getpid()) + ".txt";
#ifdef _WIN32
    const std::string setting = "set MIGRAPHX_TRACE_EVAL=" + std::string(level) + "&&";
#else
    const std::string setting = "MIGRAPHX_TRACE_EVAL=" + std::string(level);
#endif
    CHECK(std::system((setting + " \"" + self + "\" traced >" + file).c_str()) == 0);
    const std::string text = contents(file.c_str());
    CHECK(std::remove(file.c_str()) == 0);
    return text;
}

void the_environment_takes_the_callbacks_place(const std::string& self) {
    const auto has = [](const std::string& text, const char* part) { return text.find(part) != std::string::npos; };
    const auto first = printed_at_level(self, "1"), second = printed_at_level(self, "2");
    const auto third = printed_at_level(self, "3");
    CHECK(has(first, "Run instruction: ") && has(first, "\nTime: ") && !has(first, "Output"));
    CHECK(has(second, "Output has normal\nOutput: 2, 4, 6\nMin value: 2, Max value: 6, Mean: 4, StdDev: 1.63299\n"));
    CHECK(has(third, "Output: 2, 4, 6\n") && !has(third, "Min value"));
}

}  // namespace

int main(int argc, char** argv) {
    if (argc > 1) {
        migraphx::parse_onnx(control).run_trace(inputs(), [](const migraphx::trace_info&) { CHECK(false); });
        return 0;
    }
    for (const std::string target : {"ref", "cpu", "gpu"}) {
        auto program = migraphx::parse_onnx(control);
        migraphx::compile_options options;
        options.set_offload_copy();
        if (throws([&] { program.compile(migraphx::target(target.c_str()), options); }, "no GPU")) {
            std::puts("skipped gpu: this machine has no usable GPU");
            continue;
        }
        each_computation_is_reported_once_and_in_order(program);
        an_exception_stops_the_run_and_comes_back(program);
    }
    the_environment_takes_the_callbacks_place(argv[0]);
}
