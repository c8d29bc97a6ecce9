/* What a session's segments share: the back end, and the locks around it. */
#pragma once

#include <pthread.h>

#include "runtime/backend.h"

/* A fork waits for both locks, so a child never inherits a plan that is half made. */
typedef struct cv_device {
    cv_backend *backend;
    cv_text notice;                 /* see convolt_session_notice */
    pthread_mutex_t planning;       /* held around the back end's `prepare` and `release` */
    pthread_mutex_t lookup;         /* guards the lists of plans; taken after `planning` */
    struct cv_device *next, **link; /* among all that are open */
} cv_device;

/* Chooses by the name of the device. `options` may be NULL. The caller frees `notice`. */
cv_status cv_backend_create(const convolt_options *options, cv_backend **backend, cv_text *notice);

/* `device` starts as zeros. Close it after a failure too. */
cv_status cv_device_open(cv_device *device, const convolt_options *options);
void cv_device_close(cv_device *device);
