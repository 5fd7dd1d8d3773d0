"""What the data is: a table's columns, or the channels of images."""
