"""The operators, a file for each family. Importing this package registers them all."""
