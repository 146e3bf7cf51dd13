"""The one route from labelled inputs to blocks of plain arrays.

`bind.bind` makes every decision about labels, and reads nothing. A `job.Job` then holds the
bound inputs with a function of one block, and one of three runners does it: `map_points` for a
result at each point, `reduce_points` for sums, and `fit_points` for a model at each point.
"""
