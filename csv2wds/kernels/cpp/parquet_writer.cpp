#include "parquet_writer.h"

#include <string_view>

#include "lz4_compress.h"
#include "page_encodings.h"

namespace csv2wds::encode {
namespace {

// Numbers from parquet.thrift.
enum Physical { kBoolean = 0, kInt32 = 1, kInt64 = 2, kFloat = 4, kDouble = 5, kByteArray = 6 };
enum Encoding { kPlain = 0, kRle = 3, kDeltaBinaryPacked = 5, kRleDictionary = 8 };
enum PageType { kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3 };
enum Codec { kUncompressed = 0, kLz4Raw = 7 };

// More than the headers of a column's pages take, or its entry in the footer without its name.
constexpr size_t kHeaderRoom = 256;

uint8_t* put_bytes(uint8_t* out, const void* bytes, size_t size) {
    return std::copy_n(static_cast<const uint8_t*>(bytes), size, out);
}

// Writes a struct in Thrift's compact protocol. The fields' numbers must rise, by at most 15 at a time.
class Thrift {
  public:
    enum Type : uint8_t { kTrue = 1, kFalse = 2, kI32 = 5, kI64 = 6, kBinary = 8, kList = 9, kStruct = 12 };

    explicit Thrift(uint8_t*& out, int last_field = 0) : out_(out), last_(last_field) {}

    Thrift& flag(int id, bool value) { return field(id, value ? kTrue : kFalse); }
    Thrift& i32(int id, size_t value) { return field(id, kI32).item(value); }
    Thrift& i64(int id, size_t value) { return field(id, kI64).item(value); }
    Thrift nested(int id) { return Thrift(field(id, kStruct).out_); }
    void end() { *out_++ = 0; }

    // Its items follow. Those that are structs each get a `Thrift` of their own.
    Thrift& list(int id, Type type, size_t size) {
        field(id, kList);
        *out_++ = uint8_t(std::min<size_t>(size, 15) << 4 | type);
        if (size >= 15) out_ = put_varint(out_, size);
        return *this;
    }
    Thrift& item(size_t value) { return out_ = put_zigzag(out_, int64_t(value)), *this; }
    void item(std::string_view text) { out_ = put_bytes(put_varint(out_, text.size()), text.data(), text.size()); }

  private:
    Thrift& field(int id, Type type) {
        *out_++ = uint8_t((id - last_) << 4 | type);
        last_ = id;
        return *this;
    }

