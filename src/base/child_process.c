#include "base/child_process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/transfer.h"

/* The child may wait for ever on a lock that another thread held at the fork. */
enum { PATIENCE_MILLISECONDS = 30000 };

bool cv_fill_in_child(void (*fill)(void *bytes), void *bytes, size_t size) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t child = fork();
    if (child == 0) {
        fill(bytes);
        _exit(!cv_write_fully(ends[1], bytes, size));
    }
    close(ends[1]);
    struct pollfd answer = {.fd = ends[0], .events = POLLIN};
    bool answered = child > 0 && TEMP_FAILURE_RETRY(poll(&answer, 1, PATIENCE_MILLISECONDS)) > 0;
    if (child > 0 && !answered)
        kill(child, SIGKILL);
    answered = answered && cv_read_fully(ends[0], bytes, size);
    close(ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return answered;
}
