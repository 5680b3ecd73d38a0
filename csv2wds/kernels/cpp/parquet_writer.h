// Writes a block as a Parquet file of one row group and one data page a column, byte for byte as pyarrow does.
#pragma once

#include <string>

#include "page_levels.h"
#include "value_counts.h"

namespace csv2wds::encode {

// The letters are those of kernels/encode.py.
enum class Storage : char { Delta = 'd', Plain = 'p', Lz4 = 'z', Dictionary = 'y' };

// What all blocks of one schema share.
struct FileLayout {
    // A letter for each column. The second is for a block in which LZ4 halves the first floats of the `probed` columns.
    std::string storage, storage_with_lz4;
    std::vector<size_t> probed;
    // The footer up to its count of rows, and from the end of its row groups on.
    std::string footer_head, footer_tail;
};

// A column's distinct values, and the position of each of its values among them.
struct Dictionary {
    ValueTable table;
    Scratch<uint32_t> positions;
};

// A Parquet file, with a tar record's room before it, and zeros after it up to a whole number of records.
struct Member {
    static constexpr size_t kRecord = 512;

    std::unique_ptr<uint8_t[]> bytes;
    size_t file_size = 0;

    size_t size() const { return kRecord + (file_size + kRecord - 1) / kRecord * kRecord; }
};

class ParquetWriter {
  public:
    // Beyond these, pyarrow begins another page, or stops using a dictionary.
    static constexpr size_t kMostRows = 20000, kDictionaryLimit = 1 << 20, kListPageLimit = 1 << 20;

    ParquetWriter(const Block& block, const FileLayout& layout);
    // Columns come in order. `dictionary` is null for one that is stored without.
    // Returns false for lists that need several pages, and the file is then of no use.
    bool add(const Column& column, const Values& values, Storage storage, const Dictionary* dictionary);
    Member finish();

  private:
    size_t position() const { return out_ - member_.bytes.get() - Member::kRecord; }
    size_t put_dictionary_page(const ValueTable& table);
    size_t put_data_page(const Values& values, int encoding, size_t size, bool compress);

    const Block& block_;
    const FileLayout& layout_;
    Member member_;
    uint8_t *out_, *chunks_end_;
    Scratch<uint8_t> page_, compressed_, chunks_;  // `chunks_` is the footer's list of column chunks.
    Levels levels_;
    size_t uncompressed_ = 0;
};

}  // namespace csv2wds::encode
