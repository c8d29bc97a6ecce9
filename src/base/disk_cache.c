#include "base/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/settings.h"
#include "base/transfer.h"

enum { DEFAULT_LIMIT_BYTES = 512 << 20, MAX_BINARY_BYTES = 64 << 20, NAME_BYTES = 64 };

/* The key and then the binary follow it. */
typedef struct {
    uint64_t key_size, binary_size, binary_hash;
} entry_header;

static bool choose_folder(char path[PATH_MAX]) {
    static const struct {
        const char *variable, *below;
    } places[] = {
        {"CONVOLT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/convolt"}, {"HOME", "/.cache/convolt"}};
    for (int i = 0; i < CV_COUNT(places); i++) {
        const char *root = cv_setting(places[i].variable);
        if (root)
            return snprintf(path, PATH_MAX, "%s%s/kernels", root, places[i].below) < PATH_MAX;
    }
    return false;
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

int cv_disk_cache_open(bool may_create) {
    char path[PATH_MAX];
    if (!choose_folder(path))
        return -1;
    if (may_create && access(path, F_OK) != 0)
        make_folders(path);
    int cache = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (cache < 0)
        return -1;
    /* Whoever else can write here could run code on our GPU. */
    struct stat folder;
    if (fstat(cache, &folder) == 0 && folder.st_uid == geteuid() &&
        !(folder.st_mode & (S_IWGRP | S_IWOTH)))
        return cache;
    close(cache);
    return -1;
}

static void name_entry(const cv_text *key, char name[NAME_BYTES]) {
    snprintf(name, NAME_BYTES, "%016" PRIx64 ".kernel",
             cv_hash(CV_HASH_SEED, key->chars, key->length));
}

static bool read_entry(int file, const cv_text *key, cv_binary *binary) {
    entry_header header;
    if (!cv_read_fully(file, &header, sizeof header) || header.key_size != key->length ||
        header.binary_size > MAX_BINARY_BYTES)
        return false;
    char *bytes = cv_alloc_data((size_t)cv_max((int64_t)key->length, (int64_t)header.binary_size));
    bool is_sound = bytes && cv_read_fully(file, bytes, key->length) &&
                    memcmp(bytes, key->chars, key->length) == 0 &&
                    cv_read_fully(file, bytes, header.binary_size) &&
                    cv_hash(CV_HASH_SEED, bytes, header.binary_size) == header.binary_hash;
    if (is_sound)
        *binary = (cv_binary){bytes, header.binary_size};
    else
        cv_free(bytes);
    return is_sound;
}

bool cv_disk_cache_read(int cache, const cv_text *key, cv_binary *binary) {
    if (cache < 0)
        return false;
    char name[NAME_BYTES];
    name_entry(key, name);
    int file = openat(cache, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return false;
    bool found = read_entry(file, key, binary);
    if (found)
        futimens(file, NULL);
    close(file);
    return found;
}

void cv_disk_cache_write(int cache, const cv_text *key, const cv_binary *binary) {
    if (cache < 0)
        return;
    char name[NAME_BYTES], draft[NAME_BYTES];
    name_entry(key, name);
    struct timespec now = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(draft, sizeof draft, "%.16s-%d-%ld.kernel", name, (int)getpid(), now.tv_nsec);
    int file = openat(cache, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    entry_header header = {key->length, binary->size,
                           cv_hash(CV_HASH_SEED, binary->bytes, binary->size)};
    bool written = cv_write_fully(file, &header, sizeof header) &&
                   cv_write_fully(file, key->chars, key->length) &&
                   cv_write_fully(file, binary->bytes, binary->size);
    if (close(file) != 0 || !written || renameat(cache, draft, cache, name) != 0)
        unlinkat(cache, draft, 0);
}

typedef struct {
    char name[NAME_BYTES];
    int64_t bytes;
    double used_at;
} listed_entry;

static bool describe_entry(int cache, const char *name, listed_entry *entry) {
    const char *extension = strrchr(name, '.');
    struct stat file;
    if (!extension || strcmp(extension, ".kernel") != 0 || strlen(name) >= NAME_BYTES ||
        fstatat(cache, name, &file, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    memcpy(entry->name, name, strlen(name) + 1);
    entry->bytes = file.st_size;
    entry->used_at = (double)file.st_mtime + 1e-9 * (double)file.st_mtim.tv_nsec;
    return true;
}

static int newest_first(const void *a, const void *b) {
    double first = ((const listed_entry *)a)->used_at, second = ((const listed_entry *)b)->used_at;
    return (first < second) - (first > second);
}

static void delete_oldest(int cache, listed_entry *entries, size_t count) {
    qsort(entries, count, sizeof *entries, newest_first);
    const char *asked = cv_setting("CONVOLT_CACHE_BYTES");
    int64_t limit = asked ? strtoll(asked, NULL, 10) : DEFAULT_LIMIT_BYTES, total = 0;
    for (size_t i = 0; i < count; i++) {
        total += entries[i].bytes;
        if (total > limit)
            unlinkat(cache, entries[i].name, 0);
    }
}

static void trim_listed(int cache, DIR *folder) {
    size_t capacity = 0, count = 0;
    while (readdir(folder))
        capacity++;
    listed_entry *entries = cv_alloc(capacity, sizeof *entries);
    if (!entries)
        return;
    rewinddir(folder);
    for (const struct dirent *file = NULL; count < capacity && (file = readdir(folder));)
        count += describe_entry(cache, file->d_name, &entries[count]);
    delete_oldest(cache, entries, count);
    cv_free(entries);
}

void cv_disk_cache_trim(int cache) {
    int copy = cache < 0 ? -1 : fcntl(cache, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return;
    DIR *folder = fdopendir(copy);
    if (!folder) {
        close(copy);
        return;
    }
    trim_listed(cache, folder);
    closedir(folder);
}
