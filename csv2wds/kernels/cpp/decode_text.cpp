#include "decode_text.h"

#include "decode_packed.h"
#include "decode_pages.h"

namespace csv2wds::decode {

size_t text_room(ColumnChunk chunk, size_t most_bytes) {
    require(chunk.physical == Physical::kByteArray && !chunk.is_list);
    size_t room = 2 * kPadding;
    while (chunk.pages.size()) {
        const PageHeader header = read_page_header(chunk.pages);
        chunk.pages.take(header.stored_size);
        room += header.size;
    }
    require(room <= INT32_MAX && room / 2 <= most_bytes + 1024);
    return room;
}

std::unique_ptr<int64_t[]> read_text(ColumnChunk chunk, size_t rows, std::span<uint8_t> memory) {
    std::unique_ptr<int64_t[]> extents(new int64_t[rows + kPadding]);
    size_t used = 0;
    const Reserve reserve = [&](size_t size) {
        require(used + size + 2 * kPadding <= memory.size());
        return memory.data() + (used += size) - size;
    };
    Scratch of_page, unpacked;
    std::vector<int64_t> dictionary;
    for (size_t done = 0; done < rows;) {
        const size_t used_before = used;
        Page page = read_page(chunk, reserve);
        require(page.count <= rows - done && (!page.is_dictionary || (!done && dictionary.empty())));
        const bool in_place = !page.is_dictionary && page.present == page.count;
        int64_t* const present = in_place ? &extents[done] : of_page.reserve<int64_t>(page.present);
        if (page.encoding == Encoding::kPlain) {
            if (const size_t size = page.values.size(); used == used_before) {  // It was not compressed.
                const uint8_t* const end = std::copy_n(page.values.at, size, reserve(size));
                page.values = {end - size, end};
            }
            for (int64_t& extent : std::span(present, page.present)) {
                const Bytes value = page.values.take_prefixed();
                extent = (value.at - memory.data()) << 32 | int64_t(value.size());
            }
        } else if (page.present) {
            require(page.encoding == Encoding::kDictionary && !page.is_dictionary);
            uint32_t* const indices = unpacked.reserve<uint32_t>(page.present);
            const unsigned width = page.values.byte();
            unpack_runs(page.values, width, page.present, indices);
            for (size_t i = 0; i < page.present; ++i) {
                require(indices[i] < dictionary.size());
                present[i] = dictionary[indices[i]];
            }
        }
        if (page.is_dictionary) {
            dictionary.assign(present, present + page.present);
            continue;
        }
        if (!in_place) spread(page.levels, page.count, present, int64_t{-1}, &extents[done]);
        done += page.count;
    }
    return extents;
}

}  // namespace csv2wds::decode
