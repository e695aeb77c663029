// usage: plain_step MODEL CAPACITY LENGTH TOKEN LOGITS
// Runs a decoder's step as ONNX Runtime's provider does: with fixed sizes, on device memory, and with one buffer as both
// the past and the present of each cache. The past is zeros. Prints the median milliseconds, and writes the logits.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <migraphx/migraphx_ext.hpp>

int main(int argc, char** argv) {
    if (argc != 6) return 2;
    const size_t capacity = std::stoul(argv[2]), length = std::stoul(argv[3]);
    migraphx::onnx_options reading;
    reading.set_default_dim_value(1);
    for (const char* name : {"past_sequence_length", "total_sequence_length"})
        migraphx::ext::set_dim_param(reading, name, {capacity, capacity});
    auto program = migraphx::parse_onnx(argv[1], reading);
    migraphx::compile_options compiling;
    compiling.set_offload_copy(false);
    program.compile(migraphx::target("gpu"), compiling);

    auto shapes = program.get_parameter_shapes();
    migraphx::program_parameters parameters;
    std::vector<migraphx::argument> buffers;
    const auto add = [&](const std::string& name, std::vector<int64_t> values) {
        values.resize(shapes[name.c_str()].bytes() / sizeof(int64_t) + 1);
        buffers.push_back(migraphx::ext::to_gpu(migraphx::argument(shapes[name.c_str()], values.data())));
        parameters.add(name.c_str(), buffers.back());
    };
    add("main:#output_0", {});
    add("input_ids", {std::stol(argv[4])});
    add("attention_mask", std::vector<int64_t>(length, 1));
    for (size_t cache = 0; cache + 1 < program.get_output_shapes().size(); cache++) {
        add("past_key_values." + std::to_string(cache / 2) + (cache % 2 ? ".value" : ".key"), {});
        parameters.add(("main:#output_" + std::to_string(cache + 1)).c_str(), buffers.back());
    }

    std::vector<double> times(200);
    for (double& time : times) {
        const auto began = std::chrono::steady_clock::now();
        migraphx_arguments_t results;
        migraphx::call(migraphx_program_run_async, &results, program.get_handle_ptr(), parameters.get_handle_ptr(),
                       nullptr, "CUstream_st");
        migraphx::ext::gpu_sync();
        migraphx_arguments_destroy(results);
        time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count();
    }
    std::sort(times.begin(), times.end());
    std::cout << times[times.size() / 2] << '\n';
    const auto logits = migraphx::ext::from_gpu(buffers[0]);
    std::ofstream(argv[5], std::ios::binary).write(logits.data(), logits.get_shape().bytes());
}
