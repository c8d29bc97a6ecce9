/* A model as read. Sessions share its names and description, but not its graphs. */
#pragma once

#include "formats/format.h"

struct convolt_model {
    cv_imported imported;
    cv_graph *original; /* kept, with the subgraphs, if a run may replace initializers */
    atomic_int references;
};

convolt_model *cv_model_retain(const convolt_model *model);
void cv_model_release(convolt_model *model);
