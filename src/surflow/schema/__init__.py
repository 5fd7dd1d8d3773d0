"""From a table as users hold it to a description of its columns, and to and from a matrix of numbers."""