    uint8_t*& out_;
    int last_;
};

Physical physical_type(const Column& column) {
    if (column.family == Family::Text) return kByteArray;
    if (column.family == Family::Bool) return kBoolean;
    if (column.family == Family::Float) return column.width == 8 ? kDouble : kFloat;
    return column.width == 8 ? kInt64 : kInt32;
}

// The most that a column's values take in any encoding. A delta block has a header, and its last miniblock is padded.
size_t values_room(const Column& column, size_t rows) {
    size_t size = 8 * rows + rows / 8 + 64 + (column.family == Family::Float ? 0 : 8 * 64);
    for (const Chunk& chunk : column.chunks) {
        if (column.family == Family::Text) size += chunk.text_offset(chunk.rows) - chunk.text_offset(0);
    }
    return size;
}

uint8_t* put_bools(uint8_t* out, const Values& values) {
    std::vector<uint8_t> bitmap(values.count / 8 + 16);
    for (size_t i = 0; i < values.count; ++i) bitmap[i / 8] |= uint8_t(values.words.data()[i] << i % 8);
    uint8_t* end = put_bit_runs(out + 4, bitmap.data(), values.count);
    store(out, uint32_t(end - out - 4));
    return end;
}

}  // namespace

ParquetWriter::ParquetWriter(const Block& block, const FileLayout& layout) : block_(block), layout_(layout) {
    size_t pages = 0, chunks = 0;
    for (const Column& column : block.columns) {
        pages += kHeaderRoom + Levels::room(column) + lz4_room(values_room(column, column.size()));
        chunks += kHeaderRoom + column.name.size();
    }
    const size_t footer = layout.footer_head.size() + kHeaderRoom + chunks + layout.footer_tail.size();
    member_.bytes.reset(new uint8_t[pages + footer + 2 * Member::kRecord]);
    out_ = put_bytes(std::fill_n(member_.bytes.get(), Member::kRecord, 0), "PAR1", 4);
    chunks_end_ = chunks_.make_room(chunks);
}

// This and the next return the page's size with its header, before compression.
size_t ParquetWriter::put_dictionary_page(const ValueTable& table) {
    uint8_t* end = page_.data();
    for (const Counted& value : table.values()) {
        end = store(end, value.size);
        value.size <= 8 ? store(end, value.word) : put_bytes(end, value.bytes(table.long_text()), value.size);
        end += value.size;
    }
    const size_t size = end - page_.data(), start = position();
    uint8_t* compressed = compressed_.make_room(lz4_room(size));
    const size_t stored = lz4_compress(page_.data(), size, compressed) - compressed;
    Thrift header(out_);
    header.i32(1, kDictionaryPage).i32(2, size).i32(3, stored);
    header.nested(7).i32(1, table.values().size()).i32(2, kPlain).flag(3, false).end();
    header.end();
    out_ = put_bytes(out_, compressed, stored);
    return position() - start - stored + size;
}

size_t ParquetWriter::put_data_page(const Values& values, int encoding, size_t size, bool compress) {
    const size_t levels = levels_.size();
    size_t stored = size;
    if (compress) {
        uint8_t* compressed = compressed_.make_room(lz4_room(size));
        stored = lz4_compress(page_.data(), size, compressed) - compressed;
        if (100 * stored > 99 * size) stored = size;  // A saving of less than 1% is not worth decoding.
    }
    const size_t start = position();
    Thrift header(out_);
    header.i32(1, kDataPageV2).i32(2, levels + size).i32(3, levels + stored);
    Thrift page = header.nested(8);
    page.i32(1, levels_.count).i32(2, levels_.count - values.count).i32(3, levels_.rows).i32(4, encoding);
    page.i32(5, levels_.definition_size).i32(6, levels_.repetition_size).flag(7, stored < size).nested(8).end();
    page.end();
    header.end();
    out_ = put_bytes(put_bytes(out_, levels_.data(), levels), (stored < size ? compressed_ : page_).data(), stored);
    return position() - start - stored + size;
}

bool ParquetWriter::add(const Column& column, const Values& values, Storage storage, const Dictionary* dictionary) {
    uint8_t* end = page_.make_room(values_room(column, values.rows));
    const uint64_t* words = values.words.data();
    const size_t start = position(), width = std::max<size_t>(4, column.width);
    size_t uncompressed = dictionary ? put_dictionary_page(dictionary->table) : 0, text_size = 0;
    const size_t data_start = position();
    Encoding encoding = kPlain;
    if (column.family == Family::Text) {
        for (size_t i = 0; i < values.count; ++i) text_size += uint32_t(words[i]);
    }
    if (dictionary) {
        const size_t distinct = dictionary->table.values().size();
        const unsigned bits = distinct < 2 ? distinct : std::bit_width(distinct - 1);
        encoding = kRleDictionary;
        end = put_runs(store(end, uint8_t(bits)), dictionary->positions.data(), values.count, bits);
    } else if (column.family == Family::Text) {
        const uint8_t* text = values.text;
        for (const uint64_t piece : std::span(words, values.count)) {
            end = put_text(end, text + (piece >> 32), uint32_t(piece));
        }
    } else if (column.family == Family::Bool) {
        encoding = kRle, end = put_bools(end, values);
    } else if (storage == Storage::Delta) {
        encoding = kDeltaBinaryPacked, end = put_deltas(end, words, values.count, width);
    } else {
        end = put_plain(end, words, values.count, width);
    }
    if (column.lengths && size_t(end - page_.data()) >= kListPageLimit) return false;
    levels_.encode(column, values);
    const bool compress = storage == Storage::Lz4 || storage == Storage::Dictionary;
    uncompressed += put_data_page(values, encoding, end - page_.data(), compress);
    uncompressed_ += uncompressed;

    Thrift chunk(chunks_end_);
    Thrift meta = chunk.i64(2, 0).nested(3);
    meta.i32(1, physical_type(column)).list(2, Thrift::kI32, 1 + (encoding != kRle) + bool(dictionary));
    if (dictionary) meta.item(kPlain);
    meta.item(kRle);
    if (encoding != kRle) meta.item(encoding);
    meta.list(3, Thrift::kBinary, column.lengths ? 3 : 1).item(column.name);
    if (column.lengths) meta.item("list"), meta.item("element");
    meta.i32(4, compress ? kLz4Raw : kUncompressed).i64(5, levels_.count);
    meta.i64(6, uncompressed).i64(7, position() - start).i64(9, data_start);
    if (dictionary) meta.i64(11, start);
    meta.list(13, Thrift::kStruct, 1 + bool(dictionary));  // how many pages there are of each kind
    if (dictionary) Thrift(chunks_end_).i32(1, kDictionaryPage).i32(2, kPlain).i32(3, 1).end();
    Thrift(chunks_end_).i32(1, kDataPage).i32(2, encoding).i32(3, 1).end();
    Thrift sizes = meta.nested(16);
    if (column.family == Family::Text) sizes.i64(1, text_size);
    sizes.list(2, Thrift::kI64, column.lengths ? 2 : 0);
    if (column.lengths) sizes.item(levels_.rows).item(levels_.count - levels_.rows);
    sizes.list(3, Thrift::kI64, levels_.histogram.size());
    for (const size_t count : levels_.histogram) sizes.item(count);
    sizes.end();
    meta.end();
    chunk.end();
    return true;
}

Member ParquetWriter::finish() {
    const size_t start = position();
    out_ = put_bytes(out_, layout_.footer_head.data(), layout_.footer_head.size());
    Thrift(out_, 2).i64(3, block_.rows).list(4, Thrift::kStruct, 1);
    Thrift group(out_);
    group.list(1, Thrift::kStruct, block_.columns.size());
    out_ = put_bytes(out_, chunks_.data(), chunks_end_ - chunks_.data());
    group.i64(2, uncompressed_).i64(3, block_.rows).i64(5, 4).i64(6, start - 4).end();
    out_ = put_bytes(out_, layout_.footer_tail.data(), layout_.footer_tail.size());
    out_ = put_bytes(store(out_, uint32_t(position() - start)), "PAR1", 4);
    member_.file_size = position();
    std::fill(out_, member_.bytes.get() + member_.size(), 0);
    return std::move(member_);
}

}  // namespace csv2wds::encode
