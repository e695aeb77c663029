// The C++ wrapper of the additions.
#include <migraphx/migraphx_ext.hpp>

#include "wrapper.hpp"

namespace ext = migraphx::ext;
using strings = std::vector<std::string>;

struct stop {};

template <class F>
static bool throws_stop(F action) {
    try {
        action();
    } catch (const stop&) {
        return true;
    }
    return false;
}

static bool has(const std::string& text, const char* part) { return text.find(part) != std::string::npos; }

static migraphx::program_parameters affine_inputs() {
    return {{"x", ext::from_doubles({float_type, {2, 3}}, {1, 2, 3, 0, 0, 1})},
            {"offset", ext::from_doubles({float_type}, {0.5})}};
}

static const floats affine_y{1.5f, 4.5f, -8.5f, 0.5f, 0.5f, -2.5f};

static migraphx::program parse_with_symbols() {
    migraphx::onnx_options options;
    options.set_use_debug_symbols();
    ext::set_dim_param(options, "batch", {1, 4, {2}});
    ext::set_skip_unknown_operators(options);
    ext::set_print_program_on_error(options);
    return migraphx::parse_onnx(affine, options);
}

static void sessions() {
    const ext::session session(affine);
    CHECK(session.run(affine_inputs()).at("y").as_vector<float>() == affine_y);
    CHECK(session.get_inputs()["x"].dynamic() && session.get_outputs().size() == 2);
    CHECK(ext::get_dimension_names(session.get_program(), "x") == strings{"batch", ""});
    CHECK(ext::get_metadata(session.get_program()).graph_name == "affine");

    ext::session_options options;
    options.set_target("ref");
    options.set_precision("bf16");
    options.set_threads(1);
    const std::string bytes = contents(affine);
    const auto program = ext::session(bytes.data(), bytes.size(), options).get_program();
    CHECK(ext::get_target(program) == "ref" && has(ext::render(program), "bf16"));
    CHECK(throws([] { ext::session("absent.onnx"); }, "absent.onnx"));
}

static void describing_and_storing() {
    const auto program = parse_with_symbols();
    const auto batch = program.get_parameter_shapes()["x"].dyn_dims()[0];
    CHECK(ext::get_range(batch) == std::pair<size_t, size_t>(1, 4) && ext::get_optimals(batch) == sizes{2});
    CHECK(ext::get_target(program).empty() && !ext::takes_device_memory(program));
    CHECK(ext::get_named_output_shapes(program)["z"].dynamic());
    CHECK(has(ext::render(program, "graphviz"), "digraph") && has(ext::get_module_text(program), "relu"));
    const auto loaded = ext::load_buffer(ext::save_buffer(program));
    const auto result = ext::share_argument(loaded.eval(affine_inputs()), 0);
    CHECK(ext::to_doubles(result) == std::vector<double>(affine_y.begin(), affine_y.end()));
    CHECK(ext::get_members(loaded.get_output_shapes()[0]).empty());
    CHECK(has(ext::version(), "2.18"));
}

static void compiling() {
    const auto program = parse_with_symbols();
    migraphx::compile_options options;
    ext::set_threads(options, 1);
    CHECK(throws_stop([&] { ext::compile(program, "cpu", options, [](auto...) -> bool { throw stop{}; }); }));
    CHECK(throws([&] { ext::compile(program, "cpu", options, [](auto...) { return false; }); }, "cancel"));
    size_t reports = 0;
    ext::compile(program, "cpu", options, [&](const char*, size_t done, size_t total) {
        reports++;
        return done <= total;
    });
    CHECK(reports > 0 && ext::get_target(program) == "cpu");

    const ext::verification found(parse_with_symbols(), program, affine_inputs());
    CHECK(found.passed() && has(found.get_json(), "layers"));
    found.write_html("wrapper_extension.html");
    CHECK(has(contents("wrapper_extension.html"), "<html") && remove("wrapper_extension.html") == 0);
}

