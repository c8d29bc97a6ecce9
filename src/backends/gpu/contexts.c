#include <string.h>

#include "backends/gpu/gpu_backend.h"

typedef struct cv_gpu_waiter {
    pthread_cond_t served;
    cv_gpu_context *context;
    struct cv_gpu_waiter *next;
} waiter;

cv_status cv_gpu_mark_context(cv_gpu *gpu, cv_gpu_context *context) {
    if (context->stream)
        return cv_gpu_event_record(gpu, context->finished, context->stream);
    context->owes_event = true;
    return CONVOLT_OK;
}

static bool has_finished(cv_gpu *gpu, cv_gpu_context *context) {
    bool reached = false;
    cv_status status = context->owes_event ? cv_gpu_stream_query(gpu, NULL, &reached)
                                           : cv_gpu_event_query(gpu, context->finished, &reached);
    if (status != CONVOLT_OK || !reached)
        return false;
    context->owes_event = false;
    return true;
}

static cv_status wait_until_finished(cv_gpu *gpu, const cv_gpu_context *context) {
    return context->owes_event ? cv_gpu_stream_finish(gpu, NULL)
                               : cv_gpu_event_wait(gpu, context->finished);
}

/* Prefers a context that costs the stream no wait, then a new one, then any that is free. */
static cv_gpu_context *choose(cv_gpu *gpu, cv_gpu_lender *lender, void *stream, bool own_stream) {
    cv_gpu_context *unused = NULL, *busy = NULL;
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        cv_gpu_context *context = &lender->contexts[i];
        if (context->borrowed)
            continue;
        if (!context->finished)
            unused = unused ? unused : context;
        else if (context->stream == (own_stream ? context->own_stream : stream) ||
                 has_finished(gpu, context))
            return context;
        else
            busy = context;
    }
    return unused ? unused : busy;
}

typedef cv_status (*allocator)(cv_gpu *gpu, size_t bytes, void **memory);
typedef void (*deallocator)(cv_gpu *gpu, void *memory);

static cv_status grow(cv_gpu *gpu, const cv_gpu_context *context, char **memory, size_t *bytes,
                      size_t needed, allocator allocate, deallocator release) {
    if (needed <= *bytes)
        return CONVOLT_OK;
    if (*memory) {
        CV_TRY(wait_until_finished(gpu, context));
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
    CV_TRY(grow(gpu, context, &context->counters, &context->counter_bytes, needed, cv_gpu_allocate,
                cv_gpu_free));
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
    CV_TRY(grow(gpu, context, &context->arena, &context->arena_bytes,
                needs->arena_bytes + CV_GPU_SLACK, cv_gpu_allocate, cv_gpu_free));
    CV_TRY(grow(gpu, context, &context->pinned, &context->pinned_bytes, needs->pinned_bytes,
                cv_gpu_allocate_pinned, cv_gpu_free_pinned));
    CV_TRY(grow_counters(gpu, context, stream, needs->counter_bytes));
    if (stream && context->owes_event) {
        CV_TRY(cv_gpu_event_record(gpu, context->finished, NULL));
        context->owes_event = false;
    }
    /* An equal handle may name a new stream, or another thread's; only the default and the
     * context's own are sure. */
    if (stream != context->stream || (stream && !needs->own_stream))
        CV_TRY(cv_gpu_stream_wait(gpu, stream, context->finished));
    context->stream = stream;
    return CONVOLT_OK;
}

/* With the lock held. */
static cv_gpu_context *wait_in_line(cv_gpu_backend *backend, cv_gpu_lender *lender) {
    waiter own = {.served = PTHREAD_COND_INITIALIZER};
    *(lender->first ? &lender->last->next : &lender->first) = &own;
    lender->last = &own;
    while (!own.context)
        pthread_cond_wait(&own.served, &backend->lock);
    pthread_cond_destroy(&own.served);
    return own.context;
}

cv_status cv_gpu_borrow_context(cv_gpu_backend *backend, cv_gpu_lender *lender, void *stream,
                                const cv_gpu_needs *needs, cv_gpu_context **result) {
    pthread_mutex_lock(&backend->lock);
    cv_gpu_context *context = choose(backend->gpu, lender, stream, needs->own_stream);
    if (!context && !needs->only_if_free)
        context = wait_in_line(backend, lender);
    cv_status status = CONVOLT_OK;
    if (context)
        context->borrowed = true;
    if (context && !context->finished)
        status = cv_gpu_event_create(backend->gpu, false, &context->finished);
    pthread_mutex_unlock(&backend->lock);

    if (context && status == CONVOLT_OK)
        status = make_ready(backend->gpu, context, stream, needs);
    if (status != CONVOLT_OK)
        cv_gpu_return_context(backend, lender, context);
    *result = status == CONVOLT_OK ? context : NULL;
    return status;
}

void cv_gpu_return_context(cv_gpu_backend *backend, cv_gpu_lender *lender,
                           cv_gpu_context *context) {
    pthread_mutex_lock(&backend->lock);
    waiter *next = lender->first;
    context->borrowed = next != NULL;
    if (next) {
        lender->first = next->next;
        next->context = context;
        pthread_cond_signal(&next->served);
    }
    pthread_mutex_unlock(&backend->lock);
}

void cv_gpu_drain_context(cv_gpu_backend *backend, const cv_gpu_context *context) {
    char cause[CV_MESSAGE_BYTES];
    memcpy(cause, convolt_error_message(), sizeof cause);
    (void)cv_gpu_stream_finish(backend->gpu, context->stream);
    cv_set_message("%s", cause);
}

static void wait_for_lender(cv_gpu_backend *backend, const cv_gpu_lender *lender) {
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        pthread_mutex_lock(&backend->lock);
        bool has_run = lender->contexts[i].finished;
        pthread_mutex_unlock(&backend->lock);
        if (has_run)
            (void)wait_until_finished(backend->gpu, &lender->contexts[i]);
    }
}

void cv_gpu_wait_for_contexts(cv_gpu_backend *backend) {
    wait_for_lender(backend, &backend->for_runs);
}

static void free_lender(cv_gpu_backend *backend, const cv_gpu_lender *lender) {
    wait_for_lender(backend, lender);
    for (int i = 0; i < CV_GPU_CONTEXTS; i++) {
        const cv_gpu_context *context = &lender->contexts[i];
        cv_gpu_event_free(backend->gpu, context->finished);
        cv_gpu_stream_free(backend->gpu, context->own_stream);
        cv_gpu_free(backend->gpu, context->arena);
        cv_gpu_free(backend->gpu, context->counters);
        cv_gpu_free_pinned(backend->gpu, context->pinned);
    }
}

void cv_gpu_free_contexts(cv_gpu_backend *backend) {
    free_lender(backend, &backend->for_runs);
    free_lender(backend, &backend->for_images);
    cv_nvjpeg_close(&backend->nvjpeg);
}
