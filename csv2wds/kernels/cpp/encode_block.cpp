#include "encode_block.h"

#include <optional>

#include "lz4_compress.h"
#include "page_encodings.h"

namespace csv2wds::encode {
namespace {

// The rule for dictionaries, as in kernels/encode.py.
constexpr size_t kLongTextBytes = 100, kLeastRepeats = 4;
constexpr size_t kMostTextBytes = 1 << 30;  // Sizes in a page's header have 31 bits.

constexpr size_t kProbedValues = 1024;

Column first_values(const Column& column, size_t count) {
    Column head{{}, column.family, column.width, {}};
    for (auto chunk = column.chunks.begin(); count && chunk != column.chunks.end(); ++chunk) {
        head.chunks.push_back(*chunk);
        count -= head.chunks.back().rows = std::min(chunk->rows, count);
    }
    return head;
}

// As `_lz4_halves` in kernels/encode.py.
bool lz4_halves(const Block& block, std::span<const size_t> probed) {
    Values values;
    Scratch<uint8_t> plain, compressed;
    size_t before = 0, after = 0;
    for (const size_t index : probed) {
        const Column& column = block.columns.at(index);
        if (column.family != Family::Float) throw std::invalid_argument("a probed column is no float");
        values.gather(first_values(column, kProbedValues));
        const size_t size = values.count * column.width;
        put_plain(plain.make_room(size), values.words.data(), values.count, column.width);
        uint8_t* out = compressed.make_room(lz4_room(size));
        before += size, after += lz4_compress(plain.data(), size, out) - out;
    }
    return 2 * after < before;
}

}  // namespace

Encoded encode_block(const Block& block, const FileLayout* layout, Tally* tally, size_t first) {
    std::optional<ParquetWriter> writer;
    std::string_view letters;
    if (layout && block.rows && block.rows <= ParquetWriter::kMostRows) {
        writer.emplace(block, *layout);
        letters = lz4_halves(block, layout->probed) ? layout->storage_with_lz4 : layout->storage;
    }
    std::vector<ColumnSummary> summaries(block.columns.size());
    Values values;
    Summarizer summarizer;
    Dictionary dictionary;
    for (size_t index = 0; index < block.columns.size(); ++index) {
        const Column& column = block.columns[index];
        const Family family = column.family;
        const bool has_counts = family == Family::Signed || family == Family::Unsigned || family == Family::Text;
        const bool count = tally && has_counts && !tally->columns[first + index].given_up();
        values.gather(column);
        ColumnSummary& summary = summaries[index];
        summary.missing = int64_t(values.rows - values.count);
        auto counted = summarizer.summarize(column, values, count, summary.moments, summary.extremes);

        const Storage storage = writer ? Storage{letters[index]} : Storage::Plain;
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
    return {writer ? writer->finish() : Member{}, std::move(summaries)};
}

RowTotals::RowTotals(const Block& block, size_t fixed_bytes) : rows_(block.rows), fixed_bytes_(fixed_bytes) {
    for (const Column& column : block.columns) {
        if (column.family == Family::Text) texts_.push_back(column.chunks);
    }
    for (size_t chunk = 0; !texts_.empty() && chunk < texts_[0].size(); ++chunk) {
        text_before_.push_back(text_before_.back() + text_bytes(chunk, texts_[0][chunk].rows));
        starts_.push_back(starts_.back() + texts_[0][chunk].rows);
    }
}

int64_t RowTotals::before(size_t row) const {
    const size_t chunk = std::ranges::upper_bound(starts_, row) - starts_.begin() - 1, inside = row - starts_[chunk];
    return int64_t(fixed_bytes_ * row) + text_before_[chunk] + (inside ? text_bytes(chunk, inside) : 0);
}

int64_t RowTotals::text_bytes(size_t chunk, size_t rows) const {
    int64_t total = 0;
    for (const auto& chunks : texts_) total += chunks[chunk].text_offset(rows) - chunks[chunk].text_offset(0);
    return total;
}

}  // namespace csv2wds::encode
