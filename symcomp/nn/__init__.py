"""The layers and losses of neural networks, as plain functions. Float32 stays float32."""

from symcomp.nn.activations import elu, gelu, leaky_relu, log_softmax, relu, silu, softmax
from symcomp.nn.images import avg_pool2d, conv2d, max_pool2d
from symcomp.nn.layers import dropout, embedding, layer_norm
from symcomp.nn.losses import binary_cross_entropy_with_logits, cross_entropy, huber_loss, mse_loss
from symcomp.tensor import sigmoid, softplus, tanh

__all__ = [
    "avg_pool2d", "binary_cross_entropy_with_logits", "conv2d", "cross_entropy", "dropout", "elu",
    "embedding", "gelu", "huber_loss", "layer_norm", "leaky_relu", "log_softmax", "max_pool2d",
    "mse_loss", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh",
]  # fmt: skip
