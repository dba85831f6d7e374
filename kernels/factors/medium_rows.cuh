// Solves one row of implicit ALS in a thread block, and reads each of the row's fixed vectors only once. A pair is one
// of the row's nonzeros (a user-item pair), and its fixed vector y is that of the other side's user or item. G, w and t
// are as in src/engine/recommenders/als.rs.
//
// The block forms the row's matrix G + Σ w·yyᵀ on tensor cores, from the vectors √|w|·y rounded to half precision, and
// then takes its conjugate gradient (CG) steps with that matrix in registers. As in iterative refinement, the initial
// residual and the loss are computed in single precision. So the rounding error is a fraction of the round's change to
// the row, and not of the row itself.
#pragma once
#include "conjugate_gradient.cuh"
#include "symmetric_matrix.cuh"

// The block reads a chunk of pairs at a time. Each of its lane groups (see row_fragment.cuh) loads four of the pairs'
// vectors.
constexpr u32 CHUNK_PAIRS = 32, GROUP_PAIRS = 4, LANE_GROUPS = CHUNK_PAIRS / GROUP_PAIRS;

// A pair with more weight than this adds its rounded vector to the residual, and not its single-precision one. The
// difference between the two is a direction that the matrix gives no weight to, so a heavy pair would cause a long step
// along it.
constexpr float HEAVY_WEIGHT = 64.0f;

// Correct to about a unit in the last place, and much faster than `sqrtf`.
INLINE float approximate_sqrt(float value) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
    return root;
}

// The sum of every thread's value. Two consecutive calls must use different `warp_sums`, which are in shared memory.
template <u32 WARPS> INLINE float sum_over_block(float value, float (&warp_sums)[WARPS]) {
    value = warp_sum(value);
    if (lane() == 0) warp_sums[warp()] = value;
    __syncthreads();
    float total = 0.0f;
#pragma unroll
    for (float sum : warp_sums) total += sum;
    return total;
}

// Reads a row's pairs in a pipeline: while one chunk is used, the next chunk's vectors are in flight, and so are the
// indices and values of the chunk after that. Lane l looks after pair l % 4 of its lane group.
template <class Row> struct ChunkReader {
    const HalfStep& step;
    u64 begin;
    u32 length;
    // The lane group's fixed vectors, and the value of this lane's pair. Past the row's end, its last pair repeats.
    Row vectors[GROUP_PAIRS];
    float value;
    u32 next_index;
    float next_value;

    // The positions in a chunk of the lane group's first pair, and of this lane's pair.
    INLINE static u32 group_first_pair() { return threadIdx.x / Row::LANES * GROUP_PAIRS; }
    INLINE static u32 lane_pair() { return group_first_pair() + lane() % GROUP_PAIRS; }

    INLINE void start_row(const MediumRow& row) {
        begin = row.begin;
        length = row.length;
        prefetch_pairs(0);
    }

    INLINE void prefetch_pairs(u32 first_pair) {
        u64 position = begin + min(first_pair + lane_pair(), length - 1);
        next_index = __ldg(step.indices + position);
        next_value = __ldg(step.values + position);
    }

    // Starts loading the vectors of the chunk whose pairs were prefetched, and prefetches the following chunk's pairs.
    INLINE void load_chunk(u32 first_pair) {
        u32 index = next_index;
        value = next_value;
        prefetch_pairs(first_pair + CHUNK_PAIRS);
#pragma unroll
        for (u32 quad = 0; quad < Row::QUADS; quad++) {
            // Past the end of the vector, its last four values repeat.
            const char* column = (const char*)(step.fixed + min(Row::column(quad), step.width - 4));
#pragma unroll
            for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
                vectors[pair].quads[quad] = load_once((const float4*)(column + (u64)__shfl_sync(WARP, index, pair, GROUP_PAIRS) * (4 * step.width)));
            }
        }
    }

    // The dot product of this lane's pair's fixed vector with `solution`.
    INLINE float score(const Row& solution) const {
        float lane_dots[GROUP_PAIRS];
#pragma unroll
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) lane_dots[pair] = vectors[pair].lane_dot(solution);
        float dot = reduce_scatter<GROUP_PAIRS, 1>(lane_dots);
