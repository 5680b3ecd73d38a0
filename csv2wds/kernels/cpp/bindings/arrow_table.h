// Tables come through Arrow's C stream interface, which needs no library and no step in Python for each column.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>

#include "block_column.h"

namespace csv2wds::encode {

// The interface's three structs. Their layout is fixed by Arrow's specification.
struct CSchema {
    const char *format, *name, *metadata;
    int64_t flags, child_count;
    CSchema **children, *dictionary;
    void (*release)(CSchema*);
    void* owner;
};

struct CArray {
    int64_t length, null_count, offset, buffer_count, child_count;
    const uint8_t** buffers;
    CArray **children, *dictionary;
    void (*release)(CArray*);
    void* owner;
};

struct CStream {
    int (*get_schema)(CStream*, CSchema*);
    int (*get_next)(CStream*, CArray*);
    const char* (*get_last_error)(CStream*);
    void (*release)(CStream*);
    void* owner;
};

template <class Struct>
struct Owned : Struct {
    Owned() : Struct{} {}
    Owned(const Owned&) = delete;
    ~Owned() {
        if (this->release) this->release(this);
    }
};

// It shares the buffers of a pyarrow table. Only making it needs the GIL, and any thread may then read it.
class ArrowTable {
  public:
    explicit ArrowTable(nanobind::handle table);

    size_t rows() const { return starts_.back(); }
    // Adds these rows to a block, which is new or has columns of the same types.
    void add_rows(Block& block, size_t start, size_t stop) const;

  private:
    Owned<CSchema> schema_;
    std::deque<Owned<CArray>> batches_;
    std::vector<size_t> starts_{0};  // of the batches
    std::vector<Column> columns_;    // with no rows
};

}  // namespace csv2wds::encode
