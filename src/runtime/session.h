/* A model made ready for one device. */
#pragma once

#include "runtime/merger.h"
#include "runtime/model.h"
#include "runtime/program.h"

struct convolt_session {
    convolt_model *model;
    cv_device device;
    cv_program *program;
    cv_merger *merger; /* NULL unless runs may be merged */
    /* For a model of a fixed batch, if other numbers of rows are needed: the parts of a large one,
     * or with `opens_batch` whatever the caller gives. */
    cv_program *widened;
    bool opens_batch;
};

/* Takes `graph`: the model's own, or one with the same inputs. Plans nothing yet. */
cv_status cv_session_create(const convolt_model *model, cv_graph *graph,
                            const convolt_options *options, convolt_session **result);
/* Checks the inputs against the model's ports. Without `need_data`, shapes alone may be given. */
cv_status cv_session_check_inputs(const convolt_session *session, const convolt_tensor *inputs,
                                  size_t count, bool need_data);
