// libhiprtc. A code object here is the source under a line that names its architecture: the runtime compiles it when it
// is first launched.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string>

#include "code_object.h"

namespace {

constexpr int SUCCESS = 0, INVALID_INPUT = 3, INVALID_OPTION = 5;
const std::string TRIPLE = "amdgcn-amd-amdhsa--";
// gfx1250 is left out, to stand for a card that is newer than its ROCm.
const std::string KNOWN[] = {TRIPLE + "gfx906",  TRIPLE + "gfx908",  TRIPLE + "gfx90a",  TRIPLE + "gfx942",
                             TRIPLE + "gfx950",  TRIPLE + "gfx1010", TRIPLE + "gfx1030", TRIPLE + "gfx1100",
                             TRIPLE + "gfx1101", TRIPLE + "gfx1102", TRIPLE + "gfx1103", TRIPLE + "gfx1150",
                             TRIPLE + "gfx1151", TRIPLE + "gfx1152", TRIPLE + "gfx1153", TRIPLE + "gfx1200",
                             TRIPLE + "gfx1201"};

struct Program {
    std::string source, code, log;
};

}  // namespace

extern "C" {

// The real library has these from libamd_comgr, its compiler.
int amd_comgr_get_isa_count(size_t* count) { return *count = std::size(KNOWN), SUCCESS; }

int amd_comgr_get_isa_name(size_t index, const char** name) {
    return index < std::size(KNOWN) ? (*name = KNOWN[index].c_str(), SUCCESS) : 2;
}

int hiprtcCreateProgram(Program** program, const char* source, const char*, int headers, const char**, const char**) {
    if (!program || !source || headers != 0) return INVALID_INPUT;
    return *program = new Program{source, "", ""}, SUCCESS;
}

int hiprtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }

int hiprtcCompileProgram(Program* program, int count, const char** options) {
    const std::string flag = "--offload-arch=";
    std::string architecture;
    for (int i = 0; i < count; i++)
        if (options[i] == std::strstr(options[i], flag.c_str())) architecture = options[i] + flag.size();
    if (architecture.empty()) return program->log = "the stand-in needs " + flag, INVALID_OPTION;
    if (std::getenv("HIP_STAND_IN_COMPILER_FAILS")) return program->log = "told to fail", INVALID_OPTION;
    for (const std::string& known : KNOWN)
        if (known == TRIPLE + architecture)
            return program->code = stand_in::CODE_OBJECT_MARK + architecture + "\n" + program->source + '\0', SUCCESS;
    std::fprintf(stderr, "HIP stand-in: hiprtc crashes on an unknown architecture, such as %s\n", architecture.c_str());
    std::abort();
}

int hiprtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size(), SUCCESS; }
int hiprtcGetProgramLog(Program* program, char* log) { return program->log.copy(log, program->log.size()), SUCCESS; }
int hiprtcGetCodeSize(Program* program, size_t* size) { return *size = program->code.size(), SUCCESS; }
int hiprtcGetCode(Program* program, char* code) { return program->code.copy(code, program->code.size()), SUCCESS; }
}
