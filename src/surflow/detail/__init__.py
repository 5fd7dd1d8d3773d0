"""Models of a fine field as an observation and the detail that it lacks.

Fields are float64 tensors of (observations, levels, height, width), with NaN for a gap.
"""