#pragma unroll
        for (u32 distance = GROUP_PAIRS; distance < Row::LANES; distance *= 2) dot += __shfl_xor_sync(WARP, dot, distance);
        return dot;
    }
};

// A chunk in shared memory, as tensor cores read it.
template <u32 WIDTH> struct __align__(16) RoundedChunk {
    // Each pair's scale·√|w|·y in half precision, and the sign bit of its w.
    u16 vectors[CHUNK_PAIRS][SymmetricMatrix<WIDTH>::VECTOR_STRIDE];
    u16 signs[CHUNK_PAIRS];

    INLINE void add_to(SymmetricMatrix<WIDTH>& matrix, u32 remaining_pairs) const {
        matrix.add_outer_products(vectors[0], signs);
        if (remaining_pairs > 16) matrix.add_outer_products(vectors[16], signs + 16);
    }
};

// The sums over a row's pairs that are kept in single precision, at the row's vector x from before this round.
template <class Row> struct PairSums {
    Row solution;
    // The lane group's part of Σ (t − w·y·x)·y, and the loss of this lane's pairs. Every lane that looks after the same
    // pairs has the same loss.
    Row residual;
    float loss;

    // Adds the chunk that `reader` has loaded to the sums, and rounds it into `chunk`.
    INLINE void add_chunk(const ChunkReader<Row>& reader, u32 first_pair, float scale, bool has_heavy_pairs, RoundedChunk<Row::MAX_WIDTH>& chunk) {
        bool is_in_row = first_pair + reader.lane_pair() < reader.length;
        float weight = is_in_row ? reader.step.alpha * fabsf(reader.value) - 1.0f : 0.0f;
        float target = is_in_row ? reader.step.alpha * fmaxf(reader.value, 0.0f) : 0.0f;
        float scaled_root = scale * approximate_sqrt(fabsf(weight));
        chunk.signs[reader.lane_pair()] = __float_as_uint(weight) >> 16 & 0x8000;
        float score = reader.score(solution), error = fmaf(-weight, score, target);
        loss += fmaf(-score, error + target, target);
#pragma unroll
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
            Row scaled = reader.vectors[pair].times(__shfl_sync(WARP, scaled_root, pair, GROUP_PAIRS));
            u16* destination = chunk.vectors[reader.group_first_pair() + pair];
#pragma unroll
            for (u32 quad = 0; quad < Row::QUADS; quad++) *(uint2*)(destination + Row::column(quad)) = round_to_halves(scaled.quads[quad]);
        }
        // A heavy pair is left out here, and added by `add_rounded`.
        float light_error = weight > HEAVY_WEIGHT ? 0.0f : error;
#pragma unroll
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) residual.add(__shfl_sync(WARP, light_error, pair, GROUP_PAIRS), reader.vectors[pair]);
        if (has_heavy_pairs) add_rounded(weight > HEAVY_WEIGHT ? __fdividef(error, scaled_root) : 0.0f, chunk);
    }

    // Adds the lane group's rounded vectors to the residual, each times the `multiplier` of its pair's lane.
    INLINE void add_rounded(float multiplier, const RoundedChunk<Row::MAX_WIDTH>& chunk) {
#pragma unroll 1
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
            float pair_multiplier = __shfl_sync(WARP, multiplier, pair, GROUP_PAIRS);
            const u16* rounded = chunk.vectors[ChunkReader<Row>::group_first_pair() + pair];
#pragma unroll
            for (u32 quad = 0; quad < Row::QUADS; quad++) add_quad(residual.quads[quad], pair_multiplier, widen_halves(*(const uint2*)(rounded + Row::column(quad))));
        }
    }

    // Returns one element of the sum of all the lane groups' residuals. Every thread of the block must call it.
    INLINE float total_residual(u32 element) const {
        __shared__ __align__(16) float group_residuals[LANE_GROUPS][Row::MAX_WIDTH];
        residual.store(group_residuals[threadIdx.x / Row::LANES], 0, Row::MAX_WIDTH);
        __syncthreads();
        float total = 0.0f;
#pragma unroll
        for (u32 group = 0; group < LANE_GROUPS; group++) total += group_residuals[group][element];
        return total;
    }
};

