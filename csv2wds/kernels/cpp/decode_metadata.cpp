#include "decode_metadata.h"

namespace csv2wds::decode {
namespace {

// The types of Thrift's compact protocol. A boolean field has its value in its type.
enum Type : uint8_t { kTrue = 1, kFalse, kByte, kI16, kI32, kI64, kDouble, kBinary, kList, kSet, kMap, kStruct };

constexpr int kDeepest = 8;
constexpr uint32_t kUncompressed = 0, kLz4Raw = 7, kRequired = 0, kOptional = 1, kRepeated = 2;

struct List {
    uint64_t size;
    uint8_t type;
};

List read_list(Bytes& in) {
    const uint8_t head = in.byte();
    const uint64_t size = head >> 4 == 15 ? in.varint() : head >> 4;
    require(size <= in.size());
    return {size, static_cast<uint8_t>(head & 15)};
}

void skip_nested(Bytes& in, uint8_t type, int depth);

inline void skip(Bytes& in, uint8_t type, int depth) {
    if (type >= kI16 && type <= kI64) {
        while (in.byte() >= 128) {
        }
    } else if (type == kBinary) {
        in.take(in.varint());
    } else if (type != kTrue && type != kFalse) {
        skip_nested(in, type, depth + 1);
    }
}

// One field of a struct. If its value is not asked for, it is skipped.
struct Field {
    Bytes& in;
    uint64_t id = 0;
    uint8_t type = 0;
    bool was_read = false;

    Bytes& value(Type expected) {
        require(type == expected);
        was_read = true;
        return in;
    }

    uint32_t i32() {
        const int64_t number = value(kI32).zigzag();
        require(number >= 0 && number <= INT32_MAX);
        return static_cast<uint32_t>(number);
    }

    // A negative number comes back too large to pass any check.
    uint64_t i64() { return static_cast<uint64_t>(value(kI64).zigzag()); }

