"""The layers and losses of neural networks, as plain functions. Float32 stays float32."""

from symcomp.nn.activations import elu, gelu, leaky_relu, log_softmax, relu, silu, softmax
from symcomp.nn.attention import scaled_dot_product_attention
from symcomp.nn.convolutions import conv1d, conv2d, conv_transpose2d
from symcomp.nn.layers import batch_norm, dropout, embedding, layer_norm
from symcomp.nn.losses import binary_cross_entropy_with_logits, cross_entropy, huber_loss, mse_loss
from symcomp.nn.pooling import avg_pool2d, max_pool2d
from symcomp.tensor import sigmoid, softplus, tanh

__all__ = [
    "avg_pool2d", "batch_norm", "binary_cross_entropy_with_logits", "conv1d", "conv2d",
    "conv_transpose2d", "cross_entropy", "dropout", "elu", "embedding", "gelu", "huber_loss",
    "layer_norm", "leaky_relu", "log_softmax", "max_pool2d", "mse_loss", "relu",
    "scaled_dot_product_attention", "sigmoid", "silu", "softmax", "softplus", "tanh",
]  # fmt: skip
