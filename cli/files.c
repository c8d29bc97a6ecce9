#include "files.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

FILE *open_input(const char *path) {
    FILE *file = strcmp(path, "-") == 0 ? fdopen(dup(STDIN_FILENO), "rb") : fopen(path, "rb");
    if (!file)
        set_failure("%s", strerror(errno));
    return file;
}

bool read_stream(FILE *file, file_content *content) {
    *content = (file_content){0};
    const char *cause = read_whole_file(file, content);
    if (!cause)
        return true;
    free(content->bytes);
    *content = (file_content){0};
    return fail("%s", cause);
}

bool read_file(const char *path, file_content *content) {
    FILE *file = open_input(path);
    if (!file)
        return false;
    bool complete = read_stream(file, content);
    fclose(file);
    return complete;
}

/* The main thread changes the list of drafts only while it holds these signals back. */
static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static sigset_t ending_set;
static pthread_t main_thread;
static draft *newest_draft;

static void remove_drafts_and_end(int number) {
    if (pthread_self() != main_thread) {
        pthread_kill(main_thread, number);
        return;
    }
    for (const draft *draft = newest_draft; draft; draft = draft->older)
        unlink(draft->temporary);
    signal(number, SIG_DFL);
    raise(number);
}

void drafts_watch_signals(void) {
    main_thread = pthread_self();
    sigemptyset(&ending_set);
    for (size_t i = 0; i < COUNT(endings); i++) {
        sigaddset(&ending_set, endings[i]);
        if (signal(endings[i], remove_drafts_and_end) == SIG_IGN)
            signal(endings[i], SIG_IGN); /* as nohup asks */
    }
    signal(SIGXFSZ, SIG_IGN); /* so that a write fails, and its draft is removed */
}

static void hold_signals(bool held) {
    pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &ending_set, NULL);
}

static void forget_temporary(draft *gone) {
    for (draft **link = &newest_draft; *link; link = &(*link)->older)
        if (*link == gone) {
            *link = gone->older;
            break;
        }
    free(gone->temporary);
    gone->temporary = NULL;
}

static bool cannot_write(const char *path) {
    return fail("cannot write %s: %s", path, strerror(errno));
}

bool draft_open(draft *draft, const char *path) {
    static unsigned serial;
    memset(draft, 0, sizeof *draft);
    draft->path = format_text("%s", path);
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        draft->file = fopen(path, "wb"); /* a pipe or device is written to, never replaced */
        return draft->file || cannot_write(path);
    }
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash - path) + 1 : 0;
    hold_signals(true);
    do {
        free(draft->temporary);
        draft->temporary =
            format_text("%.*s.convolt-%d-%u", folder_length, path, getpid(), serial++);
        draft->file = fopen(draft->temporary, "wbx");
    } while (!draft->file && errno == EEXIST);
    draft->older = newest_draft;
    newest_draft = draft;
    hold_signals(false);
    return draft->file || cannot_write(path);
}

bool draft_close(draft *draft) {
    bool written = !ferror(draft->file);
    written &= fclose(draft->file) == 0;
    draft->file = NULL;
    return written || cannot_write(draft->path);
}

bool drafts_publish(draft *drafts, size_t count) {
    bool published = true;
    hold_signals(true);
    for (draft *draft = drafts; published && draft < drafts + count; draft++) {
        published = !draft->temporary || rename(draft->temporary, draft->path) == 0 ||
                    cannot_write(draft->path);
        if (published)
            forget_temporary(draft);
    }
    hold_signals(false);
    return published;
}

void draft_free(draft *draft) {
    if (draft->file)
        fclose(draft->file);
    if (draft->temporary) {
        hold_signals(true);
        unlink(draft->temporary);
        forget_temporary(draft);
        hold_signals(false);
    }
    free(draft->path);
}

bool make_folder_for(const char *path) {
    char *copy = format_text("%s", path);
    bool made = true;
    for (char *slash = strchr(copy + 1, '/'); made && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        made = mkdir(copy, 0777) == 0 || errno == EEXIST ||
               fail("cannot make the folder %s: %s", copy, strerror(errno));
        *slash = '/';
    }
    free(copy);
    return made;
}

bool save_file(const char *path, const file_content *content) {
    draft draft = {0};
    bool saved = make_folder_for(path) && draft_open(&draft, path);
    if (saved) {
        fwrite(content->bytes, 1, content->size, draft.file);
        saved = draft_close(&draft) && drafts_publish(&draft, 1);
    }
    draft_free(&draft);
    return saved;
}
