"""The model of a map's detail in files of format 1, which is only scored and sampled.

It draws in the order of reading, from a linear regression on the earlier draws. That feedback can
grow without limit from row to row, and it keeps no bound but zero. New fits use `inverse.kriged`.
"""
