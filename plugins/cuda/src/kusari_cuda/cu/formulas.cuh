// The elementwise formulas, of operands a and b and a number p, for pointwise.cu and for generated
// kernels. Whoever includes this defines POINTWISE(name, formula).

INLINE A gelu_inner(A x) { return A(0.7978845608028654) * x * (1 + A(0.044715) * x * x); }

INLINE A gelu_cdf(A x, bool approximate) {
  return A(0.5) * (1 + (approximate ? tanh(gelu_inner(x)) : erf(x * A(0.7071067811865476))));
}

INLINE A gelu_density(A x, bool approximate) {
  if (!approximate) return A(0.3989422804014327) * exp(A(-0.5) * x * x);
  const A t = tanh(gelu_inner(x));
  return A(0.3989422804014327) * (1 - t * t) * (1 + A(3 * 0.044715) * x * x);
}

POINTWISE(add, a + b)
POINTWISE(sub, a - b)
POINTWISE(mul, a * b)
POINTWISE(div, a / b)
POINTWISE(neg, -a)
POINTWISE(exp, exp(a))
POINTWISE(log, log(a))
POINTWISE(sqrt, sqrt(a))
POINTWISE(erf, erf(a))

// In each gradient, b is gy.
POINTWISE(relu, larger(a, 0))
POINTWISE(relu_grad, a > 0 ? b : 0)
POINTWISE(leaky_relu, a > 0 ? a : a * p)
POINTWISE(leaky_relu_grad, a > 0 ? b : b * p)
POINTWISE(elu, a < 0 ? p * expm1(a) : a)
POINTWISE(elu_grad, a < 0 ? b * p * exp(a) : b)
POINTWISE(tanh, tanh(a))
POINTWISE(tanh_grad, b * (1 - a * a))
POINTWISE(sigmoid, logistic(a))
POINTWISE(sigmoid_grad, b * a * (1 - a))
POINTWISE(softplus, (larger(a * p, 0) + log1p(exp(-fabs(a * p)))) / p)
POINTWISE(softplus_grad, b * logistic(a * p))
POINTWISE(silu, a * logistic(a))
POINTWISE(silu_grad, b * logistic(a) * (1 + a * logistic(-a)))
POINTWISE(gelu, a * gelu_cdf(a, p != 0))
POINTWISE(gelu_grad, b * (gelu_cdf(a, p != 0) + a * gelu_density(a, p != 0)))
