"""A small float model for the tests of calibration."""

from net import Net, linear


def conv(net, x, channels, columns, size=3):
    weights = net.noise(columns, channels, size, size, scale=(2 / channels) ** 0.5 / size)
    return net.add("Conv", x, weights, net.noise(columns, scale=0.1), pads=[size // 2] * 4)


def classifier():
    """A stem, a residual block with a shortcut, a pool in a concatenation, and a Linear."""
    net = Net()
    x = net.add("Relu", conv(net, net.input("N", 3, "H", "W"), 3, 16))
    y = conv(net, net.add("Relu", conv(net, x, 16, 16)), 16, 32)
    y = net.add("Relu", net.add("Add", y, conv(net, x, 16, 32, 1)))
    pooled = net.add("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4)
    y = conv(net, net.add("Concat", y, pooled, axis=1), 64, 32, 1)
    y = net.add("Flatten", net.add("GlobalAveragePool", net.add("Relu", y)))
    return net, net.model([linear(net, y, 32, 10)])
