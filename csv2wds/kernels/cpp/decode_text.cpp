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

Text read_text(ColumnChunk chunk, size_t rows, std::span<uint8_t> memory) {
    require(rows < INT32_MAX / 8);
    // A dictionary has at most a value for each row, and so have the pages that do without it.
    Text text{std::unique_ptr<int32_t[]>(new int32_t[4 * rows + 1]),
              std::unique_ptr<int32_t[]>(new int32_t[rows + kPadding]), 1};
    text.edges[0] = 0;
    size_t used = 0, dictionary_size = 0;
    const Reserve reserve = [&](size_t size) {
        require(used + size + 2 * kPadding <= memory.size());
        return memory.data() + (used += size) - size;
    };
    Scratch scratch;
    for (size_t done = 0; done < rows;) {
        const size_t used_before = used;
        Page page = read_page(chunk, reserve);
        require(page.count <= rows - done && (!page.is_dictionary || (!done && text.edge_count == 1)));
        uint32_t* const present = scratch.reserve<uint32_t>(page.present);
        if (page.encoding == Encoding::kPlain) {
            if (const size_t size = page.values.size(); used == used_before) {  // It was not compressed.
                const uint8_t* const end = std::copy_n(page.values.at, size, reserve(size));
                page.values = {end - size, end};
            }
            for (size_t index = 0; index < page.present; ++index) {
                const Bytes value = page.values.take_prefixed();
                present[index] = uint32_t(text.edge_count);
                text.edges[text.edge_count++] = int32_t(value.at - memory.data());
                text.edges[text.edge_count++] = int32_t(value.end - memory.data());
            }
        } else if (page.present) {
            require(page.encoding == Encoding::kDictionary && !page.is_dictionary);
            const unsigned width = page.values.byte();
            unpack_runs(page.values, width, page.present, present);
            for (uint32_t& index : std::span(present, page.present))
                require(index < dictionary_size), index = 2 * index + 1;
        }
        if (page.is_dictionary) {
            dictionary_size = page.count;
            continue;
        }
        uint32_t* const out = reinterpret_cast<uint32_t*>(text.indices.get()) + done;
        page.present < page.count ? spread(page.levels, page.count, present, 0u, out)
                                  : void(std::copy_n(present, page.count, out));
        done += page.count;
    }
    return text;
}

}  // namespace csv2wds::decode