    // Returns the length of a list of structs, which follow.
    uint64_t structs() {
        const List list = read_list(value(kList));
        require(list.type == kStruct);
        return list.size;
    }
};

template <class Visit>
void read_struct(Bytes& in, Visit visit, int depth = 0) {
    Field field{in};
    while (const uint8_t head = in.byte()) {
        field.id = head >> 4 ? field.id + (head >> 4) : static_cast<uint64_t>(in.zigzag());
        field.type = head & 15;
        field.was_read = false;
        visit(field);
        if (!field.was_read) skip(in, field.type, depth);
    }
}

void skip_nested(Bytes& in, uint8_t type, int depth) {
    require(depth <= kDeepest);
    if (type == kStruct) {
        read_struct(in, [](Field&) {}, depth);
    } else if (type == kList) {
        const List list = read_list(in);
        for (uint64_t item = 0; item < list.size; ++item)
            skip(in, list.type <= kFalse ? uint8_t{kByte} : list.type, depth);
    } else {
        require(type == kByte || type == kDouble);
        in.take(type == kByte ? 1 : 8);
    }
}

struct SchemaElement {
    uint32_t physical = ~0u, repetition = ~0u, children = 0;
};

std::vector<ColumnChunk> read_schema(Bytes& in, uint64_t elements) {
    const auto next = [&] {
        require(elements-- > 0);
        SchemaElement element;
        read_struct(in, [&](Field& field) {
            if (field.id == 1) element.physical = field.i32();
            if (field.id == 3) element.repetition = field.i32();
            if (field.id == 5) element.children = field.i32();
        });
        return element;
    };
    std::vector<ColumnChunk> columns;
    for (const SchemaElement root = next(); columns.size() < root.children;) {
        SchemaElement column = next();
        const bool is_list = column.children;
        if (is_list) {
            const SchemaElement repeated = next(), item = next();
            require(column.children == 1 && column.repetition == kOptional && repeated.children == 1);
            require(repeated.repetition == kRepeated && !item.children && item.repetition == kOptional);
            column = item;
        }
        require(column.repetition == kRequired || column.repetition == kOptional);
        columns.push_back({Physical{column.physical}, column.repetition == kOptional, false, {}, is_list});
    }
    require(!elements);
    return columns;
}

void read_column_metadata(Bytes& in, Bytes body, uint64_t rows, ColumnChunk& column) {
    uint32_t codec = ~0u;
    uint64_t values = 0, size = 0, first_data_page = 0, dictionary_page = 0;
    read_struct(in, [&](Field& field) {
        if (field.id == 1) require(Physical{field.i32()} == column.physical);
        if (field.id == 4) codec = field.i32();
        if (field.id == 5) values = field.i64();
        if (field.id == 7) size = field.i64();
        if (field.id == 9) first_data_page = field.i64();
        if (field.id == 11) dictionary_page = field.i64();
    });
    require((column.is_list || values == rows) && (codec == kUncompressed || codec == kLz4Raw) &&
            dictionary_page < first_data_page);
    body.take(dictionary_page ? dictionary_page : first_data_page);
    column.lz4 = codec == kLz4Raw, column.levels = values;
    column.pages = body.take(size);
}

void read_row_group(Bytes& in, Bytes body, uint64_t rows, std::vector<ColumnChunk>& columns) {
    read_struct(in, [&](Field& field) {
        if (field.id == 3) require(field.i64() == rows);
        if (field.id != 1) return;
        require(field.structs() == columns.size());
        for (ColumnChunk& column : columns) {
            read_struct(in, [&](Field& inner) {
                if (inner.id == 3) read_column_metadata(inner.value(kStruct), body, rows, column);
            });
        }
    });
}

}  // namespace

std::vector<ColumnChunk> read_footer(Bytes file, uint64_t rows) {
    // A file ends in its footer, the footer's length, and four letters. The footer is the padding of the last page.
    require(file.size() >= 12 && std::memcmp(file.end - 4, "PAR1", 4) == 0);
    const uint32_t length = load<uint32_t>(file.end - 8);
    require(length >= kPadding && length <= file.size() - 12);
    const Bytes body = file.take(file.size() - 8 - length);
    Bytes in = file.take(length);
    std::vector<ColumnChunk> columns;
    read_struct(in, [&](Field& field) {
        if (field.id == 2) columns = read_schema(in, field.structs());
        if (field.id == 3) require(field.i64() == rows);
        if (field.id == 4) {
            require(field.structs() == 1);
            read_row_group(in, body, rows, columns);
        }
    });
    return columns;
}

PageHeader read_page_header(Bytes& pages) {
    PageHeader header;
    PageType described = PageType::kUnknown;
    const auto version_1 = [&](Field& field) {
        if (field.id == 1) header.count = field.i32();
        if (field.id == 2) header.encoding = Encoding{field.i32()};
        if (field.id == 3 && described == PageType::kDataV1) require(Encoding{field.i32()} == Encoding::kRle);
        if (field.id == 4 && described == PageType::kDataV1) header.has_runs = Encoding{field.i32()} == Encoding::kRle;
    };
    const auto version_2 = [&](Field& field) {
        if (field.id == 1) header.count = field.i32();
        if (field.id == 2) header.missing = field.i32();
        if (field.id == 4) header.encoding = Encoding{field.i32()};
        if (field.id == 5) header.levels_size = field.i32();
        if (field.id == 6) header.repetitions_size = field.i32();
        if (field.id == 7) header.compressed = field.type != kFalse;
    };
    read_struct(pages, [&](Field& field) {
        if (field.id == 1) header.type = PageType{field.i32()};
        if (field.id == 2) header.size = field.i32();
        if (field.id == 3) header.stored_size = field.i32();
        if (field.id != 5 && field.id != 7 && field.id != 8) return;
        require(described == PageType::kUnknown);
        described = field.id == 5 ? PageType::kDataV1 : field.id == 7 ? PageType::kDictionary : PageType::kDataV2;
        if (described == PageType::kDataV2) {
            read_struct(field.value(kStruct), version_2);
        } else {
            read_struct(field.value(kStruct), version_1);  // A dictionary's header begins with the same two fields.
        }
    });
    require(header.type == described && described != PageType::kUnknown);
    return header;
}

}  // namespace csv2wds::decode
