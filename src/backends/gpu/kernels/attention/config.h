/* The constants that the attention kernels are compiled for, in the manner of tensor/config.h. */
#pragma once

/* HEAD: what no tiling changes. */
typedef struct {
    int depth, value_channels;
    int multiplies_halves; /* on tensor cores; or else floats */
    int biases;
    int bias_run;        /* keys whose biases one load takes */
    int zeroes_nan_rows; /* see ops/attention.h */
} cv_head_config;

/* CONFIG in warps.cuh. */
typedef struct {
    int blocks_per_sm;
    int shares; /* warpgroups that take turns at the keys */
    int tile_keys;
    int key_pitch, value_pitch, values_at, tile_size; /* of each share's tile, in operands */
    int shared_bytes;
} cv_warp_attention_config;

/* CONFIG in warpgroups.cuh. */
typedef struct {
    int warpgroups; /* that compute; one more loads */
    int registers;  /* for each of their threads */
    int tile_keys;
    int short_tile_keys;                /* for a last tile that needs no more */
    int shares;                         /* warpgroups that divide an M-tile's keys */
    int stages, stage_bytes, values_at; /* the ring of keys and values */
    int query_slots, query_bytes, queries_at;
    int barriers_at, shared_bytes;
} cv_warpgroup_attention_config;

/* CONFIG in portable.cuh. Places in shared memory count floats, and the queries come first. */
typedef struct {
    int blocks_per_sm;
    int lanes, thread_rows; /* threads that share a query, and a thread's queries */
    int tile_keys;
    int key_pitch, value_pitch, weight_pitch;
    int tile_at, weights_at;
    int shared_bytes;
} cv_portable_attention_config;