static void choosing_a_precision() {
    const auto program = parse_with_symbols();
    const auto report = ext::quantize_auto(program, "cpu", {affine_inputs(), affine_inputs()}, 0.01, {"bf16"});
    CHECK(has(report.json, "bf16") && has(report.html, "<svg") && has(ext::render(program), "bf16"));
}

static void tracing() {
    const auto program = parse_with_symbols();
    program.compile("ref");
    ext::run_options options;
    options.add_operator("relu");
    strings seen;
    options.set_trace_callback([&](const migraphx::trace_info& step) {
        CHECK(!ext::get_symbols(step).empty());
        seen.push_back(ext::get_module(step));
    });
    CHECK(ext::run(program, affine_inputs(), options)[0].as_vector<float>() == affine_y && seen == strings{"main"});
    options.set_trace_callback([](const migraphx::trace_info&) { throw stop{}; });
    CHECK(throws_stop([&] { ext::run(program, affine_inputs(), options); }));
    CHECK(throws([&] { ext::run(program, {}, options); }, "Parameter not found"));
}

static void cancelling() {
    const ext::session endless(MODELS "/doubling.onnx");
    const migraphx::program_parameters zero{{"x", migraphx::argument({float_type, {1}})}};
    ext::run_options timed, polled, cancelled;
    timed.set_timeout(std::chrono::milliseconds(20));
    CHECK(throws([&] { endless.run(zero, timed); }, "passed its deadline"));
    polled.set_poll_callback([]() -> bool { throw stop{}; });
    CHECK(throws_stop([&] { endless.run(zero, polled); }));
    cancelled.cancel();
    CHECK(throws([&] { ext::run(endless.get_program(), zero, cancelled); }, "was cancelled"));
}

static void building_and_walking() {
    migraphx::program program;
    const auto main = program.get_main_module();
    const migraphx::shape pair(float_type, {2});
    const auto x = ext::add_parameter(main, "x", pair, {"input"});
    const auto weights = ext::add_literal(main, ext::from_doubles(pair, {2, 3}));
    const auto product = ext::add_instruction(main, "mul", {x, weights}, {"scale"});
    ext::add_return(main, {product}, {"end"});
    const auto negated = ext::insert_instruction(main, product, "neg", {x});
    ext::replace_return(main, {product, negated});
    const auto results = program.eval({{"x", ext::from_doubles(pair, {1, 5})}});
    CHECK(results[0].as_vector<float>() == floats{2, 15} && results[1].as_vector<float>() == floats{-1, -5});

    CHECK(ext::get_instructions(program).size() == 5 && ext::get_users(program, x).size() == 2);
    CHECK(ext::get_id(ext::get_inputs(program, product)[1]) == ext::get_id(weights));
    CHECK(ext::get_operation(program, product).name() == "mul" && ext::get_shape(program, product) == pair);
    CHECK(ext::get_debug_symbols(program, product) == strings{"scale"} && ext::get_modules(program, product).empty());
    CHECK(ext::get_literal(program, weights).as_vector<float>() == floats{2, 3});
    CHECK(ext::get_shape(program, ext::add_macro(main, "tile", {x}, "{repeats: [3]}")[0]).lengths() == sizes{6});
    CHECK(has(ext::get_attributes({"softmax", "{axis: 3}"}), "3"));
}

static void generating() {
    ext::generator model(MODELS "/decoder");
    ext::request request;
    request.set_max_new_tokens(8);
    const uint64_t sequence = model.add_sequence();
    model.say(sequence, "Hi", request);
    std::string text;
    for (auto tokens = model.step(); !tokens.empty(); tokens = model.step()) text += tokens[0].text;
    CHECK(text == "rXxu-jjj" && has(model.decode(model.get_sequence_tokens(sequence)), "user:Hi"));
}

int main() {
    generating();
    sessions();
    describing_and_storing();
    compiling();
    choosing_a_precision();
    tracing();
    cancelling();
    building_and_walking();
}
