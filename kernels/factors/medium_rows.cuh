// Solves one row of implicit ALS in a block, and reads each of the row's fixed vectors only once.
//
// The block forms the row's matrix G + Σ w·yyᵀ on tensor cores, from the vectors √|w|·y rounded to half precision, and
// then takes its conjugate gradient (CG) steps with that matrix in registers. As in iterative refinement, the initial
// residual and the loss are computed in single precision. So the rounding error is a fraction of the round's change to
// the row, and not of the row itself.
#pragma once
#include "conjugate_gradient.cuh"
#include "symmetric_matrix.cuh"

// The block reads a chunk of pairs at a time. Each of its lane groups (see row_fragment.cuh) loads four of their
// vectors.
constexpr u32 CHUNK_PAIRS = 32, GROUP_PAIRS = 4, LANE_GROUPS = CHUNK_PAIRS / GROUP_PAIRS;

// A pair with more weight than this adds its rounded vector to the residual, and not its exact one. The difference
// between the two is a direction that the matrix gives no weight to, so a heavy pair would cause a long step along it.
constexpr float HEAVY_WEIGHT = 64.0f;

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
    const MediumRow& row;
    // The lane group's fixed vectors, which are zero past the row's end, and the value of this lane's pair.
    Row vectors[GROUP_PAIRS];
    float value;
    u32 next_index;
    float next_value;

    // The positions in a chunk of the lane group's first pair, and of this lane's pair.
    INLINE static u32 group_first_pair() { return threadIdx.x / Row::LANES * GROUP_PAIRS; }
    INLINE static u32 lane_pair() { return group_first_pair() + lane() % GROUP_PAIRS; }

    INLINE void prefetch_pairs(u32 first_pair) {
        u64 position = row.begin + min(first_pair + lane_pair(), row.length - 1);
        next_index = __ldg(step.indices + position);
        next_value = __ldg(step.values + position);
    }

    // Starts loading the vectors of the chunk whose pairs were prefetched, and prefetches the following chunk's pairs.
    INLINE void load_chunk(u32 first_pair) {
#pragma unroll
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
            const float* vector = step.fixed + (u64)__shfl_sync(WARP, next_index, pair, GROUP_PAIRS) * step.width;
            bool is_in_row = first_pair + group_first_pair() + pair < row.length;
            vectors[pair] = {};
#pragma unroll
            for (u32 quad = 0; quad < Row::QUADS; quad++) {
                if (is_in_row && Row::column(quad) < step.width) vectors[pair].quads[quad] = load_once((const float4*)(vector + Row::column(quad)));
            }
        }
        value = next_value;
        prefetch_pairs(first_pair + CHUNK_PAIRS);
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

// Adds scale²·Σ w·yyᵀ over the row's pairs to `matrix`, and this thread's part of their loss to `loss`. Returns this
// thread's element of Σ (t − w·y·x)·y, where x is the row's vector before this round.
template <u32 WIDTH, class Row> INLINE float add_row_pairs(ChunkReader<Row>& reader, const Row& solution, float scale, SymmetricMatrix<WIDTH>& matrix, float& loss) {
    // Chunks alternate between two buffers, so that each needs only one barrier.
    __shared__ __align__(16) u16 scaled_vectors[2][CHUNK_PAIRS][SymmetricMatrix<WIDTH>::VECTOR_STRIDE], signs[2][CHUNK_PAIRS];
    __shared__ __align__(16) float group_residuals[LANE_GROUPS][WIDTH];
    u32 length = reader.row.length;
    bool has_heavy_pairs = reader.row.max_weight > HEAVY_WEIGHT;
    Row residual = {};
#pragma unroll 1
    for (u32 first_pair = 0; first_pair < length; first_pair += CHUNK_PAIRS) {
        u32 buffer = first_pair / CHUNK_PAIRS % 2;
        float weight = reader.step.alpha * fabsf(reader.value) - 1.0f, target = reader.step.alpha * fmaxf(reader.value, 0.0f);
        float scaled_root = scale * fabsf(weight) * rsqrtf(fmaxf(fabsf(weight), 1e-30f));
        float score = reader.score(solution), error = fmaf(-weight, score, target);
        if (Row::group_lane() < GROUP_PAIRS) {
            signs[buffer][reader.lane_pair()] = weight < 0.0f ? 0x8000 : 0;
            if (first_pair + reader.lane_pair() < length) loss += fmaf(fmaf(weight, score, -2.0f * target), score, target);
        }
#pragma unroll
        for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
            Row scaled = reader.vectors[pair].times(__shfl_sync(WARP, scaled_root, pair, GROUP_PAIRS));
            u16* destination = scaled_vectors[buffer][reader.group_first_pair() + pair];
#pragma unroll
            for (u32 quad = 0; quad < Row::QUADS; quad++) *(uint2*)(destination + Row::column(quad)) = round_to_halves(scaled.quads[quad]);
            residual.add(__shfl_sync(WARP, weight > HEAVY_WEIGHT ? 0.0f : error, pair, GROUP_PAIRS), reader.vectors[pair]);
        }
        reader.load_chunk(first_pair + CHUNK_PAIRS);
        if (has_heavy_pairs) {
            float heavy_error = weight > HEAVY_WEIGHT ? __fdividef(error, scaled_root) : 0.0f;
#pragma unroll 1
            for (u32 pair = 0; pair < GROUP_PAIRS; pair++) {
                float pair_error = __shfl_sync(WARP, heavy_error, pair, GROUP_PAIRS);
                const u16* rounded = scaled_vectors[buffer][reader.group_first_pair() + pair];
#pragma unroll
                for (u32 quad = 0; quad < Row::QUADS; quad++) add_quad(residual.quads[quad], pair_error, widen_halves(*(const uint2*)(rounded + Row::column(quad))));
            }
        }
        __syncthreads();
        matrix.add_outer_products(scaled_vectors[buffer][0], signs[buffer]);
        if (first_pair + 16 < length) matrix.add_outer_products(scaled_vectors[buffer][16], signs[buffer] + 16);
    }
    residual.store(group_residuals[threadIdx.x / Row::LANES], 0, WIDTH);
    __syncthreads();
    float element = 0.0f;
