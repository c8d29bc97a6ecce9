#include "passes/centre_weights.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "passes/rewrites.h"

enum { LANES = 4, STRIP = 256 };

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t words __attribute__((vector_size(LANES * sizeof(float))));
typedef double doubles __attribute__((vector_size(LANES * sizeof(double))));

/* Some neighbouring columns of the weights. */
typedef struct {
    const cv_tensor *weights;
    int64_t depth, columns, first, count;
    const double *scale, *shift;
} strip;

static void read_row(const strip *s, int64_t k, floats *row) {
    int64_t start = k * s->columns + s->first;
    if (s->weights->type == CV_FLOAT32)
        memcpy(row, (const float *)s->weights->data + start, (size_t)s->count * sizeof(float));
    for (int64_t i = 0; s->weights->type == CV_FLOAT16 && i < s->count; i++)
        row[i / LANES][i % LANES] =
            cv_half_to_float(((const uint16_t *)s->weights->data)[start + i]);
}

static void write_row(const strip *s, int64_t k, const floats *row, cv_tensor *target) {
    int64_t start = k * s->columns + s->first;
    if (target->type == CV_FLOAT32)
        memcpy((float *)target->data + start, row, (size_t)s->count * sizeof(float));
    for (int64_t i = 0; target->type == CV_FLOAT16 && i < s->count; i++)
        ((uint16_t *)target->data)[start + i] = cv_half_from_double(row[i / LANES][i % LANES]);
}

static floats choose(words condition, floats a, floats b) {
    return (floats)((condition & (words)a) | (~condition & (words)b));
}

/* The distance between halves of this size. */
static floats half_spacing(floats x) {
    const floats least_normal = (floats){0} + 0x1p-14F;
    floats power = (floats)((words)x & 0x7f800000);
    return choose(power > least_normal, power, least_normal) * 0x1p-10F;
}

static floats round_to_half(floats x) {
    floats large = half_spacing(x) * 0x1.8p23F;
    return x + large - large;
}

/* Rounding leaves a column a few steps from zero. Its weights each take one step to mend that. */
static void cancel_rests(floats *rows, int64_t depth, int64_t vectors, const doubles *totals) {
    floats rests[STRIP / LANES];
    for (int64_t v = 0; v < vectors; v++)
        rests[v] = __builtin_convertvector(totals[v], floats);
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t v = 0; v < vectors; v++) {
            floats weight = rows[k * vectors + v], step = half_spacing(weight), rest = rests[v];
            step = choose(rest > step, step, choose(rest < -step, -step, rest));
            rows[k * vectors + v] = round_to_half(weight - step);
            rests[v] += rows[k * vectors + v] - weight;
        }
    }
}

/* Rewrites the strip into `target`, which may be the weights themselves, and adds the shift's
 * product to `bias`. `rows` has room for the strip. */
static void fold_strip(const strip *s, floats *rows, cv_tensor *target, double *bias) {
    int64_t vectors = s->count / LANES;
    floats means[STRIP / LANES] = {0}, shifts[STRIP / LANES] = {0};
    doubles totals[STRIP / LANES] = {0};
    for (int64_t k = 0; k < s->depth; k++) {
        floats *row = rows + k * vectors;
        float scale = (float)s->scale[k], shift = (float)s->shift[k];
        read_row(s, k, row);
        for (int64_t v = 0; v < vectors; v++) {
            shifts[v] += row[v] * shift;
            row[v] *= scale;
            means[v] += row[v];
        }
    }
    for (int64_t v = 0; v < vectors; v++)
        means[v] /= (float)s->depth;
    for (floats *row = rows; row < rows + s->depth * vectors; row += vectors) {
        for (int64_t v = 0; v < vectors; v++) {
            row[v] = round_to_half(row[v] - means[v]);
            totals[v] += __builtin_convertvector(row[v], doubles);
        }
    }
    cancel_rests(rows, s->depth, vectors, totals);
    for (int64_t k = 0; k < s->depth; k++)
        write_row(s, k, rows + k * vectors, target);
    for (int64_t i = 0; i < s->count; i++)
        bias[s->first + i] += shifts[i / LANES][i % LANES];
}

static strip all_columns(const cv_tensor *weights, cv_row_affine rows) {
    const int64_t *dims = weights->shape.dims;
    return (strip){weights, dims[0], dims[1], .scale = rows.scale, .shift = rows.shift};
}

bool cv_can_centre_weights(const cv_tensor *weights, cv_row_affine rows, const double *bias) {
    strip s = all_columns(weights, rows);
    if ((weights->type != CV_FLOAT32 && weights->type != CV_FLOAT16) || s.columns % LANES != 0)
        return false;
    double largest = 0, unscaled = 0, shifted = 0;
    floats row[STRIP / LANES];
    for (int64_t k = 0; k < s.depth; k++) {
        words most = {0}; /* magnitudes are ordered as their bits are, with NaN last */
        for (s.first = 0; s.first < s.columns; s.first += STRIP) {
            s.count = cv_min(STRIP, s.columns - s.first);
            read_row(&s, k, row);
            for (int64_t v = 0; v < s.count / LANES; v++) {
                words magnitude = (words)row[v] & INT32_MAX;
                most = (words)choose(magnitude > most, (floats)magnitude, (floats)most);
            }
        }
        for (int lane = 0; lane < LANES; lane++) {
            double weight = ((floats)most)[lane], scaled = weight * fabs(s.scale[k]);
            if (!(scaled < CV_LARGEST_HALF / 4))
                return false;
            largest = fmax(largest, scaled);
            unscaled = fmax(unscaled, weight);
            shifted += weight * fabs(s.shift[k]) / LANES;
        }
    }
    for (int64_t n = 0; s.weights->type == CV_FLOAT16 && n < s.columns; n++)
        if (!(fabs(bias[n]) + LANES * shifted < CV_LARGEST_HALF))
            return false;
    return isfinite(shifted) && largest >= fmin(CV_COMFORTABLE_HALF, unscaled);
}

cv_status cv_centre_weights(cv_value *weights, cv_row_affine affine, double *bias) {
    strip s = all_columns(weights->constant, affine);
    cv_tensor *target = NULL;
    CV_TRY(cv_tensor_to_overwrite(weights->constant, &target));
    floats *rows = cv_alloc((size_t)(s.depth * STRIP / LANES), sizeof *rows);
    for (s.first = 0; rows && s.first < s.columns; s.first += STRIP) {
        s.count = cv_min(STRIP, s.columns - s.first);
        fold_strip(&s, rows, target, bias);
    }
    cv_status status = rows ? CONVOLT_OK : CONVOLT_OUT_OF_MEMORY;
    cv_value_set_constant(weights, target);
    cv_tensor_release(target);
    cv_free(rows);
    return status;
}
