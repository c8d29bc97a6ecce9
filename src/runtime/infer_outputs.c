/* Completes a model's description of its outputs, by tracing the graph at two sizes. */
#include <string.h>

#include "runtime/session.h"
#include "runtime/trace.h"

/* Images have sides that any usual stride divides, and lie on both sides of the usual limits on
 * detections and positions. */
enum { SMALL_BATCH = 2, LARGE_BATCH = 3, SMALL_SIDE = 256, LARGE_SIDE = 896, SIDE_STEP = 64 };
enum { MOST_NAMES = 16, CHANNELS = 3 };

typedef struct {
    const char *names[MOST_NAMES]; /* NULL for an axis that has none */
    int64_t sizes[MOST_NAMES][CV_TRACE_SIDES];
    int count;
    bool assumes_colour; /* for an image whose channels are left open */
} open_sizes;

/* The sizes to try for an axis. Axes of one name get the same. NULL if there are too many. */
static const int64_t *sizes_for(open_sizes *open, const convolt_port *port, int axis) {
    static const int64_t channels[] = {CHANNELS, CHANNELS};
    const char *name = port->dim_names[axis];
    for (int i = 0; name && i < open->count; i++)
        if (open->names[i] && strcmp(open->names[i], name) == 0)
            return open->sizes[i];
    if (open->assumes_colour && port->rank == 4 && axis == 1)
        return channels;
    if (open->count == MOST_NAMES)
        return NULL;
    int64_t *sizes = open->sizes[open->count], offset = SIDE_STEP * open->count;
    sizes[0] = axis == 0 ? SMALL_BATCH : SMALL_SIDE + offset;
    sizes[1] = axis == 0 ? LARGE_BATCH : LARGE_SIDE + offset;
    open->names[open->count++] = name;
    return sizes;
}

static bool choose_shapes(const convolt_model_info *info, cv_traced inputs, open_sizes *open) {
    for (size_t i = 0; i < info->input_count; i++) {
        const convolt_port *port = &info->inputs[i];
        for (int side = 0; side < CV_TRACE_SIDES; side++) {
            inputs.sides[side][i]->type = (cv_type)port->type;
            inputs.sides[side][i]->shape.rank = port->rank;
        }
        for (int axis = 0; axis < port->rank; axis++) {
            int64_t fixed[] = {port->dims[axis], port->dims[axis]};
            const int64_t *sizes = port->dims[axis] >= 0 ? fixed : sizes_for(open, port, axis);
            if (!sizes)
                return false;
            for (int side = 0; side < CV_TRACE_SIDES; side++)
                inputs.sides[side][i]->shape.dims[axis] = sizes[side];
        }
        for (int side = 0; side < CV_TRACE_SIDES; side++)
            if (cv_shape_check(&inputs.sides[side][i]->shape) != CONVOLT_OK)
                return false;
    }
    return true;
}

static void complete(convolt_port *port, const cv_value *small, const cv_value *large,
                     const open_sizes *open) {
    if (!small || small->shape.rank != large->shape.rank)
        return;
    if (port->rank != small->shape.rank) {
        *port = (convolt_port){port->name, .rank = small->shape.rank};
        memset(port->dims, -1, sizeof port->dims);
    }
    port->type = (convolt_type)small->type;
    for (int axis = 0; axis < port->rank; axis++) {
        int64_t sizes[] = {small->shape.dims[axis], large->shape.dims[axis]};
        port->dims[axis] = sizes[0] == sizes[1] ? sizes[0] : -1;
        if (sizes[0] == sizes[1])
            port->dim_names[axis] = NULL;
        for (int i = 0; i < open->count && !port->dim_names[axis]; i++)
            if (memcmp(open->sizes[i], sizes, sizeof sizes) == 0)
                port->dim_names[axis] = open->names[i];
    }
}

static cv_status infer(const convolt_session *session, cv_trace *trace, bool assumes_colour,
                       convolt_port *outputs) {
    const convolt_model_info *info = convolt_session_model(session);
    open_sizes open = {.assumes_colour = assumes_colour};
    CV_TRY(cv_trace_start(trace, session->program));
    if (!choose_shapes(info, trace->inputs, &open))
        return CONVOLT_OK;
    CV_TRY(cv_trace_run(trace, session->program));
    for (size_t i = 0; i < info->output_count; i++)
        complete(&outputs[i], trace->outputs.sides[0][i], trace->outputs.sides[1][i], &open);
    return CONVOLT_OK;
}

convolt_status convolt_session_infer_outputs(const convolt_session *session,
                                             convolt_port *outputs) {
    if (!session || !outputs)
        return cv_fail(CONVOLT_INVALID_ARGUMENT, "the session or the place for the ports is NULL");
    const convolt_model_info *info = convolt_session_model(session);
    memcpy(outputs, info->outputs, info->output_count * sizeof *outputs);
    cv_status status = CONVOLT_OK;
    bool was_refused = true;
    for (int attempt = 0; attempt < 2 && was_refused && status == CONVOLT_OK; attempt++) {
        cv_trace trace = {0};
        status = infer(session, &trace, attempt > 0, outputs);
        was_refused = trace.builders[0].status != CONVOLT_OK;
        cv_trace_free(&trace);
    }
    return status;
}
