"""Fits a logistic regression to made-up data, and shows the code that was generated for it."""

import numpy as np
from scipy.optimize import minimize

import symcomp as sc
import symcomp.tensor as st

X, y, w = st.matrix("X"), st.vector("y"), st.vector("w")
score = X @ w
score.name = "score"
p = 1 / (1 + st.exp(-score))
# As typed, this overflows for large scores. The compiler rewrites it so that it does not.
loss = -(y * st.log(p) + (1 - y) * st.log(1 - p)).mean()
loss_and_slope = sc.function([w, X, y], [loss, sc.grad(loss, w)])

rng = np.random.default_rng(0)
true_weights = np.array([1.5, -2.0, 0.5, 0.0])
data = rng.normal(size=(100_000, 4))
labels = (rng.logistic(size=len(data)) < data @ true_weights).astype(float)
fit = minimize(loss_and_slope, np.zeros(4), args=(data, labels), jac=True)

print(loss_and_slope.source)
print("true weights:  ", true_weights)
print("fitted weights:", fit.x.round(2))
print("loss at 1000 times those:", loss_and_slope(1000 * fit.x, data, labels)[0].round(1))
