// The stand-in for mcc. It takes only the options that public projects are known to give it.
#include <cstdio>
#include <fstream>
#include <set>

#include "host_compiler.h"

static int fail(const std::string &message) {
    fprintf(stderr, "mcc: %s\n", message.c_str());
    return 1;
}

int main(int count, char **words) {
    const std::string target = "--cuda-gpu-arch=mp_", suffix = ".mu";
    std::set<std::string> options;
    std::string input, output, architecture;
    for (int i = 1; i < count; i++) {
        std::string word = words[i];
        if (word == "-o" && i + 1 < count)
            output = words[++i];
        else if (word.rfind(target, 0) == 0)
            architecture = word.substr(target.size());
        else if (word[0] == '-')
            options.insert(word);
        else
            input = word;
    }
    if (!options.erase("--cuda-device-only") || !options.erase("-std=c++17"))
        return fail("only device code in C++17 is emulated");
    options.erase("-O2");
    options.erase("-fno-strict-aliasing");
    if (!options.empty())
        return fail("unknown option " + *options.begin());
    if (input.size() < suffix.size() || input.substr(input.size() - suffix.size()) != suffix)
        return fail("the source's name must end in " + suffix);

    Compilation result = compile_for_host(read_file(input), "__MUSA_ARCH__=" + architecture + "0");
    if (!result.succeeded)
        return fail(result.log);
    std::ofstream(output, std::ios::binary) << result.binary;
    return 0;
}
