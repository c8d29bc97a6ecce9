#include "base/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COPY_CHUNK_BYTES = 1 << 20 };

static cv_status system_failure(const char *path) {
    return cv_fail(errno == ENOMEM ? CONVOLT_OUT_OF_MEMORY : CONVOLT_IO_ERROR, "cannot read %s: %m",
                   path);
}

static cv_status map_descriptor(int descriptor, const char *path, cv_mapped_file *file) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return system_failure(path);
    if (!S_ISREG(facts.st_mode))
        return cv_fail(CONVOLT_IO_ERROR, "cannot read %s: not a regular file", path);
    size_t size = (size_t)facts.st_size;
    const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (bytes == MAP_FAILED)
        return system_failure(path);
    *file = (cv_mapped_file){bytes, size};
    return CONVOLT_OK;
}

cv_status cv_mapped_file_open(const char *path, cv_mapped_file *file) {
    *file = (cv_mapped_file){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return system_failure(path);
    cv_status status = map_descriptor(descriptor, path, file);
    close(descriptor);
    return status;
}

void cv_mapped_file_close(cv_mapped_file *file) {
    if (file->size)
        munmap((void *)file->bytes, file->size);
    *file = (cv_mapped_file){0};
}

/* One call for many new pages is quicker than a fault for each. */
static void populate(uint8_t *memory, size_t size, size_t page) {
    enum { POPULATE_WRITE = 23 }; /* MADV_POPULATE_WRITE, which older headers lack */
    size_t lead = (uintptr_t)memory % page;
    if (size >= 4 * page)
        madvise(memory - lead, lead + size, POPULATE_WRITE);
}

void cv_mapped_copy(void *target, const uint8_t *source, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t done = 0; done < size; done += COPY_CHUNK_BYTES) {
        size_t chunk = size - done < COPY_CHUNK_BYTES ? size - done : COPY_CHUNK_BYTES;
        const uint8_t *from = source + done;
        populate((uint8_t *)target + done, chunk, page);
        memcpy((uint8_t *)target + done, from, chunk);
        size_t lead = (uintptr_t)from % page;
        if (chunk >= page)
            madvise((void *)(from - lead), lead + chunk, MADV_DONTNEED);
    }
}
