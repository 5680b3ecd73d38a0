#include "encode_block.h"

#include <optional>

#include "lz4_compress.h"
#include "page_encodings.h"

namespace csv2wds::encode {
namespace {

// The rule for dictionaries, as in kernels/encode.py.
constexpr size_t kLongTextBytes = 100, kLeastRepeats = 4;
constexpr size_t kMostTextBytes = 1 << 30;  // Sizes in a page's header have 31 bits.

}  // namespace

Member encode_block(const Block& block, const FileLayout* layout, Tally* tally, size_t first, const Summary& summary) {
    std::optional<ParquetWriter> writer;
    if (layout && block.rows && block.rows <= ParquetWriter::kMostRows) writer.emplace(block, *layout);
    Values values;
    Summarizer summarizer;
    Dictionary dictionary;
    for (size_t index = 0; index < block.columns.size(); ++index) {
        const Column& column = block.columns[index];
        const Family family = column.family;
        const bool has_counts = family == Family::Signed || family == Family::Unsigned || family == Family::Text;
        const bool count = tally && has_counts && !tally->columns[first + index].given_up();
        values.gather(column);
        summary.missing[index] = int64_t(values.rows - values.count);
        auto counted = summarizer.summarize(column, values, count, summary.moments[index], summary.extremes[index]);

        const Storage storage = writer ? Storage{layout->storage[index]} : Storage::Plain;
        const ValueTable& table = dictionary.table;
        const size_t most_distinct = block.rows / kLeastRepeats;
        bool repeats = false;
        if (family == Family::Text) {
            repeats = storage == Storage::Dictionary && values.text_size < kLongTextBytes * block.rows;
            if (repeats || count) {
                uint32_t* positions = dictionary.positions.make_room(values.count);
                dictionary.table.index(values, count ? values.count : most_distinct, positions);
                counted = table.values();
                repeats = repeats && counted.size() <= most_distinct;
            }
        }
        if (count) tally->columns[first + index].add(counted, table.long_text(), tally->most_values, tally->most_bytes);

        const bool outgrown = repeats && table.text_size() + 4 * counted.size() >= ParquetWriter::kDictionaryLimit;
        if (outgrown || values.text_size > kMostTextBytes) writer.reset();
        if (writer && !writer->add(column, values, storage, repeats ? &dictionary : nullptr)) writer.reset();
    }
    return writer ? writer->finish() : Member{};
}

bool lz4_halves(const Block& block) {
    Values values;
    Scratch<uint8_t> plain, compressed;
    size_t before = 0, after = 0;
    for (const Column& column : block.columns) {
        values.gather(column);
        const size_t size = values.count * column.width;
        put_plain(plain.make_room(size), values.words.data(), values.count, column.width);
        uint8_t* out = compressed.make_room(lz4_room(size));
        before += size, after += lz4_compress(plain.data(), size, out) - out;
    }
    return 2 * after < before;
}

void add_text_sizes(const Block& block, int64_t* totals) {
    vectorized([&] {
        for (const Column& column : block.columns) {
            if (column.family != Family::Text) continue;
            int64_t* __restrict out = totals + 1;
            int64_t before = 0;
            for (const Chunk chunk : column.chunks) {
                before -= int64_t(chunk.text_offset(0));
                for (size_t row = 0; row < chunk.rows; ++row) out[row] += before + int64_t(chunk.text_offset(row + 1));
                before += int64_t(chunk.text_offset(chunk.rows));
                out += chunk.rows;
            }
        }
    });
}

}  // namespace csv2wds::encode
