#include "backends/gpu/drivers/compiler.h"

#include <stdio.h>
#include <sys/stat.h>

#include "backends/gpu/drivers/library.h"
#include "base/memory.h"
#include "base/paths.h"

static cv_status checked(int result, const char *step) {
    if (result == 0)
        return CONVOLT_OK;
    return cv_fail(CONVOLT_DEVICE_ERROR, "the kernel compiler's %s failed with error %d", step,
                   result);
}

static cv_status fetch_log(const cv_rtc_api *rtc, void *program, cv_text *log) {
    size_t size = 0;
    CV_TRY(checked(rtc->GetProgramLogSize(program, &size), "GetProgramLogSize"));
    char *chars = cv_alloc(size + 1, 1);
    CV_TRY_ALLOC(chars);
    cv_status status = checked(rtc->GetProgramLog(program, chars), "GetProgramLog");
    cv_text_add(log, "%s", chars);
    cv_free(chars);
    return status;
}

static cv_status build(const cv_compiler *compiler, void *program, cv_binary *binary,
                       cv_text *log) {
    const cv_rtc_api *rtc = &compiler->rtc;
    int result = rtc->CompileProgram(program, compiler->option_count, compiler->options);
    CV_TRY(fetch_log(rtc, program, log));
    CV_TRY(checked(result, "CompileProgram"));
    CV_TRY(checked(rtc->GetBinarySize(program, &binary->size), "GetBinarySize"));
    binary->bytes = cv_alloc_data(binary->size);
    CV_TRY_ALLOC(binary->bytes);
    return checked(rtc->GetBinary(program, binary->bytes), "GetBinary");
}

static cv_status compile_in_process(const cv_compiler *compiler, const char *source,
                                    cv_binary *binary, cv_text *log) {
    void *program = NULL;
    CV_TRY(checked(compiler->rtc.CreateProgram(&program, source, "kernel", 0, NULL, NULL),
                   "CreateProgram"));
    cv_status status = build(compiler, program, binary, log);
    compiler->rtc.DestroyProgram(&program);
    return status;
}

cv_status cv_compiler_from_library(cv_compiler *compiler, void *library, const char *prefix,
                                   const char *fetch) {
    cv_rtc_api *rtc = &compiler->rtc;
#define BIND(name, suffix, parameters)                                                             \
    CV_TRY(cv_library_bind(library, prefix, #name, (void *)&rtc->name));
    CV_RTC_CALLS(BIND)
#undef BIND
    char fetch_size[64];
    snprintf(fetch_size, sizeof fetch_size, "%sSize", fetch);
    CV_TRY(cv_library_bind(library, prefix, fetch_size, (void *)&rtc->GetBinarySize));
    CV_TRY(cv_library_bind(library, prefix, fetch, (void *)&rtc->GetBinary));
    snprintf(compiler->path, sizeof compiler->path, "%s",
             cv_library_path((const void *)rtc->CreateProgram));
    compiler->prefix = prefix;
    compiler->fetch = fetch;
    compiler->compile = compile_in_process;
    return CONVOLT_OK;
}

void cv_compiler_add_option(cv_compiler *compiler, const char *option) {
    compiler->options[compiler->option_count++] = option;
}

/* The file's size and time tell patch releases apart, which version numbers do not. */
void cv_compiler_identify(const cv_compiler *compiler, cv_text *text) {
    struct stat file = {0};
    stat(compiler->path, &file);
    cv_text_add(text, "// %s %lld %lld", compiler->path + cv_folder_length(compiler->path),
                (long long)file.st_size, (long long)file.st_mtime);
    for (int i = 0; i < compiler->option_count; i++)
        cv_text_add(text, " %s", compiler->options[i]);
    cv_text_add(text, "\n");
}
