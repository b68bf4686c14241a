// 3x3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications. Each
// 4x4 tile of the output comes from 36 independent products over the channels.
#pragma once

#include "epilogue.hpp"
#include "window.hpp"

namespace kusari::winograd {

// Whether it applies, and beats direct convolution. The other functions take only such windows.
bool suits(const Window&, Index filters, Index groups);

// W (O, C, 3, 3), transformed for `convolve`; or if `backward`, for `grad_input`.
Tensor transformed(const Tensor& W, bool backward);
// The shape of that.
Dims transformed_shape(const Tensor& W);

// `epilogue` may be null.
Tensor convolve(const Tensor& x, const Tensor& U, const float* bias, const Window&, Index filters,
                const Epilogue* epilogue);
Tensor grad_input(const Tensor& gy, const Tensor& U, const Window&);
Tensor grad_weight(const Tensor& x, const Tensor& gy, const Window&);

}  // namespace kusari::winograd
