// Compiles GPU source for the host, as a shared object that the emulator can run.
#pragma once

#include <string>

// Starts a binary from MTRTC, which the MUSA driver loads by a call of its own.
constexpr char FAT_BINARY_HEADER[] = "fat binary";

struct Compilation {
    bool succeeded;
    std::string binary, log;
};

// `architecture` is a definition such as "__CUDA_ARCH__=900".
Compilation compile_for_host(std::string source, const std::string &architecture);
std::string read_file(const std::string &path);
