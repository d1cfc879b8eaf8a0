import pytest
from support.onnx_graphs import Fed


@pytest.fixture(scope="session")
def network():
    """Makes a convolution, a batch norm, a pool and a product. `spoil` may change the weights."""

    def make(spoil=lambda weights: None):
        g = Fed()
        weights = {"filters": g.normal(8, 3, 3, 3), "gamma": g.normal(8), "beta": g.normal(8)}
        weights |= {
            "mean": g.normal(8),
            "variance": g.normal(8) ** 2,
            "matrix": g.normal(5, 72) / 500,
        }
        spoil(weights)
        *given, matrix = map(g.constant, weights.values())
        x = g.Conv(g.drawn(1, 3, 8, 8), given[0], name="conv")
        x = g.Relu(g.BatchNormalization(x, *given[1:], name="norm"), name="relu")
        x = g.Flatten(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="pool"))
        x = g.MatMul(x, g.Transpose(matrix), name="head")
        return g.model(g.Tanh(x, name="tanh")), g.feeds

    return make
