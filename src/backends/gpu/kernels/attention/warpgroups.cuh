// Attention on wgmma, in blocks that stay on their multiprocessors. The last warpgroup only loads,
// and runs ahead into the next pass (see rings.cuh). The others take M-tiles of queries in
// rotation, or where there are few, each takes a share of one M-tile's keys.
//
// They take turns at the tensor cores, so that one's softmax runs beside another's products.
//
// Printed ahead of it: what rings.cuh and softmax.cuh list.
#pragma once
#include "attention/rings.cuh"
#include "attention/shares.cuh"
#include "intrinsics/wgmma_transposed.cuh"

constexpr int WARPGROUPS = CONFIG.warpgroups;

// Left alone, the warpgroups fall into step, and want the same units at the same time. Turns need
// them all to be in one pass.
struct Turns {
    bool are_taken;
    int warpgroup, lap = warpgroup == 0;

    DEVICE void take() {
        if (are_taken)
            wait_for_phase(barrier_at(warpgroup), lap);
        lap ^= 1;
    }
    DEVICE void hand_on() const {
        __syncwarp();
        if (are_taken && threadIdx.x % 32 == 0)
            arrive(barrier_at((warpgroup + 1) % WARPGROUPS));
    }
};

template <class Word, int Groups>
DEVICE void pin(Word (&words)[Groups][4]) {
#pragma unroll
    for (int i = 0; i < 4 * Groups; i++)
        pin_register(words[i / 4][i % 4]);
}

template <int Groups>
DEVICE void start_scores(Scores<Groups> &scores, const char *queries, const char *keys) {
#pragma unroll
    for (int step = 0; step < (HEAD.depth + 15) / 16; step++) {
        const int panel = step / 4 * LINE_BYTES, within = step % 4 * 32;
        wgmma_shared<8 * Groups>((float *)scores, queries, panel * M_TILE + within, keys,
                                 panel * TILE_KEYS + within, step > 0);
    }
}

template <int Keys, int Panel = 0>
DEVICE void start_sums(Sums &sums, const Weights &weights, const char *stage) {
    constexpr int COLUMNS = 2 * Panel + 1 < RESULT_GROUPS ? 64 : 32;
#pragma unroll
    for (int key = 0; key < Keys; key += 16)
        wgmma_transposed<COLUMNS>((float *)sums + 32 * Panel, weights[key / 16], stage,
                                  CONFIG.values_at + (Panel * TILE_KEYS + key) * LINE_BYTES);
    if constexpr (2 * Panel + 2 < RESULT_GROUPS)
        start_sums<Keys, Panel + 1>(sums, weights, stage);
}

// Finding a tile's largest scores and rescaling would be a third of the softmax's work. The earlier
// centres serve as well, so long as halves hold the weights. Returns whether they do.
template <int Groups>
DEVICE bool try_earlier_centres(Running (&running)[2], const Scores<Groups> &scores,
                                Weights &weights) {
    Running trial[2] = {running[0], running[1]};
    Scores<Groups> weighed;
#pragma unroll
    for (int i = 0; i < 4 * Groups; i++)
        weighed[i / 4][i % 4] = scores[i / 4][i % 4];
    trial[0].total = trial[1].total = -0.0f; // adding to this takes no instruction
    weigh(trial, weighed);
    round_weights(weights, weighed);
    pin(weights);
    const bool lacks_centre = fminf(running[0].largest, running[1].largest) == negative_infinity();
    if (any_in_warp(lacks_centre || !(trial[0].total + trial[1].total <= 0x1p15f)))
        return false;
    running[0].total += trial[0].total;
    running[1].total += trial[1].total;
    return true;
}

// Of a tile of keys. One that is alone counts as the first.
enum Place { FIRST, MIDDLE, LAST };

// An M-tile of queries, on its way through the warpgroup's share of the keys.
struct MTile {
    Turns &turns;
    const OwnRows rows;
    const int share;
    const QuerySlot queries;
    KeySlot stage;
    Running running[2];
    Sums sums;
    Weights weights;

    template <class Start>
    DEVICE void multiply(Start start) {
        turns.take();
        begin_products();
        start();
        end_product_group();
        turns.hand_on();
        wait_for_products<0>();
    }

