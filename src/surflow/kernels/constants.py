"""The numbers that a kernel shares with its reference implementation."""

LOG2_E = 1.4426950408889634
LOG_2 = 0.6931471805599453

# These are part of the model file's format: other values would change the scores of saved models.
MIN_LOG_SCALE = -9.0  # of a component that scores cells
MAX_LOG_SCALE = 5.0
LOG_SCALE_LIMIT = 15.0  # of a component of a Gaussianizing map, on both sides
EVEN_SHARE = 0.01  # of a spline's range is divided evenly among the bins, so that none can vanish
MAX_LOG_SLOPE = 7.0  # a knot's log slope is raw / (1 + |raw| / MAX_LOG_SLOPE)
TILE = 16  # the columns of a narrow strip of a product. Networks pad their layers to a multiple
VECTOR = 8  # numbers in a label's embedding
LABEL_UNIT = 2.0**-15  # an input holds a label's position times this, which float32 keeps exactly

ALONG_X, ALONG_Z = range(2)  # a spline's axes of widths and of heights
LEAST_PIVOT = 1e-12  # keeps a matrix that rounding has made singular from giving NaN

# The tables of Gaussianizing maps.
PIECES_PER_UNIT = 8  # a power of two, so that finding a value's piece rounds nothing
REACH = 5
TERMS = 8