// Adds scale²·Σ w·yyᵀ over the row's pairs to `matrix`, and their other terms to `sums`.
template <u32 WIDTH, class Row> INLINE void add_row_pairs(ChunkReader<Row>& reader, float scale, bool has_heavy_pairs, SymmetricMatrix<WIDTH>& matrix, PairSums<Row>& sums) {
    // Chunks alternate between two buffers, so that each needs only one barrier.
    __shared__ RoundedChunk<WIDTH> chunks[2];
#pragma unroll 1
    for (u32 first_pair = 0, buffer = 0; first_pair < reader.length; first_pair += CHUNK_PAIRS, buffer ^= 1) {
        sums.add_chunk(reader, first_pair, scale, has_heavy_pairs, chunks[buffer]);
        if (first_pair + CHUNK_PAIRS < reader.length) reader.load_chunk(first_pair + CHUNK_PAIRS);
        __syncthreads();
        chunks[buffer].add_to(matrix, reader.length - first_pair);
    }
}

// Each thread has one element of every CG vector. The matrix has arbitrary values past the width, which are masked out.
template <u32 WIDTH> INLINE void solve_medium(const HalfStep& step, const ArrangedGram& gram, const MediumRow* rows) {
    typedef RowFragment<WIDTH / LANE_GROUPS, 2> Row;
    __shared__ __align__(16) float residual_sums[WIDTH / 32], curvature_sums[WIDTH / 32], loss_sums[WIDTH / 32];
    const MediumRow& row = rows[blockIdx.x];
    ChunkReader<Row> reader = {step};
    reader.start_row(row);
    SymmetricMatrix<WIDTH> matrix;
    u32 element = matrix.thread_element();
    bool is_padding = element >= step.width;
    float* solved = step.solved + (u64)row.row * step.width;
    float solution = is_padding ? 0.0f : solved[element], penalty = step.penalties[row.row];
    PairSums<Row> sums = {Row::load(solved, 0, step.width)};
    matrix.load(gram.tiles);
    // No element of a fixed vector exceeds the square root of the Gram matrix's largest entry.
    float scale = FP16_MAX_SCALED * rsqrtf(*gram.max_entry) * rsqrtf(row.max_weight);
    reader.load_chunk(0);

    // The loop over the pairs needs every register. So the Gram matrix's part of the residual waits in shared memory,
    // and the solution is read again afterwards.
    __shared__ volatile float gram_residuals[WIDTH];
    gram_residuals[threadIdx.x] = -fmaf(penalty, solution, matrix.times(solution));
    matrix.scale(scale * scale);
    add_row_pairs(reader, scale, row.max_weight > HEAVY_WEIGHT, matrix, sums);
    solution = is_padding ? 0.0f : __ldcg(solved + element);
    float residual = gram_residuals[threadIdx.x], loss = fmaf(-residual, solution, sums.loss / (Row::LANES / GROUP_PAIRS));
    residual += sums.total_residual(element);
    if (is_padding) residual = 0.0f;

    float direction = 0.0f, previous_squared = 1.0f, loss_decrease = 0.0f;
    float inverse_matrix_scale = is_padding ? 0.0f : __fdividef(1.0f, scale * scale);
#pragma unroll 1
    for (u32 cg_step = 0; cg_step < step.cg_steps; cg_step++) {
        float residual_squared = sum_over_block(residual * residual, residual_sums);
        if (residual_squared < CONVERGENCE_TOLERANCE) break;
        direction = fmaf(__fdividef(residual_squared, previous_squared), direction, residual);
        float product = fmaf(penalty, direction, inverse_matrix_scale * matrix.times(direction));
        float curvature = sum_over_block(direction * product, curvature_sums);
        if (curvature <= 0.0f) break;
        float step_length = __fdividef(residual_squared, curvature);
        solution = fmaf(step_length, direction, solution);
        residual = fmaf(-step_length, product, residual);
        loss_decrease += step_length * residual_squared;
        previous_squared = residual_squared;
    }

    if (!is_padding) solved[element] = solution;
    // The training objective is the sum of each user's L2 penalty and each item's loss.
    bool is_user = step.phase == USERS;
    float total = sum_over_block(is_user ? penalty * solution * solution : loss, loss_sums);
    if (threadIdx.x == 0) step.losses[blockIdx.x] = is_user ? total : total - loss_decrease;
}
