/* The commands. Each returns false after a failure, whose cause main prints.
 * `detect` and `devices` are given no session. */
#pragma once

#include "options.h"

bool command_run(convolt_session *session, const options *options);
bool command_detect(convolt_session *session, const options *options);
bool command_bench(convolt_session *session, const options *options);
bool command_tune(convolt_session *session, const options *options);
bool command_check(convolt_session *session, const options *options);
bool command_quantize(convolt_session *session, const options *options);
bool command_info(convolt_session *session, const options *options);
bool command_devices(convolt_session *session, const options *options);

static inline bool is_on_gpu(const convolt_session *session) {
    return strchr(convolt_session_device(session)->name, ':') != NULL;
}
