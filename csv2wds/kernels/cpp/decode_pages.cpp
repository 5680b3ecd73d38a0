#include "decode_pages.h"

#include "decode_packed.h"

namespace csv2wds::decode {
namespace {

// The two ranges may overlap: all is read before any is written.
void move_16(uint8_t* to, const uint8_t* from) { std::memmove(to, from, 16); }

// A length that does not fit in its four bits goes on in bytes, up to the first that is not 255.
size_t more_length(const uint8_t*& at, const uint8_t* end) {
    size_t length = 0;
    do {
        require(at < end);
        length += *at;
    } while (*at++ == 255);
    return length;
}

// Repeats the `distance` bytes before `out`. It may write up to 31 bytes too many.
void copy_match(uint8_t* out, size_t distance, size_t length) {
    size_t done = 0;
    if (distance < 16) {  // The pattern also repeats at each multiple of its distance, so find one that fits a vector.
        const uint8_t* from = out - distance;
        for (; done < 16; ++done) out[done] = from[done];
        distance *= (15 + distance) / distance;
    }
    for (; done < length; done += 16) move_16(out + done, out + done - distance);
}

}  // namespace

Bytes decompress_lz4(Bytes in, size_t size, const Reserve& reserve) {
    require(size / 255 <= in.size());  // No input can give more, so do not allocate it.
    uint8_t* const begin = reserve(size);
    uint8_t* const end = begin + size;
    uint8_t* out = begin;
    const uint8_t* at = in.at;
    // Short copies move 16 bytes unchecked. Both pointers are checked once a round, before they can leave the padding.
    while (true) {
        const size_t token = *at++;
        size_t literals = token >> 4, length = (token & 15) + 4;
        move_16(out, at);
        if (literals == 15) [[unlikely]] {
            literals += more_length(at, in.end);
            require(out <= end && literals <= size_t(end - out) && literals <= size_t(in.end - at));
            std::memcpy(out, at, literals);
        }
        at += literals;
        out += literals;
        if (at + 2 > in.end || out >= end) [[unlikely]] {
            break;
        }
        const size_t distance = load<uint16_t>(at);
        at += 2;
        require(distance - 1 < size_t(out - begin));
        if (length <= 16 && length <= distance) [[likely]] {
            move_16(out, out - distance);
        } else {
            if (length == 19) length += more_length(at, in.end);
            require(length <= size_t(end - out));
            copy_match(out, distance, length);
        }
        out += length;
    }
    require(at == in.end && out == end);
    return {begin, end};
}

Page read_page(ColumnChunk& chunk, const Reserve& reserve) {
    const PageHeader header = read_page_header(chunk.pages);
    Page page{header.type == PageType::kDictionary, header.encoding, header.count, header.count, {}, {}, {}};
    require(page.is_dictionary || page.count <= chunk.levels);
    page.values = chunk.pages.take(header.stored_size);
    require(chunk.is_list ? header.has_runs : !header.repetitions_size);
    page.repetitions = page.values.take(header.repetitions_size);
    page.levels = page.values.take(header.levels_size);
    if (chunk.lz4 && header.compressed) {
        const size_t before = size_t{header.repetitions_size} + header.levels_size;
        require(header.size >= before);
        page.values = decompress_lz4(page.values, header.size - before, reserve);
    }
    if (chunk.optional && !page.is_dictionary) {
        if (header.type == PageType::kDataV1 && chunk.is_list) page.repetitions = page.values.take_prefixed();
        if (header.type == PageType::kDataV1) page.levels = page.values.take_prefixed();
        page.present =
            chunk.is_list ? count_present_items(page.levels, page.count) : count_present(page.levels, page.count);
    }
    require(header.type != PageType::kDataV2 || header.missing == page.count - page.present);
    return page;
}

}  // namespace csv2wds::decode