#pragma unroll
    for (u32 group = 0; group < LANE_GROUPS; group++) element += group_residuals[group][matrix.thread_element()];
    return element;
}

// Each thread has one element of every CG vector.
template <u32 WIDTH> INLINE void solve_medium(const HalfStep& step, const ArrangedGram& gram, const MediumRow* rows) {
    typedef RowFragment<WIDTH / LANE_GROUPS, 2> Row;
    __shared__ __align__(16) float residual_sums[WIDTH / 32], curvature_sums[WIDTH / 32], loss_sums[WIDTH / 32];
    const MediumRow row = rows[blockIdx.x];
    ChunkReader<Row> reader = {step, row};
    reader.prefetch_pairs(0);
    SymmetricMatrix<WIDTH> matrix;
    matrix.load(gram.tiles);
    u32 element = matrix.thread_element();
    float* solved = step.solved + (u64)row.row * step.width;
    float solution = element < step.width ? solved[element] : 0.0f, penalty = step.penalties[row.row];
    Row whole_solution = Row::load(solved, 0, step.width);
    // No element of a fixed vector exceeds the square root of the Gram matrix's largest entry.
    float scale = HALF_RANGE * rsqrtf(*gram.max_entry) * rsqrtf(row.max_weight);
    reader.load_chunk(0);

    float residual = -fmaf(penalty, solution, matrix.times(solution)), loss = -residual * solution;
    matrix.scale(scale * scale);
    residual += add_row_pairs(reader, whole_solution, scale, matrix, loss);

    float direction = 0.0f, previous_squared = 1.0f, loss_decrease = 0.0f, inverse_matrix_scale = 1.0f / (scale * scale);
#pragma unroll 1
    for (u32 cg_step = 0; cg_step < step.cg_steps; cg_step++) {
        float residual_squared = sum_over_block(residual * residual, residual_sums);
        if (residual_squared < CONVERGED) break;
        direction = fmaf(residual_squared / previous_squared, direction, residual);
        float product = fmaf(penalty, direction, inverse_matrix_scale * matrix.times(direction));
        float curvature = sum_over_block(direction * product, curvature_sums);
        if (curvature <= 0.0f) break;
        float step_length = residual_squared / curvature;
        solution = fmaf(step_length, direction, solution);
        residual = fmaf(-step_length, product, residual);
        loss_decrease += step_length * residual_squared;
        previous_squared = residual_squared;
    }

    if (element < step.width) solved[element] = solution;
    bool is_user = step.phase == USERS;
    float total = sum_over_block(is_user ? penalty * solution * solution : loss, loss_sums);
    if (threadIdx.x == 0) step.losses[blockIdx.x] = is_user ? total : total - loss_decrease;
}
