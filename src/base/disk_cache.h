/* Compiled kernels and tuning records, kept between processes. Nothing here fails: an entry that
 * is damaged is missing.
 *
 * An entry holds its whole key, so two keys with one hash are never confused. */
#pragma once

#include "base/text.h"

typedef struct {
    char *bytes; /* freed with cv_free */
    size_t size;
} cv_binary;

/* The cache's folder as a file descriptor to close, or -1 if there is none that is private. */
int cv_disk_cache_open(bool may_create);
bool cv_disk_cache_read(int cache, const cv_text *key, cv_binary *binary);
void cv_disk_cache_write(int cache, const cv_text *key, const cv_binary *binary);
/* Deletes the entries that were used longest ago, until the rest fit the limit. */
void cv_disk_cache_trim(int cache);
