// Orders the work on a large table, so that all the nodes that one kernel launch handles pass through the table's rows
// together.
//
// Device memory is read 64 bytes at a time, which is two rows' bin indices, eight rows' gradients, or one feature of 64
// rows in the column-major copy. Neighbouring rows usually belong to different nodes. If those nodes reach the rows at
// about the same time, the bytes are fetched once and the L2 cache serves the other reads. Otherwise each node fetches
// them again.
//
// Each node has a list of row ids, which is cut into chunks of a fixed size. All the lists are laid end to end, and
// that sequence is divided into slices with equal numbers of chunks. The slices are processed in parallel: every
// slice's first chunk is visited, then every slice's second chunk, and so on. `Interleaving` permutes the chunks of
// each list. At the time when the slices are, say, a third done, it gives chunks from about a third of the way through
// the list.
//
// Partitioning in this order leaves a left child's rows in roughly ascending order. A right child's are in descending
// order, because they are written from the end of the parent's range, so such a list is visited in reverse.
//
// The order affects only speed, because everything that is summed over rows is an integer.
#pragma once
#include "common.cuh"

// A permutation of one list's chunks. Think of the chunks as written line by line into a matrix of `slice_length`
// columns, so that the chunks in a column are visited at the same time. The permutation numbers them column by column.
struct Interleaving {
    u32 chunk_count = 0, slice_length = 1;
    // Every column has `min_column_height` chunks, and the first `taller_column_count` have one more.
    u32 min_column_height = 0, taller_column_count = 0;
    // Added to every position, modulo `chunk_count`, so that the numbering starts at the column that is visited first.
    u32 rotation = 0;
    bool is_reversed = false;

    // An empty list.
    Interleaving() = default;

    // `offset_in_slice` is the position of the list's first chunk within its slice.
    INLINE Interleaving(u32 chunk_count, u32 slice_length, u32 offset_in_slice, bool is_reversed)
        : chunk_count(chunk_count), slice_length(slice_length), min_column_height(chunk_count / slice_length),
          taller_column_count(chunk_count % slice_length), is_reversed(is_reversed) {
        // The column that is visited first is the one at which the next slice starts.
        rotation = chunk_count - chunks_in_columns(slice_length - offset_in_slice);
    }

    // The number of chunks in the first `column_count` columns.
    INLINE u32 chunks_in_columns(u32 column_count) const { return column_count * min_column_height + min(column_count, taller_column_count); }

    // The chunk of the list to visit in place of `chunk`, which must be less than `chunk_count`.
    INLINE u32 permute(u32 chunk) const {
        u32 position = chunks_in_columns(chunk % slice_length) + chunk / slice_length + rotation;
        if (position >= chunk_count) position -= chunk_count;
        return is_reversed ? chunk_count - 1 - position : position;
    }

    // The chunk at a position in the column-by-column order. Without rotation or reversal, this undoes `permute`.
    INLINE u32 chunk_at(u32 position) const {
        bool is_in_taller_column = position < chunks_in_columns(taller_column_count);
        // Leaving out the taller columns' extra chunks makes all the columns the same height.
        u32 height = min_column_height + is_in_taller_column, index = is_in_taller_column ? position : position - taller_column_count;
        u32 column = index / height, line = index % height;
        return line * slice_length + column;
    }
};
