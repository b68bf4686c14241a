// What use_ideep='always' gives to oneDNN although the plugin has a loop for it. The loops need no
// primitive for each shape and no more passes over the data, so 'auto' keeps to them.
//
// All arrays are dense, lie alike and are not empty. Each function returns false, having written
// nothing, where oneDNN has no tuned implementation.
#pragma once

#include <dnnl.h>

#include "tensor.hpp"

namespace ideep::onednn {

bool activate(dnnl_alg_kind_t function, float alpha, const Tensor& x, const Tensor& y);

enum class Norm {
    kBatch,       // channels-last images
    kFixedBatch,  // the same, with given statistics
    kLayer,       // a matrix's rows
};

// Reads `mean` and `variance` for kFixedBatch, and otherwise writes them.
bool normalize(Norm norm, const Tensor& x, const float* gamma, const float* beta, float eps,
               float* mean, float* variance, const Tensor& y);

struct NormGradients {
    Tensor x, gamma, beta;
};

bool normalize_grad(Norm norm, const Tensor& x, const float* gamma, const Tensor& gy,
                    const float* mean, std::vector<float> inv_std, const NormGradients& results);

}  // namespace ideep::onednn
