"""The input of the commands and of `write_folder`: opened, fitted, labeled and written in one way."""
