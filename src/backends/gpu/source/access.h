/* Prints the code through which a kernel reaches tensors of any layout.
 *
 * A kernel sees a tensor as rows of channels: one axis holds the channels, and the others, in
 * order, number the rows. It handles `width` neighbouring channels at a time. */
#pragma once

#include "backends/gpu/source/kernel.h"
#include "ops/window.h"

typedef struct {
    cv_shape shape;
    int axis; /* of the channels */
    int width;
    cv_shape logical; /* what operands broadcast to: `shape`, before any axes were merged */
} cv_space;

/* The least power of two that covers the channels, up to 16 bytes. */
int cv_vector_width(int64_t channels, cv_type storage);
cv_space cv_space_of(const cv_value *value, int axis, int width);
/* Channels along the axis where the value's elements are adjacent, with a width that suits it. */
cv_space cv_natural_space(const cv_value *value);
/* For an image: vectors along axis 1, however the value is laid out. */
cv_space cv_channel_space(const cv_value *value);
int64_t cv_space_channels(const cv_space *space);
int64_t cv_space_rows(const cv_space *space);
/* How far a step along each axis moves the row's number. */
void cv_space_row_strides(const cv_space *space, int64_t *strides);
/* The value's strides along the axes of the space. False if merged axes do not suit it. */
bool cv_space_layout(const cv_space *space, const cv_value *value, cv_layout *layout);
/* Whether that holds for all that the node reads and writes. */
bool cv_space_suits(const cv_space *space, const cv_node *node);
/* The most channels that one aligned access can move. */
int cv_aligned_run(const cv_space *space, const cv_layout *layout);

bool cv_varies_by_row(const cv_space *space, const cv_value *value);

/* Defines WIDTH, CHANNELS, ROWS and VECTORS, the divisor that counts vectors in a row. */
void cv_define_space(cv_kernel *kernel, const cv_space *space);
/* Defines IN_, OUT_, KERNEL_, STRIDE_, DILATION_ and PAD_ for each of DEPTH, HEIGHT and WIDTH.
 * Each name starts with `prefix`. The OUT_ sizes are divisors. */
void cv_define_window(cv_kernel *kernel, const char *prefix, const cv_geometry *geometry);
/* Defines Stored, INPUT and IN_PITCH, for a value that is laid out in rows along `axis`. */
void cv_define_rows_input(cv_kernel *kernel, const cv_value *input, int axis);
/* Defines `name` as the zero point of a quantised node's input, an unsigned; 0 for another node.
 * Unless it is 0, it needs `args`. It may be in memory, and then needs wait_for_inputs() too. */
void cv_define_input_zero(cv_kernel *kernel, const char *name, const cv_node *node);

/* Defines `Index name(args, Index index)`. It splits a row-major index over those `axes` of `shape`
 * that have their bit set, and returns the sum of the coordinates times `strides`. */
void cv_define_offset(cv_kernel *kernel, const char *name, const cv_shape *shape, unsigned axes,
                      const int64_t *strides);

/* Defines struct `name` for a value that broadcasts to the space, with these static functions:
 *
 *   Index row_offset(args, row)
 *   Vector<stored type, width> load_at(args, row_offset, channel)
 *   Vector<stored type, width> load(args, row, channel)
 *   void store(args, row, channel, Vector<stored type, width>)
 *   void store(args, row, channel, const computed_type (&values)[width])
 *
 * Channels past the last are stored only into padding, and are loaded with any contents. */
void cv_define_tensor(cv_kernel *kernel, const char *name, const cv_space *space,
                      const cv_value *value);

/* Whether the value is stored as halves, and so may come from the rough_ functions. */
bool cv_may_be_rough(const cv_value *result);

typedef struct {
    const cv_expression *expression; /* may have no steps */
    const cv_value *bias;            /* a vector along the channels, added first; may be NULL */
    const cv_value *result;
} cv_fused_steps;

/* Defines struct `name`, which holds the operands of one vector:
 *
 *   void fetch_constants(args, channel)   loads the constants that are the same in every row
 *   void fetch(args, row, channel)        loads the rest
 *   Results results(args, subjects)       the results, as they are stored
 *   void apply(args, values)              the same in place; a byte is left as an unrounded float
 *
 * The two sets of operands are the
 * struct's bases, `name::Constants` and `name::Operands`, so a kernel can hold them apart. */
void cv_define_steps(cv_kernel *kernel, const char *name, const cv_space *space,
                     const cv_node *node, const cv_fused_steps *steps);

/* The same for an elementwise node whose input 0 the kernel already has, as the subject. */
void cv_define_steps_of_input(cv_kernel *kernel, const char *name, const cv_space *space,
                              const cv_node *node);
/* As cv_define_steps, for the node's epilogue. `bias` may be NULL. */
void cv_define_epilogue(cv_kernel *kernel, const char *name, const cv_space *space,
                        const cv_node *node, const cv_value *bias);

/* Defines Epilogue and Output for the node's first output, and on top of them
 * `finish(args, row, channel, values)`, which fetches, applies and stores. */
void cv_define_finish(cv_kernel *kernel, const cv_space *space, const cv_node *node,
                      const cv_value *bias);
