/* A compiler that is a program, run with an argument list on files in a private folder. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/gpu/drivers/compiler.h"
#include "backends/gpu/drivers/library.h"
#include "base/memory.h"
#include "base/transfer.h"

enum { FILE_NAME_BYTES = 16 };

typedef struct {
    char folder[PATH_MAX - FILE_NAME_BYTES];
    char source[PATH_MAX], binary[PATH_MAX], log[PATH_MAX];
} workspace;

static cv_status fail_on(const char *action, const char *path, int error) {
    return cv_fail(CONVOLT_DEVICE_ERROR, "cannot %s %s: %s", action, path, strerror(error));
}

static cv_status write_file(const char *path, const char *text) {
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return fail_on("create", path, errno);
    bool written = cv_write_fully(file, text, strlen(text));
    return close(file) == 0 && written ? CONVOLT_OK : fail_on("write", path, errno);
}

static cv_status read_open_file(int file, const char *path, cv_binary *content) {
    struct stat info;
    if (fstat(file, &info) != 0)
        return fail_on("read", path, errno);
    content->size = (size_t)info.st_size;
    content->bytes = cv_alloc(content->size + 1, 1);
    CV_TRY_ALLOC(content->bytes);
    return cv_read_fully(file, content->bytes, content->size) ? CONVOLT_OK
                                                              : fail_on("read", path, errno);
}

/* The content is followed by a NUL. */
static cv_status read_file(const char *path, cv_binary *content) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return fail_on("open", path, errno);
    cv_status status = read_open_file(file, path, content);
    close(file);
    return status;
}

static int start(const cv_compiler *compiler, const workspace *files, pid_t *child) {
    const char *words[CV_MAX_COMPILER_OPTIONS + 5] = {compiler->path};
    int count = 1;
    for (int i = 0; i < compiler->option_count; i++)
        words[count++] = compiler->options[i];
    words[count++] = "-o";
    words[count++] = files->binary;
    words[count] = files->source;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, files->log,
                                                 O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!error)
        error = posix_spawn(child, compiler->path, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static cv_status compile_in(const cv_compiler *compiler, const workspace *files, const char *source,
                            cv_binary *binary, cv_text *log) {
    CV_TRY(write_file(files->source, source));
    pid_t child = 0;
    int error = start(compiler, files, &child);
    if (error)
        return fail_on("start", compiler->path, error);
    /* In a process that ignores SIGCHLD no status comes back, and the output file decides. */
    int ending = 0;
    TEMP_FAILURE_RETRY(waitpid(child, &ending, 0));

    cv_binary messages = {0};
    if (read_file(files->log, &messages) == CONVOLT_OK)
        cv_text_add(log, "%s", messages.bytes);
    cv_free(messages.bytes);
    if (ending != 0)
        return cv_fail(CONVOLT_DEVICE_ERROR, "%s failed", compiler->path);
    return read_file(files->binary, binary);
}

static cv_status compile_by_program(const cv_compiler *compiler, const char *source,
                                    cv_binary *binary, cv_text *log) {
    workspace files;
    const char *temporary = cv_setting("TMPDIR");
    snprintf(files.folder, sizeof files.folder, "%s/convolt-XXXXXX",
             temporary ? temporary : P_tmpdir);
    if (!mkdtemp(files.folder))
        return fail_on("create", files.folder, errno);
    snprintf(files.source, sizeof files.source, "%s/kernel.mu", files.folder);
    snprintf(files.binary, sizeof files.binary, "%s/kernel.mubin", files.folder);
    snprintf(files.log, sizeof files.log, "%s/log", files.folder);

    cv_status status = compile_in(compiler, &files, source, binary, log);
    unlink(files.source);
    unlink(files.binary);
    unlink(files.log);
    rmdir(files.folder);
    return status;
}

bool cv_compiler_from_program(cv_compiler *compiler, const char *folder, const char *name,
                              cv_text *tried) {
    snprintf(compiler->path, sizeof compiler->path, "%s/%s", folder, name);
    compiler->compile = compile_by_program;
    if (access(compiler->path, X_OK) == 0)
        return true;
    cv_text_add(tried, "%s%s", tried->length ? ", " : "", compiler->path);
    return false;
}
