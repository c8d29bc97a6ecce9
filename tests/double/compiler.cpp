// The stand-in for libnvrtc, or with -DMUSA for libmtrtc.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "host_compiler.h"

#ifdef MUSA
#define API(name) extern "C" __attribute__((visibility("default"))) int mtrtc##name
#define BINARY_API(suffix) API(GetFatBin##suffix)
#else
#define API(name) extern "C" __attribute__((visibility("default"))) int nvrtc##name
#define BINARY_API(suffix) API(GetCUBIN##suffix)
#endif

namespace {

enum { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION_FAILED = 6 };

#ifdef MUSA
constexpr const char *TARGET_OPTION = "--gpu-architecture=mp_", *TARGET_MACRO = "__MUSA_ARCH__=";
constexpr const char *OTHER_OPTIONS[] = {"--use_fast_math", "--include-path=", "--ftz=", "-w"};
#else
constexpr const char *TARGET_OPTION = "--gpu-architecture=sm_", *TARGET_MACRO = "__CUDA_ARCH__=";
constexpr const char *OTHER_OPTIONS[] = {"--std=c++17", "--device-as-default-execution-space",
                                         "--modify-stack-limit=false",
                                         "--ptxas-options=", "--minimal"};
constexpr int ARCHITECTURES[] = {75, 80, 86, 89, 90, 100, 120};
#endif

struct Program {
    std::string source;
    Compilation result;
};

} // namespace

API(CreateProgram)
(Program **program, const char *source, const char *, int, const char *const *,
 const char *const *) {
    *program = new Program{source, {}};
    return SUCCESS;
}

API(CompileProgram)(Program *program, int count, const char *const *options) {
    int architecture = 0;
    for (int i = 0; i < count; i++) {
        std::string option = options[i];
        auto begins = [&option](const char *start) { return option.rfind(start, 0) == 0; };
        if (begins(TARGET_OPTION)) {
            architecture = std::stoi(option.substr(strlen(TARGET_OPTION)));
        } else if (std::none_of(std::begin(OTHER_OPTIONS), std::end(OTHER_OPTIONS), begins)) {
            program->result.log = "refused option " + option;
            return INVALID_OPTION;
        }
    }
    program->result =
        compile_for_host(program->source, TARGET_MACRO + std::to_string(10 * architecture));
#ifdef MUSA
    program->result.binary.insert(0, FAT_BINARY_HEADER, sizeof FAT_BINARY_HEADER);
#endif
    return program->result.succeeded ? SUCCESS : COMPILATION_FAILED;
}

API(GetProgramLogSize)(Program *program, size_t *size) {
    *size = program->result.log.size() + 1;
    return SUCCESS;
}

API(GetProgramLog)(Program *program, char *log) {
    memcpy(log, program->result.log.c_str(), program->result.log.size() + 1);
    return SUCCESS;
}

BINARY_API(Size)(Program *program, size_t *size) {
    *size = program->result.binary.size();
    return SUCCESS;
}

BINARY_API()(Program *program, char *binary) {
    std::copy(program->result.binary.begin(), program->result.binary.end(), binary);
    return SUCCESS;
}

API(DestroyProgram)(Program **program) {
    delete *program;
    *program = nullptr;
    return SUCCESS;
}

#ifndef MUSA

API(Version)(int *major, int *minor) {
    // A copy of this library may stand for another release, as its folder's name says.
    Dl_info own;
    dladdr(ARCHITECTURES, &own);
    const char *release = strstr(own.dli_fname, "/nvrtc-");
    *major = 13;
    *minor = 0;
    if (release) {
        char *dot = nullptr;
        *major = static_cast<int>(strtol(release + strlen("/nvrtc-"), &dot, 10));
        *minor = static_cast<int>(strtol(dot + 1, nullptr, 10));
    }
    return SUCCESS;
}

API(GetNumSupportedArchs)(int *count) {
    *count = std::size(ARCHITECTURES);
    return SUCCESS;
}

API(GetSupportedArchs)(int *architectures) {
    std::copy(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architectures);
    return SUCCESS;
}

#endif