    // Leaves this tile's weights, and adds the products of the tile before it to the sums.
    template <Place Where, int Keys = TILE_KEYS>
    DEVICE void take_tile(const Arguments &args, Index tile) {
        const Index first_key = (tile * SHARES + share) * TILE_KEYS;
        const KeySlot earlier = stage;
        if (Where != FIRST)
            stage.advance(SHARES);
        Biases<Keys> biases;
        biases.fetch(args, rows, first_key);
        stage.wait_until_filled();
        Scores<Keys / 8> scores;
        if (Where != FIRST) {
            pin(sums);
            pin(weights);
        }
        multiply([&] {
            start_scores(scores, queries.data(), stage.data());
            if (Where != FIRST)
                start_sums<TILE_KEYS>(sums, weights, earlier.data());
        });
        pin(scores);
        if (Where != FIRST) {
            pin(sums);
            earlier.release();
        }

        add_biases(scores, biases);
        if (Where == LAST || (Where == FIRST && KEY_TILES == 1))
            hide_keys_from(scores, KEY_COUNT - first_key);
        if (Where != FIRST && try_earlier_centres(running, scores, weights))
            return;
        float factors[2];
        recentre(running, scores, factors);
        if (Where != FIRST)
            rescale(sums, factors);
        weigh(running, scores);
        round_weights(weights, scores);
        pin(weights);
        hold_loads_back(); // or some of that would be put off until the next turn has begun
    }

    template <int Keys>
    DEVICE void take_last_tile(const Arguments &args) {
        if (KEY_TILES > 1)
            take_tile<LAST, Keys>(args, KEY_TILES - 1);
        queries.release();
        pin(sums);
        pin(weights);
        multiply([&] { start_sums<Keys>(sums, weights, stage.data()); });
        pin(sums);
        stage.release();
    }

    DEVICE void attend(const Arguments &args) {
        take_tile<FIRST>(args, 0);
#pragma unroll 1
        for (Index tile = 1; tile < KEY_TILES - 1; tile++)
            take_tile<MIDDLE>(args, tile);
        if (KEY_COUNT - (KEY_TILES - 1) * SHARES * TILE_KEYS <= CONFIG.short_tile_keys)
            take_last_tile<CONFIG.short_tile_keys>(args);
        else
            take_last_tile<TILE_KEYS>(args);
        if constexpr (SHARES > 1)
            join_shares<SHARES>(running, sums);
        if (share == 0 && rows.warp_query < QUERY_COUNT)
            store_results(args, rows, running, sums);
    }

    // For one that lies past the last query.
    DEVICE void stand_by(const Arguments &args) {
        queries.release();
#pragma unroll 1
        for (Index tile = 0; tile <= KEY_TILES; tile++, stage.advance()) {
            turns.take();
            turns.hand_on();
            if (tile < KEY_TILES) {
                stage.wait_until_filled();
                stage.release();
            }
        }
    }
};

DEVICE void take_m_tiles(const Arguments &args, int warpgroup) {
    const int share = warpgroup % SHARES, own_row = same_in_warp(threadIdx.x % 128 / 32 * 16);
    Turns turns = {WARPGROUPS > 1 && TEAM * SHARES == WARPGROUPS, warpgroup};
    for (int round = 0;; round++) {
        const int count = same_in_warp((round * WARPGROUPS + warpgroup) / SHARES);
        const Pass pass(args, count / TEAM);
        if (!pass.exists)
            return;
        const Index first_query = pass.first_query + count % TEAM * M_TILE;
        MTile m_tile = {turns,
                        {pass.matrix, first_query + own_row},
                        share,
                        QuerySlot(count),
                        KeySlot((unsigned)(count / TEAM) * KEY_TILES + share)};
        m_tile.queries.wait_until_filled();
        if (first_query < QUERY_COUNT)
            m_tile.attend(args);
        else
            m_tile.stand_by(args);
    }
}

ENTRY(1)(const Arguments args, const __grid_constant__ TensorMaps<3> maps) {
    start_dependents();
    const int warp = same_in_warp(threadIdx.x / 32), warpgroup = warp / 4;
    if (warp == 0 && is_elected()) {
        for (int i = 0; i < WARPGROUPS; i++)
            init_barrier(barrier_at(i), 4);
        KeySlot::open_barriers(TEAM);
        QuerySlot::open_barriers(SHARES);
        publish_barriers();
    } else if (warp == 1 && is_elected()) {
        for (const TensorMap &map : maps.all)
            prefetch_map(&map);
    }
    __syncthreads();
    wait_for_inputs();
    if (warpgroup == WARPGROUPS) {
        if constexpr (WARPGROUPS > 1)
            give_up_registers<32>();
        if (warp % 4 == 0 && is_elected())
            fill_rings(args, maps);
    } else {
        if constexpr (WARPGROUPS > 1)
            take_registers<CONFIG.registers>();
        take_m_tiles(args, warpgroup);
    }
}
