#include "decode_block.h"

#include "cpu.h"

namespace csv2wds::decode {
namespace {

// Columns are decoded a group at a time, and then turned into rows while they are still in the processor's cache.
constexpr size_t kGroupBytes = 512 << 10, kLeastGroup = 32;
// Each row's place is a miss in every cache, so so many lines are requested before they are written.
constexpr size_t kLinesAhead = 48;

// A group of decoded columns, and where their rows go.
struct Scatter {
    const uint8_t* columns;
    size_t stride, width;  // the bytes from one column to the next, and the number of columns
    uint8_t* target;       // the group's first column in row 0 of the matrix
    size_t row_bytes, group_bytes;
    std::span<const int64_t> destinations;
    uint8_t* discard;  // takes the rows that go nowhere
    size_t ahead = 1 + kLinesAhead / (1 + group_bytes / kCacheLine);

    uint8_t* place(size_t row) const {
        return destinations[row] < 0 ? discard : target + static_cast<size_t>(destinations[row]) * row_bytes;
    }

    void prefetch_ahead(size_t row) const {
        if (row + ahead < destinations.size()) prefetch(place(row + ahead), group_bytes);
    }
};

template <size_t kSize>
void scatter_rows(const Scatter job, size_t first) {
    for (size_t row = first; row < job.destinations.size(); ++row) {
        job.prefetch_ahead(row);
        uint8_t* const out = job.place(row);
        for (size_t column = 0; column < job.width; ++column) {
            std::memcpy(out + column * kSize, job.columns + column * job.stride + row * kSize, kSize);
        }
    }
}

#ifdef CSV2WDS_X86

// Transposes as many rows as fit in 16 bytes, of as many columns as fit in 32.
template <size_t kSize>
CSV2WDS_AVX2 inline void transpose(const uint8_t* from, size_t stride, __m256i* out) {
    constexpr size_t kRows = 16 / kSize;
    __m256i in[kRows];
    for (size_t column = 0; column < kRows; ++column) {
        in[column] = _mm256_loadu2_m128i(reinterpret_cast<const __m128i_u*>(from + (column + kRows) * stride),
                                         reinterpret_cast<const __m128i_u*>(from + column * stride));
    }
    if constexpr (kSize == 4) {
        const __m256i low[] = {_mm256_unpacklo_epi32(in[0], in[1]), _mm256_unpacklo_epi32(in[2], in[3])};
        const __m256i high[] = {_mm256_unpackhi_epi32(in[0], in[1]), _mm256_unpackhi_epi32(in[2], in[3])};
        in[0] = low[0], in[1] = low[1], in[2] = high[0], in[3] = high[1];
    }
    for (size_t row = 0; row < kRows; row += 2) {
        out[row] = _mm256_unpacklo_epi64(in[row], in[row + 1]);
        out[row + 1] = _mm256_unpackhi_epi64(in[row], in[row + 1]);
    }
}

// Returns how many rows it wrote. The group must be at least one vector wide.
template <size_t kSize>
CSV2WDS_AVX2 size_t scatter_rows_avx2(const Scatter job) {
    constexpr size_t kRows = 16 / kSize, kColumns = 32 / kSize;
    size_t first = 0;
    for (; first + kRows <= job.destinations.size(); first += kRows) {
        uint8_t* rows[kRows];
        for (size_t row = 0; row < kRows; ++row) {
            job.prefetch_ahead(first + row);
            rows[row] = job.place(first + row);
        }
        for (size_t next = 0; next < job.width; next += kColumns) {
            const size_t column = std::min(next, job.width - kColumns);  // The last vector overlaps the one before.
            __m256i out[kRows];
            transpose<kSize>(job.columns + column * job.stride + first * kSize, job.stride, out);
            for (size_t row = 0; row < kRows; ++row) {
                _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(rows[row] + column * kSize), out[row]);
            }
        }
    }
    return first;
}

// Writes whole cache lines past the cache, so that none has to be read first. The columns up to the end of the last
// line must be readable, and so must the rows up to the next multiple of four.
template <size_t kSize>
CSV2WDS_AVX2 void stream_rows_avx2(const Scatter job) {
    constexpr size_t kRows = 16 / kSize, kColumns = 32 / kSize;
    for (size_t first = 0; first < job.destinations.size(); first += kRows) {
        for (size_t column = 0; column < job.width; column += 2 * kColumns) {
            const uint8_t* const from = job.columns + column * job.stride + first * kSize;
            __m256i low[kRows], high[kRows];
            transpose<kSize>(from, job.stride, low), transpose<kSize>(from + kColumns * job.stride, job.stride, high);
            for (size_t row = 0; row < kRows; ++row) {
                if (first + row >= job.destinations.size() || job.destinations[first + row] < 0) continue;
                __m256i* const line = reinterpret_cast<__m256i*>(job.place(first + row) + column * kSize);
                _mm256_stream_si256(line, low[row]), _mm256_stream_si256(line + 1, high[row]);
            }
        }
    }
    _mm_sfence();
}

#endif

template <size_t kSize>
void scatter(const Scatter& job, [[maybe_unused]] bool in_whole_lines) {
    size_t done = 0;
#ifdef CSV2WDS_X86
    if constexpr (kSize >= 4) {
        if (has_avx2() && in_whole_lines) return stream_rows_avx2<kSize>(job);
        if (has_avx2() && job.group_bytes >= 32) done = scatter_rows_avx2<kSize>(job);
    }
#endif
    scatter_rows<kSize>(job, done);
}

void write_entry(const std::vector<ColumnChunk>& chunks, const Entry& entry, Matrix matrix,
                 std::span<const int64_t> destinations, Scratch& decoded, ColumnScratch& scratch) {
    const size_t rows = destinations.size(), size = size_of(entry.dtype), all = entry.columns.size();
    // An odd number of cache lines, so that the columns do not compete for the same sets of the cache.
    const size_t stride = (((rows + kPadding) * size / kCacheLine + 1) | 1) * kCacheLine;
    const size_t group = std::min(all, std::max(kLeastGroup, kGroupBytes / stride / 16 * 16));
    uint8_t* const columns = decoded.reserve<uint8_t>((group + 15) / 16 * 16 * (stride + size));
    const bool in_whole_lines = (reinterpret_cast<uintptr_t>(matrix.memory) | matrix.row_bytes) % kCacheLine == 0;
    for (size_t first = 0; first < all; first += group) {
        const size_t width = std::min(group, all - first);
        for (size_t index = 0; index < width; ++index) {
            const Column& column = entry.columns[first + index];
            require(column.number < chunks.size());
            read_column(chunks[column.number], column, entry.dtype, rows, columns + index * stride, scratch);
        }
        const Scatter job{columns,          stride,       width,        matrix.memory + first * size,
                          matrix.row_bytes, width * size, destinations, columns + group * stride};
        (size == 1 ? scatter<1> : size == 2 ? scatter<2> : size == 4 ? scatter<4> : scatter<8>)(job, in_whole_lines);
    }
}

}  // namespace

bool write_block(Bytes block, std::span<const Entry> entries, std::span<const Matrix> matrices,
                 std::span<const int64_t> destinations) {
    try {
        const std::vector<ColumnChunk> chunks = read_footer(block, destinations.size());
        int64_t last = 0;
        for (const int64_t destination : destinations) last = std::max(last, destination);
        Scratch decoded;
        ColumnScratch scratch;
        for (size_t index = 0; index < entries.size(); ++index) {
            require(static_cast<size_t>(last) < matrices[index].rows);
            write_entry(chunks, entries[index], matrices[index], destinations, decoded, scratch);
        }
        return true;
    } catch (const Declined&) {
        return false;
    }
}

std::optional<std::vector<Lists>> read_block_lists(Bytes block, std::span<const ListEntry> entries, size_t rows,
                                                   size_t most_items) {
    try {
        const std::vector<ColumnChunk> chunks = read_footer(block, rows);
        std::vector<Lists> all;
        for (const auto& [dtype, column, length] : entries) {
            require(column.number < chunks.size());
            all.push_back(read_lists(chunks[column.number], column, dtype, rows, length, most_items));
        }
        return all;
    } catch (const Declined&) {
        return std::nullopt;
    }
}

}  // namespace csv2wds::decode
