"""Reading and writing tables and images. Nothing is imported here, so that the command's help stays quick."""
