#include "host_compiler.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>

std::string read_file(const std::string &path) {
    std::ostringstream content;
    content << std::ifstream(path, std::ios::binary).rdbuf();
    return content.str();
}

// Each file of PTX is skipped, and its twin in device/ read in its place.
static void substitute_twins(std::string &source) {
    for (std::string name : {"cuda", "warp", "async_copy", "bulk_copy", "clusters", "tensor_copy",
                             "wgmma", "wgmma_shared", "wgmma_transposed"}) {
        std::string guard = "#ifndef INCLUDED_intrinsics_" + name + "_cuh\n";
        for (size_t at = 0; (at = source.find(guard, at)) != std::string::npos;)
            source.replace(at, guard.size(), "#include \"" + name + ".h\"\n#if 0\n");
    }
}

// The MUSA prelude is compiled as it is, but for the one declaration that the host cannot give.
static void substitute_dynamic_shared(std::string &source) {
    std::string declaration = "extern __shared__ __align__(16) char dynamic_shared[];";
    size_t at = source.find(declaration);
    if (at != std::string::npos)
        source.replace(at, declaration.size(), "char *dynamic_shared = machine->dynamic_shared;");
}

static bool run(const std::vector<std::string> &words, const std::string &log_path) {
    std::vector<char *> arguments;
    arguments.reserve(words.size() + 1);
    for (const std::string &word : words)
        arguments.push_back(const_cast<char *>(word.c_str()));
    arguments.push_back(nullptr);
    // A sanitizer that is preloaded into the tests should not watch the compiler.
    std::vector<char *> environment;
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            environment.push_back(*entry);
    environment.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log_path.c_str(), O_WRONLY | O_CREAT,
                                     S_IRUSR | S_IWUSR);
    pid_t child = 0;
    int status = -1;
    if (!posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environment.data()))
        waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

Compilation compile_for_host(std::string source, const std::string &architecture) {
    char folder[] = P_tmpdir "/convolt-double-XXXXXX";
    if (!mkdtemp(folder))
        return {false, "", "cannot make a temporary folder"};
    std::string input = folder + std::string("/kernel.cpp"), output = input + ".so",
                log = input + ".log";
    substitute_twins(source);
    substitute_dynamic_shared(source);
    std::ofstream(input) << "#include \"builtins.h\"\n" << source << "\n#include \"entry.h\"\n";

    // The sanitizer's handlers are in builtins.h, and the C library is already in the process.
    bool succeeded = run({HOST_COMPILER,
                          "-std=c++17",
                          "-Og",
                          "-w",
                          "-pipe",
                          "-shared",
                          "-fPIC",
                          "-nostdlib",
                          "-nostdinc",
                          "-fvisibility=hidden",
                          "-fno-exceptions",
                          "-fno-strict-aliasing",
                          "-fno-math-errno",
                          "-fwrapv",
                          "-fsigned-char",
                          "-fno-asynchronous-unwind-tables",
                          "-fsanitize=alignment,bounds",
                          "-I" DEVICE_HEADERS,
                          "-D" + architecture,
                          input,
                          "-o",
                          output},
                         log);
    Compilation result = {succeeded, read_file(output), read_file(log)};
    for (const std::string &path : {input, output, log})
        unlink(path.c_str());
    rmdir(folder);
    return result;
}
