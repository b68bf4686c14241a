// The plugin's own inner loops. They are compiled once for each instruction set, know nothing of
// Python, start no threads and trust their arguments.
#pragma once

#include <cstdint>

namespace ideep {

using Index = std::int64_t;

// y[i] = f(a[i], b[i], parameter). A loop of one operand ignores b; y may be a itself.
using MapLoop = void (*)(Index n, const float* a, const float* b, float* y, float parameter);

// c = a @ b + bias. The rows of b and c are contiguous, and so is c as a whole.
struct Product {
    Index m, n, k;
    const float* a;
    Index a_row, a_column;
    const float* b;
    Index b_row;
    const float* bias;
    float* c;
};

// The part of a pooling window that lies inside a channels-last image.
struct Patch {
    Index channels;
    Index count[3];     // taps along each axis
    Index step[3];      // elements from one tap to the next
    Index tap_step[3];  // the same in the numbering of the whole window's taps
    Index first_tap;
};

// Vectors with one entry for each column.
struct Columns {
    const float *mean, *scale, *shift, *slope;
};

struct AdamRates {
    float step_size, rate1, rate2, eps, decay;
};

struct Loops {
    const char* name;

    MapLoop copy, neg, add, sub, mul, div;
    MapLoop relu, relu_grad, leaky_relu, leaky_relu_grad, elu, elu_grad, tanh, tanh_grad;
    MapLoop sigmoid, sigmoid_grad, silu, silu_grad, gelu, gelu_grad, gelu_tanh, gelu_tanh_grad;

    // Copy a strided matrix into a contiguous one.
    void (*gather)(Index rows, Index columns, const float* x, Index row, Index column, float* y);
    void (*product)(const Product&);

    double (*sum)(Index n, const float* x);
    // These three add to their totals: of x; of x and x * x; of g and g * (x - mean).
    void (*column_sums)(Index rows, Index n, const float* x, double* totals);
    void (*column_moments)(Index rows, Index n, const float* x, double* totals);
    void (*column_dots)(Index rows, Index n, const float* x, const float* mean, const float* g,
                        double* totals);
    // y = (x - mean) * scale + shift
    void (*normalize)(Index rows, Index n, const float* x, const Columns&, float* y);
    // gx = (g - shift - (x - mean) * slope) * scale
    void (*normalize_grad)(Index rows, Index n, const float* x, const float* g, const Columns&,
                           float* gx);

    // `moments` has each row's mean and inverse standard deviation, side by side.
    void (*row_moments)(Index n, const float* x, float eps, float* moments);
    void (*layer_norm)(Index n, const float* x, const float* moments, const float* gamma,
                       const float* beta, float* y);
    // Adds the gradients of beta and gamma to `totals`.
    void (*layer_norm_grad)(Index rows, Index n, const float* x, const float* moments,
                            const float* gamma, const float* g, float* gx, double* totals);

    void (*softmax)(Index n, const float* x, float* y);
    void (*log_softmax)(Index n, const float* x, float* y);
    void (*softmax_grad)(Index n, const float* y, const float* g, float* gx);
    void (*log_softmax_grad)(Index n, const float* y, const float* g, float* gx);
    // `normalizer` is the row's maximum, then the logarithm of the sum of exp(x - maximum).
    void (*log_normalizer)(Index n, const float* x, float* normalizer);
    void (*scaled_softmax)(Index n, const float* x, const float* normalizer, float scale, float* y);
    // Only the first `visible` scores count; `bias` may be null.
    void (*attention_weights)(Index n, Index visible, const float* scores, const float* bias,
                              float scale, float* y);

    // `winners` has the number of each maximum's tap.
    void (*patch_max)(const Patch&, const float* x, float* y, float* winners);
    void (*patch_max_grad)(const Patch&, const float* g, const float* winners, float* gx);

    void (*lstm)(Index units, const float* c_prev, const float* x, float* c, float* h);
    void (*lstm_grad)(Index units, const float* c_prev, const float* x, const float* c,
                      const float* gc, const float* gh, float* gc_prev, float* gx);

    void (*add_scaled)(Index n, float* target, const float* source, float scale);
    void (*momentum)(Index n, float* p, const float* g, float* v, float lr, float momentum);
    void (*adam)(Index n, float* p, const float* g, float* m, float* v, const AdamRates&);
};

void fill_baseline(Loops&);
void fill_avx2(Loops&);
void fill_avx512(Loops&);

// The loops for the instruction set that oneDNN uses, so that ONEDNN_MAX_CPU_ISA caps both.
const Loops& loops();

}  // namespace ideep
