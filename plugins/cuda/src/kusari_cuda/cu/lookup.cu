// Embeddings and the check of labels. A label out of range is reported later, so until then each
// kernel treats it as ignored.
#include "labels.cuh"

// The report lies in host memory: [raised, value, low, high, which check].
KERNEL check_indices(volatile Index* report, const void* labels, Index bytes, Index low, Index high,
                     Index ignore, Index check, Index size) {
  const Index at = thread_index();
  if (at >= size) return;
  const Index label = read_label(labels, bytes, at);
  if (label == ignore || (label >= low && label < high) || report[0]) return;
  report[1] = label;
  report[2] = low;
  report[3] = high;
  report[4] = check;
  report[0] = 1;
}

// The position in the table of element `at` of the looked-up rows, or -1.
INLINE Index table_position(const void* ids, Index bytes, Index ignore, Index rows, Index width,
                            Index at) {
  const Index id = read_label(ids, bytes, at / width);
  return id == ignore || id < 0 || id >= rows ? -1 : id * width + at % width;
}

KERNEL embedding(T* y, const T* table, const void* ids, Index bytes, Index ignore, Index rows,
                 Index width, Index size) {
  const Index at = thread_index();
  if (at >= size) return;
  const Index source = table_position(ids, bytes, ignore, rows, width, at);
  y[at] = source < 0 ? T(A(0)) : table[source];
}

KERNEL embedding_grad(A* sums, const T* gy, const void* ids, Index bytes, Index ignore, Index rows,
                      Index width, Index size) {
  const Index at = thread_index();
  if (at >= size) return;
  const Index target = table_position(ids, bytes, ignore, rows, width, at);
  if (target >= 0) atomicAdd(sums + target, A(gy[at]));
}

// The same in a fixed order. `order` sorts the ids, and the first of each run of equal ones adds up
// the whole run.
KERNEL sorted_embedding_grad(A* sums, const T* gy, const Index* order, const void* ids, Index bytes,
                             Index ignore, Index rows, Index width, Index size) {
  if (thread_index() >= size) return;
  const Index first = thread_index() / width, column = thread_index() % width;
  const auto target_of = [&](Index n) {
    return table_position(ids, bytes, ignore, rows, width, order[n] * width + column);
  };
  const Index target = target_of(first);
  if (target < 0 || (first && target_of(first - 1) == target)) return;
  A sum = 0;
  for (Index n = first; n < size / width && target_of(n) == target; ++n)
    sum += A(gy[order[n] * width + column]);
  sums[target] = sum;
}
