#include <future>

#include "wrapper.hpp"

struct ihipStream_t;

namespace {

void shapes_are_built_from_braces() {
    const migraphx::shape dense{float_type, {2, 3}}, transposed(float_type, {2, 3}, {1, 2});
    CHECK(dense.lengths() == sizes{2, 3} && dense.strides() == sizes{3, 1} && dense.type() == float_type);
    CHECK(dense.elements() == 6 && dense.bytes() == 24 && dense.standard() && !dense.dynamic());
    CHECK(dense == migraphx::shape{float_type, sizes{2, 3}} && dense != transposed);
    CHECK(migraphx::shape(float_type, {12}).lengths() == sizes{12});
    CHECK(migraphx::shape(float_type).strides() == sizes{0});

    floats stored{0, 1, 2, 3, 4, 5};
    CHECK(migraphx::argument(transposed, stored.data()).as_vector<float>() == floats{0, 2, 4, 1, 3, 5});
    CHECK(migraphx::argument(dense).as_vector<float>() == floats(6, 0));
    CHECK(migraphx::argument::generate(dense) == migraphx::argument::generate(dense, 0));
    CHECK(migraphx::argument::generate(dense) != migraphx::argument::generate(dense, 1));
}

void dynamic_shapes_keep_their_dimensions() {
    const migraphx::dynamic_dimension rows{1, 4, migraphx::optimals{1, 2}}, columns{3, 3};
    const migraphx::shape shape(float_type, migraphx::dynamic_dimensions(rows, columns));
    const auto first = shape.dyn_dims()[0];
    CHECK(shape.dynamic() && shape.dyn_dims().size() == 2 && shape.dyn_dims()[1].is_fixed());
    CHECK(first == rows && first != migraphx::dynamic_dimension{1, 4});
    CHECK(throws([&] { shape.lengths(); }, "dynamic"));
}

template <class T>
auto has_wrapper(migraphx::rank<1>) -> decltype(migraphx::as_handle<T>{}, true) {
    return true;
}

template <class T>
bool has_wrapper(migraphx::rank<0>) {
    return false;
}

void handles_are_owned_borrowed_or_shared() {
    migraphx_shape_t raw = migraphx::make<migraphx_shape>(migraphx_shape_create_scalar, float_type);
    const migraphx::shape owner(raw, migraphx::own{}), borrower(raw, migraphx::borrow{});
    migraphx::shape(float_type, {5}).assign_to_handle(raw);
    CHECK(owner.elements() == 5 && borrower.get_handle_ptr() == raw);

    const auto kept = migraphx::parse_onnx(affine).get_output_shapes().front();
    CHECK(kept.lengths() == sizes{1, 3});

    static_assert(std::is_same<migraphx::as_handle<const_migraphx_shape_t>, migraphx::api::shape>::value, "");
    CHECK(has_wrapper<migraphx_shape>(migraphx::rank<1>{}) && !has_wrapper<int>(migraphx::rank<1>{}));
    CHECK(migraphx::get_type_name<ihipStream_t>() == "ihipStream_t");
    CHECK(migraphx::get_type_name(owner).find("migraphx::") == 0);
}

struct squares : migraphx::array_base<squares> {
    size_t size() const { return 4; }
    size_t operator[](size_t index) const { return index * index; }
};

void arrays_iterate() {
    const squares array{};
    CHECK(sizes(array.begin(), array.end()) == sizes{0, 1, 4, 9});
    CHECK(!array.empty() && array.front() == 0 && array.back() == 9);
    auto at = array.end();
    at -= 2;
    CHECK(*at++ == 4);
    CHECK(*at-- == 9);
    CHECK(*--at == 1 && at - array.begin() == 1 && *(at + 2) == 9);
}

void options_reach_the_parser() {
    const auto bytes = contents(MODELS "/external.onnx");
    migraphx::onnx_options options;
    options.set_external_data_path(MODELS);
    options.set_default_dim_value(2);
    const auto program = migraphx::parse_onnx_buffer(bytes, options);
    CHECK(program == migraphx::parse_onnx(affine, options) && program != migraphx::parse_onnx(affine));
    CHECK(throws([&] { migraphx::parse_onnx_buffer(bytes); }, "weights.bin"));
    options.set_use_debug_symbols();
    CHECK(program != migraphx::parse_onnx(affine, options));
    options.set_input_parameter_shape("x", {5, 3});
    CHECK(migraphx::parse_onnx(affine, options).get_parameter_shapes()["x"].lengths() == sizes{5, 3});

    migraphx::onnx_options ranged;
    ranged.set_dyn_input_parameter_shape("x", {migraphx::dynamic_dimension{1, 4}, migraphx::dynamic_dimension{3, 3}});
    CHECK(migraphx::parse_onnx(affine, ranged).get_output_shapes().back().dynamic());

    const auto operators = migraphx::get_onnx_operators();
    CHECK(std::binary_search(operators.begin(), operators.end(), "Relu"));
}

void programs_compile_and_run() {
    migraphx::program program = migraphx::parse_onnx(affine);
    const migraphx::program alias = program;
    migraphx::quantize_fp16(alias);
    alias.compile(migraphx::target("ref"));
    CHECK(run(program, {4097, 1, 1}, 1) == floats{4096, 3, -2});

    const auto shapes = program.get_parameter_shapes();
    const migraphx::program_parameters parameters;
    for (const char* name : shapes.names()) parameters.add(name, migraphx::argument::generate(shapes[name]));
    const auto waited = program.eval(parameters);
    const auto queued = program.run_async(parameters, program.experimental_get_context().get_queue<ihipStream_t*>());
    program.experimental_get_context().finish();
    CHECK(queued.size() == 2 && std::equal(queued.begin(), queued.end(), waited.begin()));
    CHECK(throws([&] { program.eval({}); }, "Parameter not found: x"));
}

void a_trace_reports_and_can_be_stopped() {
    const auto program = migraphx::parse_onnx(affine);
    floats x{1, 1, 1}, offset{1}, last;
    const migraphx::program_parameters parameters{{"x", {{float_type, {1, 3}}, x.data()}},
                                                  {"offset", {{float_type}, offset.data()}}};
    const auto results = program.run_trace(parameters, [&](const migraphx::trace_info& info) {
        if (info.get_name() == "relu" && info.get_index() > 0) last = info.get_result().as_vector<float>();
    });
    CHECK(last == floats{2, 3, 0} && results.back().as_vector<float>() == last);
    CHECK(throws([&] { program.run_trace(parameters, [](auto) { throw std::logic_error("enough"); }); }, "enough"));
    CHECK(throws([&] { program.run_trace(parameters, [](auto) { throw 1; }); }, "the callback threw"));
}

void quantizing_takes_a_list_of_operators() {
    migraphx::quantize_op_names names;
    names.add("relu");
    const auto half = migraphx::parse_onnx(affine), some = migraphx::parse_onnx(affine);
    const auto all = migraphx::parse_onnx(affine);
    migraphx::quantize_fp16(half, names);
    migraphx::quantize_bf16(some, names);
    migraphx::quantize_bf16(all);
    CHECK(half != some && run(half, {4097, 0, 0}, 0)[0] == 4097 && run(some, {257, 0, 0}, 0)[0] == 257);
    CHECK(run(all, {257, 0, 0}, 0)[0] == 256);
}

void threads_share_a_program_but_not_their_errors() {
    migraphx::onnx_options ranged;
    ranged.set_default_dyn_dim_value({1, 4});
    const auto program = migraphx::parse_onnx(affine, ranged);
    migraphx::compile_options options;
    options.set_offload_copy();
    options.set_fast_math(false);
    options.set_exhaustive_tune_flag();
    program.compile("cpu", options);

    CHECK(throws([] { migraphx::target("abacus"); }, "abacus"));
    std::vector<std::future<bool>> threads;
    for (size_t rows = 1; rows <= 4; rows++) {
        threads.push_back(std::async(std::launch::async, [&program, rows] {
            bool right = !last_error_has("abacus");
            for (float offset = 0; offset < 200; offset++) {
                right &= run(program, floats(3 * rows, 0), offset) == floats(3 * rows, offset);
            }
            return right;
        }));
    }
    for (auto& thread : threads) CHECK(thread.get());
}

void the_additions_of_2_18_reach_the_library() {
    const migraphx::dynamic_dimension size{"2*n", {{"n", migraphx::dynamic_dimension{1, 4}}}};
    CHECK(size.is_symbolic() && size != migraphx::dynamic_dimension(2, 8));
    CHECK(migraphx::dynamic_dimension("3").is_fixed());
    migraphx::onnx_options parsing;
    parsing.set_dim_param("batch", size);
    auto program = migraphx::parse_onnx(MODELS "/affine.onnx", parsing);
    CHECK(program.get_parameter_shapes()["x"].dyn_dims()[0] == migraphx::dynamic_dimension(2, 8));

    migraphx::compile_options options;
    options.set_compile_mode(migraphx_compile_mode_eager);
    options.set_advance_backend_option("standardize_outputs", true);
    options.set_advance_backend_option("mlss_use_specific_ops", std::vector<std::string>{"conv", "dot"});
    program.compile(migraphx::target("cpu", "{gpu_num_cu: %d}", 60), options);
}

}  // namespace

int main() {
    the_additions_of_2_18_reach_the_library();
    shapes_are_built_from_braces();
    dynamic_shapes_keep_their_dimensions();
    handles_are_owned_borrowed_or_shared();
    arrays_iterate();
    options_reach_the_parser();
    programs_compile_and_run();
    a_trace_reports_and_can_be_stopped();
    quantizing_takes_a_list_of_operators();
    threads_share_a_program_but_not_their_errors();
}
