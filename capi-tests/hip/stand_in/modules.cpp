// Modules and launches. A kernel is compiled with the host's compiler when it is first launched, and kept in the
// folder STAND_IN_KERNELS for other processes.
#include <dlfcn.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <sstream>

#include "code_object.h"
#include "runtime.h"

extern char** environ;

namespace stand_in {
namespace {

namespace fs = std::filesystem;

bool succeeds(std::vector<std::string> command) {
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    pid_t child;
    int status;
    return posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) == 0 &&
           waitpid(child, &status, 0) == child && status == 0;
}

fs::path compiled(const std::string& source) {
    static std::atomic<unsigned> compiles;
    const std::string wave = std::to_string(wave_width()), target = architecture();
    const auto name = std::to_string(std::hash<std::string>()(source)) + "-" + STAND_IN_LANGUAGE_VERSION;
    const fs::path library = fs::path(STAND_IN_KERNELS) / (name + ".so");
    if (fs::exists(library)) return library;
    const std::string draft = library.string() + "." + std::to_string(getpid()) + "." + std::to_string(compiles++);
    fs::create_directories(library.parent_path());
    std::ofstream(draft + ".cpp") << source;
    // A misaligned vector access traps, as it does on some GPUs.
    if (!succeeds({STAND_IN_COMPILER, "-std=c++17", "-O1", "-march=native", "-w", "-Wno-psabi", "-pipe", "-fPIC", "-shared",
                   "-nostdlib", "-fvisibility=hidden", "-fno-exceptions", "-fno-strict-aliasing", "-fwrapv",
                   "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-DSTAND_IN_WAVE=" + wave,
                   "-D__" + target + "__", "-include", STAND_IN_LANGUAGE, draft + ".cpp", "-o", draft, "-lm", "-lgcc", "-lc"}))
        fail("the host's compiler refuses " + draft + ".cpp");
    fs::remove(draft + ".cpp");
    fs::rename(draft, library);
    return library;
}

// A compiled kernel.
struct Kernel {
    void* const library;
    const Entry* entry;

    explicit Kernel(const fs::path& path) : library(dlopen(path.c_str(), RTLD_NOW)) {
        if (!library) fail(dlerror());
        entry = (const Entry*)dlsym(library, "stand_in_entry");
    }
    ~Kernel() { dlclose(library); }

    void run(Machine& machine) const {
        struct Shared {
            const char *inside, *start;
            size_t bytes;
        } shared{(const char*)entry->attach(&machine), nullptr, 0};
        const auto visit = [](dl_phdr_info* module, size_t, void* data) {
            Shared& found = *(Shared*)data;
            for (const auto* segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
                if (segment->p_type == PT_TLS && size_t(found.inside - (char*)module->dlpi_tls_data) < segment->p_memsz)
                    return found.start = (char*)module->dlpi_tls_data, found.bytes = segment->p_memsz, 1;
            return 0;
        };
        if (!dl_iterate_phdr(visit, &shared)) fail("a kernel's shared memory cannot be found");
        // The allowance is for the byte that `attach` gives, with its padding.
        if (shared.bytes > SHARED_BYTES + 16) fail("a kernel has more shared memory than a device does");
        run_grid(*entry, machine, (void*)shared.start, shared.bytes);
    }
};

}  // namespace

struct Function {
    std::string source;
    int device;
    std::once_flag once{};
    std::shared_ptr<const Kernel> kernel{};

    Function(std::string text, int number) : source(std::move(text)), device(number) {}
};

struct Module {
    std::string source;
    int device;
    std::list<Function> functions;
};

Status prepare_launch(Function* function, Index3 grid, Index3 threads, unsigned shared_bytes, void** parameters,
                      Work& work) {
    if (!function || !parameters) return refuse(INVALID_VALUE);
    if (function->device != current_device()) return refuse(INVALID_DEVICE);
    if (grid.x == 0 || threads.x == 0 || threads.x > 1024 || uint64_t{grid.x} * threads.x >> 32)
        return refuse(INVALID_CONFIGURATION);
    if (grid.y * grid.z * threads.y * threads.z != 1 || shared_bytes != 0)
        fail("only launches along x, with static shared memory, are modelled");
    std::call_once(function->once, [=] { function->kernel = std::make_shared<Kernel>(compiled(function->source)); });
    const unsigned bytes = function->kernel->entry->argument_bytes;
    if (bytes > 4096) return refuse(INVALID_VALUE);
    std::vector<uintptr_t> words((bytes + 7) / 8);
    std::memcpy(words.data(), parameters[0], bytes);
    const auto held = lock();
    for (uintptr_t& word : words) word = as_kernel_argument(word);
    // AMD's runtime frees a module's code at once, whatever is still queued.
    work = [loaded = std::weak_ptr(function->kernel), words, grid, threads] {
        const auto kernel = loaded.lock();
        if (!kernel) fail("use after free: a kernel ran after its module was unloaded");
        Machine machine{{}, {}, threads, grid, words.data(), nullptr, nullptr, nullptr};
        kernel->run(machine);
    };
    return SUCCESS;
}

extern "C" {

Status hipModuleLoadData(Module** module, const char* image) {
    if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
        // A real hiprtc made this. It cannot run here, but HIP_STAND_IN_CODE_OBJECTS can name a folder to keep it in.
        const auto& header = *(const Elf64_Ehdr*)image;
        const std::string whole(image, header.e_shoff + header.e_shnum * header.e_shentsize);
        if (const char* folder = std::getenv("HIP_STAND_IN_CODE_OBJECTS"))
            std::ofstream(fs::path(folder) / (std::to_string(std::hash<std::string>()(whole)) + ".hsaco")) << whole;
        return *module = new Module{"#error a real code object cannot run on the stand-in", current_device(), {}}, SUCCESS;
    }
    const std::string own = CODE_OBJECT_MARK + architecture() + "\n";
    if (std::strncmp(image, CODE_OBJECT_MARK, std::strlen(CODE_OBJECT_MARK)) != 0) return refuse(INVALID_IMAGE);
    if (std::strncmp(image, own.c_str(), own.size()) != 0) return refuse(NO_BINARY_FOR_GPU);
    return *module = new Module{image, current_device(), {}}, SUCCESS;
}

Status hipModuleUnload(Module* module) {
    const auto held = lock();
    return delete module, SUCCESS;
}

Status hipModuleGetFunction(Function** function, Module* module, const char* name) {
    *function = &module->functions.emplace_back(module->source + "\nSTAND_IN_ENTRY(" + name + ")\n", module->device);
    return SUCCESS;
}

Status hipModuleLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned threads_x,
                             unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream* stream,
                             void** parameters, void** extra) {
    Work work;
    const Index3 grid{grid_x, grid_y, grid_z}, threads{threads_x, threads_y, threads_z};
    if (extra) return refuse(INVALID_VALUE);
    if (const Status status = prepare_launch(function, grid, threads, shared_bytes, parameters, work)) return status;
    const auto held = lock();
    const Status status = check_stream_device(stream, function->device);
    return status ? status : enqueue(stream, std::move(work));
}
}

}  // namespace stand_in
