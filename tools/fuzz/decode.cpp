// Reads a Parquet block with each column taken as every type, and decompresses the same bytes as LZ4.
// An input is the number of rows in two bytes, and then the block.
#include "decode_block.h"
#include "decode_pages.h"
#include "decode_text.h"

using namespace csv2wds::decode;

namespace {

std::vector<Column> readings_of(Physical physical, size_t number) {
    std::vector<Column> columns;
    const auto add = [&](Kind kind, unsigned bits, int64_t unit = 1) {
        Column& column = columns.emplace_back();
        column.number = number, column.kind = kind, column.bits = bits, column.unit = unit;
    };
    if (physical == Physical::kBoolean) add(Kind::kBool, 32);
    if (physical == Physical::kInt32) add(Kind::kSigned, 32), add(Kind::kUnsigned, 32), add(Kind::kSigned, 8);
    if (physical == Physical::kInt64) add(Kind::kSigned, 64), add(Kind::kUnsigned, 64), add(Kind::kSigned, 64, 1000);
    if (physical == Physical::kFloat) add(Kind::kFloat, 32);
    if (physical == Physical::kDouble) add(Kind::kFloat, 64);
    if (physical == Physical::kByteArray) add(Kind::kText, 32);
    return columns;
}

void write(Bytes block, const std::vector<int64_t>& destinations, Dtype dtype, const Column& column, size_t width) {
    const Entry entry{dtype, std::vector<Column>(width, column)};
    const size_t bytes = width * size_of(dtype), row_bytes = destinations.size() % 2 ? bytes : (bytes + 63) / 64 * 64;
    // It begins at a cache line and has no byte to spare, so that any write past its end is caught.
    constexpr std::align_val_t kLine{64};
    const auto release = [](void* memory) { ::operator delete(memory, kLine); };
    const std::unique_ptr<void, decltype(release)> memory(::operator new(destinations.size() * row_bytes, kLine));
    const Matrix matrix{static_cast<uint8_t*>(memory.get()), destinations.size(), row_bytes};
    write_block(block, {&entry, 1}, {&matrix, 1}, destinations);
    const ListEntry lists{dtype, column, width - 1};
    read_block_lists(block, {&lists, 1}, destinations.size(), 1 << 16);
}

// Every row must lie within the pages.
void read_as_text(ColumnChunk chunk, size_t rows) {
    std::vector<uint8_t> pages(text_room(chunk, 1 << 20));
    const auto extents = read_text(chunk, rows, pages);
    for (const int64_t extent : std::span(extents.get(), rows)) {
        if (extent != -1 && size_t(extent >> 32) + uint32_t(extent) > pages.size()) __builtin_trap();
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size < 2) return 0;
    const Bytes block{data + 2, data + size};
    const size_t rows = csv2wds::load<uint16_t>(data);
    static const uint8_t letters[] = "abababababab";
    static const auto vocabulary = std::make_shared<const Vocabulary>(
        letters, 3, [](size_t index) { return Word{letters, 3 * index * index, letters + 12}; });
    try {
        Scratch scratch;
        const auto reserve = [&](size_t bytes) { return scratch.reserve<uint8_t>(bytes); };
        if (block.size() >= kPadding) decompress_lz4({block.at, block.end - kPadding}, rows, reserve);
    } catch (const Declined&) {
    }
    try {
        const std::vector<ColumnChunk> chunks = read_footer(block, rows);
        std::vector<int64_t> destinations(rows);
        for (size_t row = 0; row < rows; ++row) destinations[row] = static_cast<int64_t>(rows - row) - 2;
        for (size_t number = 0; number < std::min<size_t>(chunks.size(), 4); ++number) {
            for (Column column : readings_of(chunks[number].physical, number)) {
                for (Dtype dtype : {Dtype::kBool, Dtype::kInt64, Dtype::kFloat16, Dtype::kFloat32}) {
                    write(block, destinations, dtype, column, dtype == Dtype::kFloat32 ? 9 : 1);
                }
                column.in_float64 = true, column.fill = 1;
                write(block, destinations, Dtype::kFloat64, column, 5);
                column.buckets = 997;
                write(block, destinations, Dtype::kInt64, column, 1);
                column.vocabulary = vocabulary;
                write(block, destinations, Dtype::kInt64, column, 1);
            }
            if (chunks[number].physical == Physical::kByteArray) read_as_text(chunks[number], rows);
        }
    } catch (const Declined&) {
    }
    return 0;
}
