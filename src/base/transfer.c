#include "base/transfer.h"

#include <errno.h>
#include <unistd.h>

bool cv_read_fully(int file, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(file, (char *)bytes + done, size - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool cv_write_fully(int file, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(file, (const char *)bytes + done, size - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}
