/* Lends working memory to runs. */
#include "backends/gpu/gpu_backend.h"

static bool has_finished(cv_gpu *gpu, const cv_gpu_context *context) {
    bool reached = false;
    return cv_gpu_event_query(gpu, context->finished, &reached) == CONVOLT_OK && reached;
}

/* Prefers a context that costs the stream no wait, then a new one, then any that is free. */
static cv_gpu_context *choose(cv_gpu_backend *backend, void *stream) {
    cv_gpu_context *unused = NULL, *busy = NULL;
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        cv_gpu_context *context = &backend->contexts[i];
        if (context->borrowed)
            continue;
        if (!context->finished)
            unused = unused ? unused : context;
        else if (context->stream == stream || has_finished(backend->gpu, context))
            return context;
        else
            busy = context;
    }
    return unused ? unused : busy;
}

typedef cv_status (*allocator)(cv_gpu *gpu, size_t bytes, void **memory);
typedef void (*deallocator)(cv_gpu *gpu, void *memory);

static cv_status grow(cv_gpu *gpu, void *finished, char **memory, size_t *bytes, size_t needed,
                      allocator allocate, deallocator release) {
    if (needed <= *bytes)
        return CONVOLT_OK;
    if (*memory) {
        CV_TRY(cv_gpu_event_wait(gpu, finished));
        release(gpu, *memory);
        needed += needed / 4; /* sizes that grew once are likely to again */
    }
    void *grown = NULL;
    *memory = NULL;
    *bytes = 0;
    CV_TRY(allocate(gpu, needed, &grown));
    *memory = grown;
    *bytes = needed;
    return CONVOLT_OK;
}

static cv_status grow_counters(cv_gpu *gpu, cv_gpu_context *context, void *stream, size_t needed) {
    if (needed <= context->counter_bytes)
        return CONVOLT_OK;
    CV_TRY(grow(gpu, context->finished, &context->counters, &context->counter_bytes, needed,
                cv_gpu_allocate, cv_gpu_free));
    cv_status status = cv_gpu_zero(gpu, context->counters, context->counter_bytes, stream);
    if (status != CONVOLT_OK)
        context->counter_bytes = 0;
    return status;
}

static cv_status make_ready(cv_gpu *gpu, cv_gpu_context *context, void *stream,
                            const cv_gpu_needs *needs) {
    if (needs->own_stream && !context->own_stream)
        CV_TRY(cv_gpu_stream_create(gpu, &context->own_stream));
    if (needs->own_stream)
        stream = context->own_stream;
    CV_TRY(grow(gpu, context->finished, &context->arena, &context->arena_bytes,
                needs->arena_bytes + CV_GPU_SLACK, cv_gpu_allocate, cv_gpu_free));
    CV_TRY(grow(gpu, context->finished, &context->pinned, &context->pinned_bytes,
                needs->pinned_bytes, cv_gpu_allocate_pinned, cv_gpu_free_pinned));
    CV_TRY(grow_counters(gpu, context, stream, needs->counter_bytes));
    /* An equal handle may name a new stream, or another thread's; only the default and the
     * context's own are sure. */
    if (stream != context->stream || (stream && !needs->own_stream))
        CV_TRY(cv_gpu_stream_wait(gpu, stream, context->finished));
    context->stream = stream;
    return CONVOLT_OK;
}

cv_status cv_gpu_borrow_context(cv_gpu_backend *backend, void *stream, const cv_gpu_needs *needs,
                                cv_gpu_context **context) {
    pthread_mutex_lock(&backend->lock);
    while (!(*context = choose(backend, stream)))
        pthread_cond_wait(&backend->context_returned, &backend->lock);
    (*context)->borrowed = true;
    cv_status status = CONVOLT_OK;
    if (!(*context)->finished)
        status = cv_gpu_event_create(backend->gpu, false, &(*context)->finished);
    pthread_mutex_unlock(&backend->lock);

    if (status == CONVOLT_OK)
        status = make_ready(backend->gpu, *context, stream, needs);
    if (status != CONVOLT_OK)
        cv_gpu_return_context(backend, *context);
    return status;
}

void cv_gpu_return_context(cv_gpu_backend *backend, cv_gpu_context *context) {
    pthread_mutex_lock(&backend->lock);
    context->borrowed = false;
    pthread_cond_signal(&backend->context_returned);
    pthread_mutex_unlock(&backend->lock);
}

void cv_gpu_wait_for_contexts(cv_gpu_backend *backend) {
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        pthread_mutex_lock(&backend->lock);
        void *finished = backend->contexts[i].finished;
        pthread_mutex_unlock(&backend->lock);
        if (finished)
            (void)cv_gpu_event_wait(backend->gpu, finished);
    }
}

void cv_gpu_free_contexts(cv_gpu_backend *backend) {
    cv_gpu_wait_for_contexts(backend);
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        cv_gpu_context *context = &backend->contexts[i];
        if (context->finished)
            cv_gpu_event_free(backend->gpu, context->finished);
        cv_gpu_stream_free(backend->gpu, context->own_stream);
        cv_gpu_free(backend->gpu, context->arena);
        cv_gpu_free(backend->gpu, context->counters);
        cv_gpu_free_pinned(backend->gpu, context->pinned);
    }
}
